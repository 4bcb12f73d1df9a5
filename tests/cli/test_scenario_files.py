import json

import pytest
from click.testing import CliRunner

from writeskew.cli import main

SCENARIO = {"guard": "recheck", "gap_ms": 0}


def invoke_cli(command, document):
    return CliRunner().invoke(main, [command, "-"], input=json.dumps(document))


@pytest.mark.parametrize("command", ["simulate", "check", "compare", "sweep", "export"])
def test_a_file_with_a_budget_a_description_and_a_schema_opens_in_every_command(command):
    metadata = {"$schema": "./scenario.json", "description": "Refunds", "budget": 1_000_000}
    plain, annotated = invoke_cli(command, SCENARIO), invoke_cli(command, SCENARIO | metadata)
    assert annotated.exit_code == plain.exit_code != 2
    assert annotated.stdout == plain.stdout


def test_check_uses_the_budget_in_the_file():
    assert (
        "inconclusive"
        in invoke_cli("check", {"guard": "advisory_lock", "budget": 5}).stdout.lower()
    )
