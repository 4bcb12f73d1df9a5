"""The server of a test run. Each sandbox on it is a copy of a template, migrated once."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Self

from writeskew import Sandbox
from writeskew.explore.application.template import create_template
from writeskew.postgres.cluster import hide_pg_variables
lazy from writeskew.pytest_plugin.django_redirect import redirect_databases

type Migration = Callable[[str], object]


class SharedServer:
    """Owns the template databases on the server of `dsn`, one for each migration function."""

    def __init__(self, dsn: str, is_temporary_cluster: bool) -> None:
        self.dsn = dsn
        self.is_temporary_cluster = is_temporary_cluster
        self._template_names: dict[Migration, str] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.hide_pg_variables():
            self._stack.close()

    @contextmanager
    def open_sandbox(self, migrate: Migration | None, uses_django: bool) -> Iterator[Sandbox]:
        """Yield a sandbox that holds what `migrate` created."""
        with self.hide_pg_variables(), ExitStack() as redirection:
            template = self._get_template(migrate, uses_django) if migrate else None
            # Django's settings are restored only after the sandbox has stopped its threads.
            with Sandbox(
                self.dsn, template=template, is_temporary_server=self.is_temporary_cluster
            ) as sandbox:
                if uses_django:
                    redirection.enter_context(redirect_databases(sandbox.url))
                yield sandbox

    def _get_template(self, migrate: Migration, uses_django: bool) -> str:
        def run_migration(url: str) -> None:
            with redirect_databases(url) if uses_django else nullcontext():
                migrate(url)

        if migrate not in self._template_names:
            template = create_template(self.dsn, run_migration, self.is_temporary_cluster)
            self._template_names[migrate] = self._stack.enter_context(template)
        return self._template_names[migrate]

    def hide_pg_variables(self) -> AbstractContextManager[None]:
        """Hide the PG* variables from a temporary cluster. Other tests may still need them."""
        return hide_pg_variables() if self.is_temporary_cluster else nullcontext()
