"""Seeded random scenarios that cover every feature, with timings that cause contention."""

from contextlib import suppress
from random import Random

from writeskew.model.guards.catalog import CATALOG
from writeskew.model.guards.steps import INSERT_STEPS, STEP_KINDS, TRIGGER_STEPS, Guard, GuardStep
from writeskew.model.guards.validation import InvalidGuardError, validate_guard
from writeskew.model.scenario import DEFAULT_SCENARIOS, InvalidScenarioError, RunSpec, ScheduleEntry
from writeskew.model.simulation.event_loop import simulate_scenario
from writeskew.schemas.scenario import SCENARIO

ISOLATION_LEVELS = ("read_committed", "repeatable_read", "serializable")


def generate_step(random, race, name, options=True):
    kind = STEP_KINDS[race][name]
    values = {option: random.choice(choices) for option, choices in kind.choices.items()}
    for option in kind.options if options else ():
        if option == "ms":
            values[option] = random.choice([None, 0, 3, 15])
        elif option not in values:
            values[option] = random.random() < (0.4 if option == "session" else 0.15)
    return GuardStep(name, **values)


def generate_guard(random, race, in_schema=False):
    names = [name for name in STEP_KINDS[race] if name not in INSERT_STEPS] + ["lock_row"]
    inserts = [name for name in STEP_KINDS[race] if name in INSERT_STEPS] + ["insert"]
    while True:
        chosen = [*random.choices(names, k=random.randint(0, 3)), random.choice(inserts)]
        chosen += random.choices(names, k=random.choice([0, 0, 1, 2]))
        steps = [generate_step(random, race, name) for name in chosen]
        locks = [index for index, step in enumerate(steps) if step.session]
        if locks and random.random() < 0.6:
            steps.insert(random.randint(locks[0] + 1, len(steps)), GuardStep("unlock"))
        guard = Guard(tuple(steps), isolation=random.choice(ISOLATION_LEVELS))
        if in_schema and race == "credit_limit" and random.random() < 0.25:
            trigger = random.choices(TRIGGER_STEPS, k=random.randint(0, 2))
            guard = guard._replace(
                trigger=tuple(generate_step(random, race, name, options=False) for name in trigger),
                unique_slots=not trigger or random.random() < 0.2,
            )
        try:
            validate_guard(guard, race)
        except InvalidGuardError:
            continue
        return guard


def generate_scenario(seed, max_runs=6):
    random = Random(seed)
    scenario = _generate_timed_scenario(random, max_runs)
    return _add_random_schedule(random, scenario) if random.random() < 0.06 else scenario


def _add_random_schedule(random, scenario):
    """Give `scenario` an `order` of random entries, omitting disabled transitions."""
    order = ()
    for _ in range(random.randint(1, 30)):
        run = random.randint(0, scenario.run_count * scenario.max_dispatches)
        action = random.choices(["step", "deadlock", "lock_timeout"], [12, 2, 1])[0]
        with suppress(InvalidScenarioError):
            order = simulate_scenario(
                scenario._replace(order=(*order, ScheduleEntry(run, action)))
            ).scenario.order
    return scenario._replace(order=order)


def _generate_timed_scenario(random, max_runs):
    def choose_with_probability(probability, *values, otherwise=0):
        return random.choice(values) if random.random() < probability else otherwise

    race = "single_operation" if random.random() < 0.12 else "credit_limit"
    custom_guard_probability = random.choice([0, 0.5, 1])

    def choose_guard(in_schema):
        if random.random() < custom_guard_probability:
            return generate_guard(random, race, in_schema)
        entries = CATALOG[race].items()
        return random.choice([n for n, e in entries if in_schema or not e.guard.is_schema_enforced])

    runs = random.randint(2, max_runs)
    customers = choose_with_probability(0.2, 2, 3, otherwise=1) if race == "credit_limit" else 1
    if random.random() < 0.55:
        guards = [None] + [choose_guard(False) for _ in range(random.choice([0, 1, 2]))]
        mixes_levels = random.random() < 0.4
        runs = tuple(
            RunSpec(
                start_ms=random.randint(0, 12),
                think_ms=random.randint(5, 20),
                write_ms=random.choice([1, 2, 5, 9, 20, 35]),
                guard=random.choice(guards),
                isolation=random.choice(ISOLATION_LEVELS) if mixes_levels else None,
                customer=random.randint(1, customers) if race == "credit_limit" else None,
            )
            for _ in range(runs)
        )
    scenario = DEFAULT_SCENARIOS[race]._replace(
        guard=choose_guard(True),
        runs=runs,
        gap_ms=random.choice([0, 0, 1, 4, 5, 6, 19, 20, 21]),
        think_ms=random.choice([0, 10, 100, 3000]),
        write_ms=random.choice([1, 5, 20, 50]),
        retries=random.choice([0, 1, 3, 5]),
        retry_backoff_ms=choose_with_probability(0.4, 1, 3, 25),
        isolation=choose_with_probability(0.5, *ISOLATION_LEVELS, "serializable", otherwise=None),
        statement_ms=choose_with_probability(0.45, 1, 2, 7),
        lock_timeout_ms=choose_with_probability(0.2, 3, 10, 30, 60, 1500),
        deadlock_timeout_ms=choose_with_probability(0.4, 2, 10, 40, otherwise=1000),
        run_timeout_ms=choose_with_probability(0.15, 4, 12, 30, 2000),
        max_redispatches=random.choice([1, 1, 2]),
        jitter_ms=choose_with_probability(0.2, 3, 30),
        seed=random.randrange(1000),
    )
    if race == "single_operation":
        return scenario._replace(initial_version=random.randrange(200))
    limit = random.randint(1, 6)
    return scenario._replace(
        limit=limit,
        existing_credits=random.choice([0, 0, 1, limit - 1, random.randint(0, limit + 1)]),
        customers=customers,
        back_office=random.random() < 0.2,
        back_office_at_ms=choose_with_probability(0.6, *range(40), otherwise=None),
        idempotency_key=choose_with_probability(
            0.7 if scenario.run_timeout_ms else 0.1,
            "stable",
            "stable",
            "per_retry",
            otherwise="none",
        ),
    )


def load_scenario(body):
    """Deserialize the request `body` to a Scenario, or raise its validation error."""
    return SCENARIO.deserialize(body)["scenario"]
