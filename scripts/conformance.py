"""Compare the model with real servers: python -m scripts.conformance BIN_DIRECTORY..."""

import json
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path

import click

from tests.scenarios import generate_scenario
from writeskew.conformance.temporary_schema import TemporarySchema
from writeskew.conformance.verify import verify_scenario
from writeskew.json_object import Json
from writeskew.postgres.cluster import open_cluster

_SCENARIOS_PER_CONNECTION = 200
_COVERAGE_METRICS = (
    "serialization_failures",
    "deadlocks",
    "lock_timeouts",
    "redispatches",
    "retries",
)


@click.command()
@click.option("--scenarios", default=10_000, help="The number of random scenarios for each server.")
@click.option("--first-seed", default=0)
@click.argument("binaries", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
def main(scenarios: int, first_seed: int, binaries: tuple[Path, ...]) -> None:
    seeds = range(first_seed, first_seed + scenarios)
    with ProcessPoolExecutor(len(binaries)) as pool:
        disagreements = sum(pool.map(_count_disagreements, binaries, repeat(seeds)))
    sys.exit(disagreements > 0)


def _count_disagreements(binaries: Path, seeds: range) -> int:
    counts: Counter[str] = Counter(disagreements=0)
    with open_cluster(binaries=binaries) as dsn:
        for completed_count, (seed, result) in enumerate(_verify_scenarios(dsn, seeds), 1):
            name = f"PostgreSQL {result['server_version'].split()[0]}"
            metrics = result["postgres"]["metrics"]
            counts["steps compared"] += result["steps_compared"]
            counts["in another allowed order"] += not result["same_waiter_order"]
            counts["with timers copied"] += result["timers_copied"]
            counts["with a broken limit"] += not metrics["invariant_held"]
            counts["with waits"] += metrics["total_lock_wait_ms"] > 0
            counts.update(f"with {metric}" for metric in _COVERAGE_METRICS if metrics[metric])
            if not result["agrees"]:
                counts["disagreements"] += 1
                difference = {key: result[key] for key in ("first_difference", "inputs")}
                print(f"{name} disagrees at seed {seed}: {json.dumps(difference)}", flush=True)
            if completed_count % 1000 == 0:
                print(f"{name}: {completed_count:,} of {len(seeds):,}", file=sys.stderr, flush=True)
    summary = ", ".join(f"{count:,} {label}" for label, count in counts.items())
    print(f"{name}: {len(seeds):,} scenarios, {summary}", flush=True)
    return counts["disagreements"]


def _verify_scenarios(dsn: str, seeds: range) -> Iterator[tuple[int, Json]]:
    # A backend keeps a plan for every table that it has seen, and slows down as they accumulate.
    for start_index in range(0, len(seeds), _SCENARIOS_PER_CONNECTION):
        with TemporarySchema(dsn) as workspace:
            for seed in seeds[start_index : start_index + _SCENARIOS_PER_CONNECTION]:
                yield seed, verify_scenario(generate_scenario(seed), workspace)


if __name__ == "__main__":
    main()
