// A textarea's native undo stack does not record assignments to `value`, so it is replaced.

const MAX_UNDO_STEPS = 500;

/** @template State */
export class UndoHistory {
  /** @type {State[]} */
  #undoStack = [];
  /** @type {State[]} */
  #redoStack = [];

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  get canRedo() {
    return this.#redoStack.length > 0;
  }

  /**
   * Start an undo step that returns to `previousState`.
   * @param {State} previousState
   */
  record(previousState) {
    this.#undoStack = [...this.#undoStack, previousState].slice(-MAX_UNDO_STEPS);
    this.#redoStack = [];
  }

  /**
   * Return the state before the last step, or `currentState` if there is none.
   * @param {State} currentState
   */
  undo(currentState) {
    if (this.canUndo) this.#redoStack.push(currentState);
    return this.#undoStack.pop() ?? currentState;
  }

  /**
   * Return the state after the last undone step, or `currentState` if there is none.
   * @param {State} currentState
   */
  redo(currentState) {
    if (this.canRedo) this.#undoStack.push(currentState);
    return this.#redoStack.pop() ?? currentState;
  }
}
