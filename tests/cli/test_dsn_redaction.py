import click
import pytest
from click.testing import CliRunner

from writeskew.cli import COMMANDS, main

SECRET = "hunter2"
DSNS = [f"postgresql://app:{SECRET}@/x?host=/absent", f"host=/absent password={SECRET}"]


def get_value_options(name):
    command = main.get_command(click.Context(main), name)
    return [p.opts[0] for p in command.params if isinstance(p, click.Option) and not p.is_flag]


@pytest.mark.parametrize("dsn", DSNS)
@pytest.mark.parametrize("command", COMMANDS)
def test_a_dsn_is_never_printed_wherever_it_is_typed(command, dsn):
    argument_lists = [[dsn], [f"--dns={dsn}"], [f"-dsn={dsn}"]]
    for option in get_value_options(command):
        argument_lists += [[option, dsn], [f"{option}={dsn}"], [option, f"--dsn={dsn}", "--absent"]]
    for arguments in argument_lists:
        result = CliRunner().invoke(main, [command, *arguments])
        assert result.exit_code == 2, arguments
        assert SECRET not in result.output, arguments


@pytest.mark.parametrize(
    "arguments", [["race", "--trials", f"--dsn={DSNS[0]}"], [DSNS[0]], ["--dsn", DSNS[0], "race"]]
)
def test_a_dsn_taken_for_a_value_or_a_command_is_not_printed(arguments):
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 2
    assert SECRET not in result.output
