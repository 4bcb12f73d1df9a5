"""Create a scan's starting database once, as a template for every worker."""

from contextlib import AbstractContextManager, closing
from urllib.parse import urlsplit

from writeskew.explore.application.template import create_template
from writeskew.explore.race_file.parser import read_sql_file
from writeskew.explore.race_file.setup import run_setup
from writeskew.explore.scan.application import Application
from writeskew.explore.scan.scan_file import ScanFile
from writeskew.postgres.connection import Connection

_STATEMENT_TIMEOUT_SECONDS = 600


def create_scan_template(
    scan_file: ScanFile, dsn: str, is_temporary_cluster: bool, locale: str | None
) -> AbstractContextManager[str]:
    """Run `setup_command` and then the `setup` files, which can thus seed a migrated schema."""

    def fill_database(url: str) -> None:
        if scan_file.setup_command:
            with closing(Application(scan_file, url)) as application:
                application.run_hook("app.setup_command", scan_file.setup_command)
        for path in scan_file.setup_files:
            with closing(Connection(dsn, dbname=urlsplit(url).path[1:])) as connection:
                script = read_sql_file(path)
                run_setup(script, connection, _STATEMENT_TIMEOUT_SECONDS, is_temporary_cluster)

    return create_template(dsn, fill_database, is_temporary_cluster, locale)
