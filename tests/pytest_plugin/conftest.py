import os
import subprocess
import sys

import psycopg
import pytest


class Project:
    """A user's project in `directory`, tested by a pytest process of its own."""

    def __init__(self, directory, dsn):
        self.directory = directory
        self.environment = {"WRITESKEW_DSN": dsn}

    def write_file(self, name, text):
        path = self.directory / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)

    def start_pytest(self, *options):
        return subprocess.Popen(
            [sys.executable, "-m", "pytest", "-p", "no:schemathesis", "--tb=short", *options],
            cwd=self.directory,
            env=os.environ | self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run_pytest(self, *options):
        return self.start_pytest(*options).communicate()[0]

    def assert_passes(self, test_count, *options):
        output = self.run_pytest(*options)
        assert f"= {test_count} passed in" in output, output


@pytest.fixture
def project(tmp_path, postgres_dsn):
    return Project(tmp_path, postgres_dsn)


@pytest.fixture
def list_new_databases(postgres_dsn):
    """Provide a function that returns the databases created since the test began."""

    def list_databases():
        with psycopg.connect(postgres_dsn) as connection:
            return {name for (name,) in connection.execute("SELECT datname FROM pg_database")}

    initial_names = list_databases()
    return lambda: list_databases() - initial_names
