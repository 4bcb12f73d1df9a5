import json
import os
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.postgres.polling import wait_until
from writeskew.explore.scan.application import Application
from writeskew.explore.scan.scan_file import read_scan_file


class ScanCommand:
    """`writeskew scan` on the scan.toml in `directory`, run from another directory."""

    def __init__(self, command_path, directory, dsn):
        self.directory = directory
        self.environment = {"PATH": f"{Path(command_path).parent}{os.pathsep}{os.environ['PATH']}"}
        self._arguments = [command_path, "scan", directory / "scan.toml", "--dsn", dsn]

    def start(self, *options):
        return subprocess.Popen(
            [*self._arguments, *options],
            env=os.environ | self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *options):
        process = self.start(*options)
        stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def run_json(self, *options, exit_code):
        """Return each pair's JSON object by its names, as in "refund refund"."""
        process = self.run("--json", *options)
        assert process.returncode == exit_code, process.stdout + process.stderr
        self.stderr = process.stderr
        lines = map(json.loads, process.stdout.splitlines())
        return {" ".join(line["operations"]): line for line in lines}


@pytest.fixture
def scan(command_path, tmp_path, postgres_dsn):
    return ScanCommand(command_path, tmp_path, postgres_dsn)


@pytest.fixture
def start_server(tmp_path):
    def start_application(interpreter, source):
        (tmp_path / "server").write_text(source)
        (tmp_path / "scan.toml").write_text(
            f"""app = {{ setup_command = "true", command = "{interpreter} server" }}
            operation = [{{ name = "request", path = "/" }}]"""
        )
        scan_file = read_scan_file(tmp_path / "scan.toml")
        application = Application(scan_file, "postgresql://user:password@127.0.0.1:1/unused")
        stack.enter_context(closing(application)).ensure_running()
        wait_until(application.is_probed)
        return application

    with ExitStack() as stack:
        yield start_application
