// Requests to the public API. Every address is relative, so any path prefix works.

const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 15_000;
export const RESPONSE_TIMEOUT_SECONDS = 20;
/** What a gateway answers while the service behind it is down. */
const OUTAGE_STATUSES = [502, 503, 504];

/** A refusal or failure, with the faults of RFC 9457's `errors`. */
export class Problem extends Error {
  constructor(message, faults = []) {
    super(message);
    // A guard may be a bare list of steps. The form knows those by the longer path only.
    this.faults = faults.map((fault) => ({
      ...fault,
      field: fault.field.replace("guard[", "guard.steps["),
    }));
  }
}

/** The request was not to blame, so it is worth another try. */
class Failure extends Problem {}

class Outage extends Failure {
  constructor(message = "The service could not be reached.") {
    super(message);
  }
}

/** The service has no room for the request now, and says when to ask again. */
export class Busy extends Failure {
  constructor(retryAfter) {
    super("The service is busy.");
    this.retryAfterS = Number(retryAfter) || 1;
  }
}

async function request(path, options, read, timeoutSeconds = RESPONSE_TIMEOUT_SECONDS) {
  const timeout = new AbortController();
  const timer = setTimeout(() => timeout.abort(), timeoutSeconds * 1000);
  const signal = AbortSignal.any([timeout.signal, options.signal].filter(Boolean));
  let response;
  try {
    // The timeout covers the headers only, since a large export may download slowly.
    response = await fetch(path, { ...options, signal }).finally(() => clearTimeout(timer));
    if (response.ok) return await response[read]();
  } catch {
    if (!timeout.signal.aborted) throw new Outage();
    throw new Outage(`The service sent no response within ${timeoutSeconds} s.`);
  }
  if (response.status === 429) throw new Busy(response.headers.get("Retry-After"));
  const status = `The service answered ${response.status}.`;
  const problem = await response.json().catch(() => ({}));
  if (OUTAGE_STATUSES.includes(response.status)) throw new Outage(problem.detail);
  if (response.status >= 500) throw new Failure(status);
  throw new Problem(problem.detail ?? status, problem.errors);
}

export const get = (path) => request(path, {}, "json");

export function post(path, value, { signal, read = "json", timeoutSeconds } = {}) {
  const body = value instanceof Blob ? value : JSON.stringify(value);
  const headers = { "Content-Type": "application/json" };
  return request(path, { method: "POST", headers, body, signal }, read, timeoutSeconds);
}

/** A line of requests in which only the newest may show its answer, however late the others come. */
export class Latest {
  #controller = new AbortController();

  /** With `outlastsOutage`, a request is repeated until the service is back. */
  constructor(showProblem, { outlastsOutage = false, clearProblem } = {}) {
    this.clearProblem = clearProblem;
    this.showProblem = showProblem;
    this.outlastsOutage = outlastsOutage;
  }

  cancel() {
    this.#controller.abort();
  }

  /** Waiting `afterMs` first lets a burst of typing or dragging cost one request. */
  async run(ask, show, afterMs = 0, isRepeat = false) {
    this.cancel();
    const { signal } = (this.#controller = new AbortController());
    try {
      if (afterMs) await new Promise((resume) => setTimeout(resume, afterMs));
      const answer = signal.aborted || (await ask(signal));
      if (signal.aborted) return;
      this.clearProblem?.();
      show(answer);
    } catch (error) {
      if (!(error instanceof Problem)) throw error;
      if (signal.aborted) return;
      const isOutage = error instanceof Outage;
      if (error instanceof Failure) error.retry = () => this.run(ask, show);
      // An outage is reported once, so that a message that was closed stays closed.
      if (!(isOutage && isRepeat)) this.showProblem(error);
      if (isOutage && this.outlastsOutage) {
        this.run(
          ask,
          show,
          isRepeat ? Math.min(2 * afterMs, LONGEST_RETRY_MS) : FIRST_RETRY_MS,
          true,
        );
      }
    }
  }
}
