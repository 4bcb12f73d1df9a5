"""The schedulers alone, on sessions that read, write and lock a few numbers in memory."""

import tracemalloc
from contextlib import suppress
from functools import cache
from itertools import count
from random import Random

import pytest

from tests.batches import create_batches
from writeskew.explore.search.dfs import DepthFirstScheduler
from writeskew.explore.search.dpor import DporScheduler
from writeskew.explore.search.pct import PctScheduler
from writeskew.explore.search.portfolio import Search, SearchOptions
from writeskew.explore.search.preemption_bounded import PreemptionBoundedScheduler, SearchBounds
from writeskew.explore.search.schedule import ReplayScheduler, Schedule
from writeskew.explore.search.scheduler import is_preemption, run_execution
from writeskew.explore.search.transition_system import CRASH, SearchAbortedError, Step, Transition
from writeskew.trace.exploration_result import StopReason
from writeskew.trace.verdict import Verdict

INCREMENT = (("read", "x"), ("write", "x"))

create_transition = cache(Transition)


class MemorySystem:
    """A read loads a register, a write stores it plus one, and an unlock wakes the first waiter."""

    def __init__(self, programs, is_violated=lambda system: False, max_executions=None, crashes=0):
        self.symmetry_classes = programs
        self.execution_count = 0
        self.final_states = {}
        """Each with the fewest preemptions that have reached it."""
        self._is_violated = is_violated
        self._max_executions = max_executions
        self._max_crashes = crashes
        self._program_ids = [programs.index(program) for program in programs]

    def reset(self):
        if self.execution_count == self._max_executions:
            raise SearchAbortedError(StopReason.EXECUTION_LIMIT, "")
        self.execution_count += 1
        self.memory = {"x": 0, "y": 0, "z": 0}
        self.counters = [0] * len(self.symmetry_classes)
        self.registers = [0] * len(self.symmetry_classes)
        self.queues = {"a": [], "b": []}
        self.movers, self.preemption_count, self.crash_count = [], 0, 0
        self._update_enabled_transitions()

    def get_enabled_transitions(self):
        return list(self._enabled)

    def execute_transition(self, transition, recorded=(), upcoming=()):
        session, sessions = transition.session, {transition.session}
        previous = self.movers[-1] if self.movers else None
        self.preemption_count += is_preemption(transition, previous, self._enabled)
        self.movers.append(session)
        access = verb, name = self.symmetry_classes[session][self.counters[session]]
        self.counters[session] += 1
        if transition.fault:  # The session forgets its register, and skips the instruction.
            self.crash_count, self.registers[session] = self.crash_count + 1, 7
            access = ("read", None)
        elif verb == "read":
            self.registers[session] = 2 * self.registers[session] + self.memory[name]
        elif verb == "write":
            self.memory[name] = self.registers[session] + 1
        elif verb == "lock":
            self.queues[name].append(session)
        elif session in self.queues[name]:
            self.queues[name].remove(session)
            sessions.update(self.queues[name][:1])
        self._update_enabled_transitions()
        own = sorted(zip(self._program_ids, self.counters, self.registers, strict=True))
        state = repr((self.memory, own, self.crash_count))
        if not self._enabled:
            fewest = self.final_states.get(state, self.preemption_count)
            self.final_states[state] = min(fewest, self.preemption_count)
        return next(iter(recorded), None) or Step(
            transition,
            signature=None,
            sessions=frozenset(sessions),
            accesses=access,
            blocked=self._blocked,
            verdict=Verdict.UNSAFE if self._is_violated(self) else None,
            state=None if any(self.queues.values()) else state.encode(),
            is_redundant_wait=access[0] == "lock" and session in self._blocked,
        )

    def are_dependent(self, first, second):
        (verb, name), (other_verb, other_name) = first.accesses, second.accesses
        return name == other_name and (verb, other_verb) != ("read", "read")

    def build_counterexample(self, steps):
        return str(Schedule.from_steps(steps))

    def _update_enabled_transitions(self):
        self._blocked = frozenset(self.queues["a"][1:] + self.queues["b"][1:])
        self._enabled = [
            create_transition(session, fault)
            for session, program in enumerate(self.symmetry_classes)
            if self.counters[session] < len(program) and session not in self._blocked
            for fault in ("", CRASH)
            if not fault or (self.crash_count < self._max_crashes and self.counters[session] == 1)
        ]


def generate_programs(seed):
    random = Random(seed)

    def generate_program():
        length = random.randint(1, 3)
        program = [(random.choice(["read", "write"]), random.choice("xxyz")) for _ in range(length)]
        for lock in random.sample("ab", random.choice([0, 0, 1, 2])):
            program = [("lock", lock), *program[:2], ("unlock", lock), *program[2:]]
            program = program if len(program) < 6 else program[:2] + program[3:]
        return tuple(program)

    while True:
        programs = [generate_program() for _ in range(random.randint(1, 3))]
        programs += random.choices(programs, k=random.randint(len(programs) == 1, 2))
        if len(programs) <= 4 and sum(map(len, programs)) <= 14 - 2 * (len(programs) - 1):
            return programs


def exhaust_scheduler(system, create_scheduler):
    scheduler = create_scheduler(system)
    while not scheduler.is_exhausted:
        run_execution(system, scheduler)
    return scheduler


def run_search(system, **options):
    search = Search(system, SearchOptions(**options))
    with suppress(SearchAbortedError):
        for _ in search:
            pass
    return search.result


def has_lost_update(system):
    finished_count = sum(counter >= len(INCREMENT) for counter in system.counters[:5])
    return all(counter != 1 for counter in system.counters) and system.memory["x"] < finished_count


@pytest.mark.parametrize(
    "cases",
    create_batches([(seed, 0) for seed in range(150)], 50)
    + create_batches([(seed, 1) for seed in range(20)], 10, "crashes"),
)
def test_each_scheduler_reaches_every_final_state_within_its_bound(cases):
    for seed, crashes in cases:
        programs = generate_programs(seed)
        complete, reduced = (MemorySystem(programs, crashes=crashes) for _ in range(2))
        exhaust_scheduler(complete, DepthFirstScheduler)
        exhaust_scheduler(reduced, DporScheduler)
        assert reduced.final_states.keys() == complete.final_states.keys(), seed
        for bound in range(3):
            bounded = MemorySystem(programs, crashes=crashes)
            scheduler = exhaust_scheduler(
                bounded,
                lambda each, bound=bound: PreemptionBoundedScheduler(each, SearchBounds(bound)),
            )
            expected = {state for state, count in complete.final_states.items() if count <= bound}
            assert bounded.final_states.keys() == expected, (seed, bound)
            assert scheduler.has_pruned or expected == complete.final_states.keys(), (seed, bound)


def test_independent_sessions_take_one_execution():
    system = MemorySystem([(("write", name), ("read", name)) for name in "xyz"])
    assert run_search(system).is_complete
    assert system.execution_count == 1


def test_counterexample_has_the_fewest_sessions_preemptions_and_steps():
    violation = run_search(MemorySystem([INCREMENT] * 5, has_lost_update)).violation
    assert violation.counterexample == "1 2 2 1"
    assert (violation.cost.session_count, violation.cost.preemption_count) == (2, 1)


def test_search_that_is_cut_short_has_covered_what_it_says():
    programs = [INCREMENT * 2, INCREMENT * 3, (*INCREMENT * 2, ("write", "x"))]
    system = MemorySystem(programs, max_executions=600)
    result = run_search(system)
    assert not result.is_complete
    assert result.preemptions_covered >= 1
    bounded = MemorySystem(programs)
    bounds = SearchBounds(result.preemptions_covered)
    exhaust_scheduler(bounded, lambda each: PreemptionBoundedScheduler(each, bounds))
    assert bounded.final_states.keys() <= system.final_states.keys()


def test_memory_does_not_grow_with_the_executions():
    def measure_peak_bytes(max_executions):
        programs = [(("write", "x"),) * length for length in (5, 6, 7)]
        system = MemorySystem(programs, max_executions=max_executions)
        tracemalloc.start()
        with suppress(SearchAbortedError):
            exhaust_scheduler(
                system, lambda each: PreemptionBoundedScheduler(each, SearchBounds(20))
            )
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(400) < 1.5 * measure_peak_bytes(80)


def test_pct_is_repeatable_and_reaches_schedules_with_several_preemptions():
    def sample_schedules():
        system, scheduler = MemorySystem([INCREMENT * 3] * 2), PctScheduler(2, 12)
        return [
            (run_execution(system, scheduler), system.movers, system.preemption_count)[1:]
            for _ in range(30)
        ]

    assert sample_schedules() == sample_schedules()
    assert max(preemption_count for _, preemption_count in sample_schedules()) >= 3


def test_wake_up_order_that_the_server_never_repeats_does_not_block_the_proof():
    class RandomWakeUpSystem(MemorySystem):
        numbers = count()

        def execute_transition(self, transition, recorded=(), upcoming=()):
            step = super().execute_transition(transition, recorded)
            is_rare = len(self.movers) == 1 and next(self.numbers) == 0
            same = [each for each in recorded if each.signature == is_rare]
            return same[0] if same else Step(transition, is_rare, step.sessions, step.accesses)

    programs = [INCREMENT, (*INCREMENT, ("write", "x"))]
    system, complete = RandomWakeUpSystem(programs), MemorySystem(programs)
    exhaust_scheduler(system, DporScheduler)
    exhaust_scheduler(complete, DepthFirstScheduler)
    assert system.final_states.keys() == complete.final_states.keys()


@pytest.mark.parametrize("text", ["1 2 1", "1+ 2:crash 1:40P01+ 2:lost_reply 1:stall", "1*7 2+*40"])
def test_schedule_survives_its_text_form(text):
    assert str(Schedule.parse(text, 2)) == text


@pytest.mark.parametrize("text", ["0", "3", "1:", "1:oops", "1*0", "1,2"])
def test_malformed_schedule_is_refused(text):
    with pytest.raises(ValueError, match="This has"):
        Schedule.parse(text, 2)


def test_replay_postpones_a_step_that_is_not_enabled():
    program = (("lock", "a"), *INCREMENT, ("unlock", "a"))
    system = MemorySystem([program] * 2)
    run_execution(system, ReplayScheduler(Schedule.parse("1 2 2 1", 2)))
    assert system.movers == [0, 1, 0, 0, 0, 1, 1, 1]
