"""The command and the service work when installed with no extras, outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PACKAGED_FILES = ("pyproject.toml", "README.md", ".gitignore")

FETCH_PAGES_SCRIPT = """
from writeskew.service.api import create_app

app = create_app()
for path in ("/simulate", "/guards", "/docs", "/docs/start.js", "/docs/swagger-ui.css"):
    assert app.test_client().get(path).status_code == 200, path
"""


def run_command(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_wheel(source):
    """Build a wheel from the sdist of `source`, and return its path."""
    run_command(sys.executable, "-m", "build", "--outdir", "dist", cwd=source)
    return next((source / "dist").glob("*.whl"))


def create_git_repository(source):
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    run_command("git", "init", cwd=source)
    run_command("git", "add", ".", cwd=source)
    run_command("git", *identity, "commit", "--no-gpg-sign", "--message", "Package", cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("make_requirement", [build_wheel, create_git_repository])
def test_the_installed_package_works_outside_the_checkout(make_requirement, tmp_path):
    source, venv_bin = tmp_path / "source", tmp_path / "venv" / "bin"
    for directory in ("app", "examples/races"):
        shutil.copytree(ROOT / directory, source / directory, symlinks=True)
    for name in PACKAGED_FILES:
        if (ROOT / name).exists():
            shutil.copy(ROOT / name, source)
    run_command(sys.executable, "-m", "venv", "--without-pip", "venv", cwd=tmp_path)
    pip = (sys.executable, "-m", "pip", "--python", venv_bin / "python")
    run_command(*pip, "install", "--no-compile", make_requirement(source), cwd=tmp_path)
    shutil.rmtree(source)

    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert (
        run_command(venv_bin / "writeskew", "--version", cwd=tmp_path) == f"writeskew {version}\n"
    )
    assert "simulate" in run_command(venv_bin / "writeskew", "--help", cwd=tmp_path)
    result = json.loads(run_command(venv_bin / "writeskew", "simulate", "--json", cwd=tmp_path))
    assert result["metrics"]["final_credits"] == 3
    example = run_command(
        venv_bin / "writeskew", "explore", "--example", "wallet.fixed", cwd=tmp_path
    )
    assert example == (ROOT / "examples/races/wallet.fixed.race.sql").read_text()
    run_command(venv_bin / "python", "-c", FETCH_PAGES_SCRIPT, cwd=tmp_path)
    run_command(venv_bin / "python", "-c", "import writeskew.service.serving.server", cwd=tmp_path)
