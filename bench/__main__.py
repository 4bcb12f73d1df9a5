"""`make bench`. docs/performance.md has the latest figures and says how each is measured."""

import click

from bench import explore, interfaces, sandbox, scan, simulate, spin

SECTIONS = {
    "checkout": explore.measure_checkout,
    "checkout_guards": explore.measure_checkout_guards,
    "checkout_4": explore.measure_four_session_checkout,
    "independent": explore.measure_independent_sessions,
    "retries": explore.measure_retries,
    "crashes": explore.measure_crashes,
    "upsert": explore.measure_sorted_upsert,
    "memory": explore.measure_peak_memory,
    "every_order": explore.measure_against_every_order,
    "schemas": explore.measure_large_schemas,
    "largest": explore.measure_largest_races,
    "orm": sandbox.measure_orm_checkout,
    "orm_frontrun": sandbox.measure_checkout_against_frontrun,
    "frontrun": sandbox.measure_refund_against_frontrun,
    "scan": scan.measure_scan,
    "contended": simulate.measure_contended_throughput,
    "small": simulate.measure_small_throughput,
    "spaced": simulate.measure_uncontended_throughput,
    "growth": simulate.measure_scaling,
    "pages": simulate.measure_pagination,
    "spin": spin.measure_check_against_spin,
    "endpoints": interfaces.measure_endpoints,
    "hosted": interfaces.measure_hosted_exploration,
    "commands": interfaces.measure_commands,
    "replay": interfaces.measure_replay,
    "heaviest": interfaces.measure_heaviest_requests,
}
"""Each function yields its lines of figures."""


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
def main(sections: tuple[str, ...]) -> None:
    """Measure real servers on loopback: the named sections, or all of them."""
    for name in sections or SECTIONS:
        for line in SECTIONS[name]():
            click.echo(f"{name:12} {line}")


main()
