"""writeskew explore. The modules that need psycopg are imported lazily, so --help needs none."""

from collections.abc import Iterator
from pathlib import Path
lazy from difflib import get_close_matches

import click

from writeskew.cli import CommandError
from writeskew.cli.explore_options import (
    add_report_options,
    add_search_options,
    create_jobs_option,
    resolve_output_format,
)
from writeskew.cli.server_options import add_locale_option, add_server_options, require_psycopg
from writeskew.explore.runtime.options import ExploreOptions, Limits
from writeskew.text_format import escape_text
from writeskew.trace.script import SCRIPT_FORMATS
lazy from writeskew.cli.explore_runner import RunConfig, run_explorations
lazy from writeskew.explore.race_file.examples import RACE_FILE_SUFFIX, list_examples


def _print_example(ctx: click.Context, _: click.Parameter, name: str | None) -> None:
    if name is None:
        return
    examples = list_examples()
    name = name.lower().replace("_", "-").removesuffix(RACE_FILE_SUFFIX)
    if example := examples.get(name) or examples.get(f"{name}.broken"):
        click.echo(example.read_text("utf-8"), nl=False)
    elif not name:
        click.echo("\n".join(examples))
    else:
        matches = get_close_matches(name, examples, n=1)
        advice = f"Did you mean {matches[0]}? " if matches else ""
        raise click.BadParameter(f"There is none of that name. {advice}--example alone lists them.")
    ctx.exit()


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="FILE|DIRECTORY...", type=Path)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object for each file.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json", "markdown", *SCRIPT_FORMATS], case_sensitive=False),
    help="markdown suits a pull request. sql and isolationtester write one file's counterexample "
    "as a script. Default: text.",
)
@click.option("--suggest", is_flag=True, help="Look for small repairs of a fault, and prove them.")
@add_report_options
@add_search_options
@click.option(
    "--order",
    metavar="ORDER",
    help="Run only this order of one file, as a counterexample gives it, such as '1 1 2 2 1'.",
)
@click.option(
    "--no-reductions",
    is_flag=True,
    help="Also run the orders that are equivalent to others. This is far slower.",
)
@create_jobs_option("Explore up to N files at once, on one server.")
@add_server_options
@add_locale_option
@click.option(
    "--example",
    is_flag=False,
    flag_value="",
    is_eager=True,
    expose_value=False,
    callback=_print_example,
    metavar="NAME",
    help="Print an example to start from, or with no name list them all.",
)
def explore(
    paths: tuple[Path, ...],
    as_json: bool,
    output_format: str | None,
    suggest: bool,
    html: Path | None,
    junit: Path | None,
    isolation: str | None,
    max_switches: int | None,
    max_orders: int,
    max_seconds: float,
    step_seconds: float,
    ignore: tuple[str, ...],
    order: str | None,
    no_reductions: bool,
    jobs: int,
    dsn: str | None,
    pg_bin: Path | None,
    locale: str | None,
) -> None:
    """Run your own SQL in every order, on a real PostgreSQL.

    A race file holds a schema, what each connection does, and what must stay true. A DIRECTORY
    stands for every *.race.sql below it, and - for standard input.

    Exits with 0 if every file is safe, is bounded or has its @expect, with 1 if one is unsafe or
    fails, and with 2 if one has a mistake or was inconclusive.
    """
    output_format = resolve_output_format(as_json, output_format)
    files = list(dict.fromkeys(file for path in paths for file in _list_race_files(path)))
    if output_format in SCRIPT_FORMATS and len(files) > 1:
        raise click.UsageError(f"--format {output_format} writes one script, so it takes one file.")
    if output_format in SCRIPT_FORMATS and suggest:
        raise click.UsageError(f"--format {output_format} writes a script, which holds no fixes.")
    if order is not None and len(files) > 1:
        raise click.UsageError("--order replays one counterexample, so it takes one file.")

    require_psycopg()
    options = ExploreOptions(
        limits=Limits(max_orders, max_seconds, step_seconds),
        isolation=isolation,
        preemption_bound=max_switches,
        use_reductions=not no_reductions,
        ignore=ignore,
    )
    config = RunConfig(options, order, output_format, suggest, jobs, dsn, pg_bin, locale)
    click.get_current_context().exit(run_explorations(files, config, junit, html))


def _list_race_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if files := sorted(_walk_race_files(path)):
        return files
    raise CommandError(escape_text(f"There is no *{RACE_FILE_SUFFIX} file in {path}."))


def _walk_race_files(directory: Path) -> Iterator[Path]:
    """Skip hidden names, and virtual environments, which hold writeskew's own examples."""
    for path in directory.iterdir():
        if path.name.startswith("."):
            continue
        if path.is_dir():
            if not (path.is_symlink() or (path / "pyvenv.cfg").exists()):
                yield from _walk_race_files(path)
        elif path.name.lower().endswith(RACE_FILE_SUFFIX):
            yield path
