import pytest

from writeskew.limits import MAX_SEED, MAX_SWEEP_CELLS, LimitExceededError
from writeskew.model.analysis import budget
from writeskew.model.analysis.sweep import FieldRange, compute_wilson_interval, sweep_parameters
from writeskew.model.guards.steps import Guard, GuardStep
from writeskew.model.scenario import DEFAULT_SCENARIOS, RunSpec, Scenario, ScheduleEntry
from writeskew.model.simulation.event_loop import simulate_scenario
from writeskew.model.simulation.report import compute_metrics

GAPS = FieldRange("gap_ms", range(0, 41, 8))
CONDITIONAL_INSERT = Scenario(guard="conditional_insert")


def run_single_sweep(scenario, *vary, seeds=20, **options):
    [series] = sweep_parameters(scenario, None, vary, seeds, **options)["series"]
    return series


def list_boundaries(series):
    return [
        (boundary["field"], boundary["breaks_at"], boundary["holds_at"])
        for boundary in series["boundaries"]
    ]


def is_invariant_held(scenario):
    return compute_metrics(simulate_scenario(scenario))["invariant_held"]


def test_cell_equals_simulation_at_its_point():
    vary = [GAPS, FieldRange("runs", range(1, 4))]
    response = sweep_parameters(Scenario(), ["recheck", "serializable"], vary, 1)
    assert [axis["values"] for axis in response["axes"]] == [[0, 8, 16, 24, 32, 40], [1, 2, 3]]
    for series in response["series"]:
        assert [cell["at"] for cell in series["cells"]][:4] == [(0, 1), (0, 2), (0, 3), (8, 1)]
        for cell in series["cells"]:
            gap_ms, runs = cell.pop("at")
            metrics = compute_metrics(
                simulate_scenario(Scenario(guard=series["guard"], gap_ms=gap_ms, runs=runs))
            )
            assert cell == {n: value for n, value in metrics.items() if isinstance(value, int)}


def test_conditional_insert_boundary_is_gap_equal_to_write_time():
    series = run_single_sweep(CONDITIONAL_INSERT, GAPS, FieldRange("write_ms", range(10, 31, 10)))
    along_gap = [boundary for boundary in list_boundaries(series) if boundary[0] == "gap_ms"]
    assert along_gap == [("gap_ms", (ms - 1, ms), (ms, ms)) for ms in (10, 20, 30)]
    along_write = [boundary for boundary in list_boundaries(series) if boundary[0] == "write_ms"]
    assert along_write == [("write_ms", (ms, ms + 1), (ms, ms)) for ms in (16, 24)]


def test_safe_guard_has_no_boundary():
    assert run_single_sweep(Scenario(guard="advisory_lock"), GAPS)["boundaries"] == []


def test_single_operation_boundary_is_first_commit():
    series = run_single_sweep(
        DEFAULT_SCENARIOS["single_operation"], FieldRange("gap_ms", range(0, 5000, 1000))
    )
    assert list_boundaries(series) == [("gap_ms", (3019,), (3020,))]


def test_exhausted_budget_leaves_boundary_coarse():
    series = run_single_sweep(
        CONDITIONAL_INSERT, FieldRange("gap_ms", range(0, 2**20 + 1, 2**20)), budget=200
    )
    [(_, (last_break,), (first_hold,))] = list_boundaries(series)
    assert last_break < 20 < first_hold


@pytest.mark.parametrize("first_seed", [0, MAX_SEED - 3])
def test_jittered_cell_counts_violating_seeds(first_seed):
    scenario = CONDITIONAL_INSERT._replace(jitter_ms=30, seed=first_seed)
    seeds = [(first_seed + offset) % (MAX_SEED + 1) for offset in range(20)]
    cells = run_single_sweep(scenario, FieldRange("gap_ms", range(0, 121, 30)))["cells"]
    for cell in cells:
        violating_seeds = [
            s
            for s in seeds
            if not is_invariant_held(scenario._replace(gap_ms=cell["at"][0], seed=s))
        ]
        assert cell["break_share"] == len(violating_seeds) / 20
        assert cell["break_interval"] == compute_wilson_interval(len(violating_seeds), 20)
        assert (cell["invariant_held"], cell["seed"]) == (
            not violating_seeds,
            (violating_seeds or seeds)[0],
        )
    assert 0 == cells[-1]["break_share"] < cells[1]["break_share"] < 1


def test_cell_without_jitter_has_zero_width_interval():
    cell, _ = run_single_sweep(Scenario(), FieldRange("jitter_ms", range(2)))["cells"]
    assert (cell["break_share"], cell["break_interval"]) == (1, (1, 1))


@pytest.mark.parametrize(
    ("successes", "trials", "interval"),
    [(0, 10, (0, 0.2775)), (10, 10, (0.7225, 1)), (50, 100, (0.4038, 0.5962))],
)
def test_wilson_interval_matches_reference_values(successes, trials, interval):
    assert compute_wilson_interval(successes, trials) == pytest.approx(interval, abs=1e-4)


def test_run_guards_are_kept_if_no_guards_are_listed():
    scenario = Scenario(runs=(RunSpec(guard="quota_row"),) * 2)
    assert all(cell["invariant_held"] for cell in run_single_sweep(scenario, GAPS)["cells"])


def test_notes_report_dropped_schedule_and_overridden_axis():
    scenario = Scenario(runs=(RunSpec(start_ms=0),) * 2, order=(ScheduleEntry(1),))
    order, gap = sweep_parameters(scenario, None, [GAPS], 1)["notes"]
    assert "order was left out" in order
    assert "gap_ms does not move" in gap


def test_max_cells_fit_default_budget():
    series = run_single_sweep(
        Scenario(guard="unique_slot"), FieldRange("gap_ms", range(MAX_SWEEP_CELLS))
    )
    assert len(series["cells"]) == MAX_SWEEP_CELLS


@pytest.mark.parametrize(
    ("scenario", "axis", "expected_text"),
    [
        (Scenario(), FieldRange("seed", range(MAX_SEED)), "4,294,967,295 cells"),
        (Scenario(), FieldRange("runs", range(1, 10_001)), "more work"),
        (Scenario(jitter_ms=1), FieldRange("gap_ms", range(1000)), "more work"),
        (Scenario(runs=(RunSpec(customer=1000),)), FieldRange("gap_ms", range(9000)), "more work"),
    ],
)
def test_oversized_sweep_is_rejected_before_simulation(monkeypatch, scenario, axis, expected_text):
    monkeypatch.setattr(budget, "simulate_scenario", lambda *_: pytest.fail("It started."))
    with pytest.raises(LimitExceededError, match=expected_text):
        sweep_parameters(scenario, None, [axis], 100)


def test_budget_stops_unestimated_contention():
    scenario = Scenario(runs=50, limit=50, retries=50, write_ms=5000)
    assert run_single_sweep(scenario, GAPS, budget=5_000)["cells"]
    with pytest.raises(LimitExceededError, match="fewer cells"):
        run_single_sweep(scenario._replace(guard="serializable"), GAPS, budget=5_000)


@pytest.mark.parametrize(
    ("field", "disabled", "enabled"),
    [
        ("back_office_at_ms", {}, {"back_office": True}),
        ("seed", {}, {"jitter_ms": 5}),
        ("max_redispatches", {}, {"run_timeout_ms": 100}),
        ("run_timeout_ms", {"max_redispatches": 0}, {}),
        ("retry_backoff_ms", {"retries": 0}, {}),
        ("gap_ms", {"runs": 1}, {}),
        ("customers", {"runs": (RunSpec(customer=1),) * 2}, {}),
        ("deadlock_timeout_ms", {}, {"guard": Guard((GuardStep("insert"), GuardStep("lock_row")))}),
    ],
)
def test_ineffective_axis_has_note(field, disabled, enabled):
    vary = [FieldRange(field, range(1, 3))]
    [note] = sweep_parameters(Scenario(**disabled), None, vary, 1)["notes"]
    assert note.startswith(field)
    assert sweep_parameters(Scenario(**enabled), None, vary, 1)["notes"] == []


def test_axis_enabled_by_other_axis_has_no_note():
    vary = [FieldRange("seed", range(2)), FieldRange("jitter_ms", range(2))]
    assert sweep_parameters(Scenario(), None, vary, 1)["notes"] == []


@pytest.mark.parametrize(
    ("axis", "expected"),
    [
        (FieldRange("existing_credits", range(5)), [False, False, False, True, True]),
        (FieldRange("limit", range(4)), [True, False, False, False]),
    ],
)
def test_initial_state_over_limit_is_flagged_and_is_no_boundary(axis, expected):
    response = sweep_parameters(Scenario(guard="quota_row"), None, [axis], 1)
    [series] = response["series"]
    assert [cell["starts_over_limit"] for cell in series["cells"]] == expected
    assert series["boundaries"] == []
    assert len(response["notes"]) == 1


def test_unsafe_guard_keeps_its_boundaries_within_limit():
    series = run_single_sweep(Scenario(), FieldRange("existing_credits", range(5)))
    assert list_boundaries(series) == [
        ("existing_credits", (1,), (0,)),
        ("existing_credits", (1,), (2,)),
    ]
