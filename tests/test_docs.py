"""The manual's console examples and links.

A command must exit with 0, unless its line ends in a comment such as `# exits with 1`.
"""

import os
import re
import subprocess
from pathlib import Path

import pytest

from writeskew.model.guards.catalog import CATALOG
from writeskew.model.guards.steps import STEP_KINDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
DOCUMENTED_URL = "http://127.0.0.1:8000"
EXIT_CODE_COMMENT = re.compile(r"\s# exits with (\d+)$")


def iter_console_examples():
    for page in PAGES:
        for block in re.findall(r"```console\n(.*?)```", page.read_text(), re.DOTALL):
            for example in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
                command, *expected_lines = example.splitlines()
                yield pytest.param(page, command, expected_lines, id=f"{page.name}: {command[:60]}")


def find_file_blocks(page):
    """Return (text, file name) for each block of `page` whose first line is a file name comment."""
    return re.findall(r"```\w+\n((?:--|#) (\S+\.\w+)\n.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(("page", "command", "expected_lines"), list(iter_console_examples()))
def test_console_example_has_the_documented_output_and_exit_code(
    service_url, command_path, tmp_path, page, command, expected_lines
):
    for text, name in find_file_blocks(page):
        (tmp_path / name).write_text(text)
    (tmp_path / ".venv").symlink_to(Path(command_path).parents[1])
    search_path = f"{Path(command_path).parent}{os.pathsep}{os.environ['PATH']}"
    process = subprocess.run(
        command.replace(DOCUMENTED_URL, service_url),
        shell=True,
        cwd=tmp_path,
        env={**os.environ, "PATH": search_path, "PYTEST_ADDOPTS": "-p no:schemathesis"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    output = process.stdout + process.stderr
    fragments = [part for line in expected_lines for part in line.split("...") if part.strip()]
    assert fragments
    remaining_stdout = process.stdout
    for fragment in fragments:
        assert fragment in remaining_stdout, output
        remaining_stdout = remaining_stdout.split(fragment, 1)[1]
    comment = EXIT_CODE_COMMENT.search(command)
    assert process.returncode == (int(comment[1]) if comment else 0), output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target_path = page.parent / target if target else page
        assert target_path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", target_path.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
            assert heading in anchors, target


def test_the_guide_names_every_guard_and_step():
    guide = (ROOT / "docs/guards.md").read_text()
    for names in (*CATALOG.values(), *STEP_KINDS.values()):
        assert [name for name in names if f"`{name}`" not in guide] == []
