"""A temporary database that is ready for executions: analyzed, instrumented and restorable."""

from collections.abc import Callable

from writeskew.explore.dependence.catalog import Catalog
from writeskew.explore.dependence.workload import Workload
from writeskew.explore.instrumentation.effects import install_effects
from writeskew.explore.instrumentation.gate import PauseGate
from writeskew.explore.instrumentation.installer import Instrumentation
from writeskew.explore.runtime.options import Budget, ExploreOptions
from writeskew.postgres.lock_monitor import LockMonitor
from writeskew.postgres.restore import Restorer
from writeskew.postgres.temporary_database import TemporaryDatabase


class Environment:
    """The searches that it serves share its budget, and what its workload has learned."""

    def __init__(
        self,
        database: TemporaryDatabase,
        options: ExploreOptions,
        create_restorer: Callable[[TemporaryDatabase], Restorer],
        *,
        is_application: bool = False,
    ) -> None:
        self.database = database
        self.options = options
        self.before_execution: Callable[[], None] | None = None
        """Called after the restore, before any session starts."""
        self.connection = database.connect()
        """For the explorer's own statements."""
        self.rule_connection = database.connect()
        ((isolation,),) = self.connection.run("SHOW default_transaction_isolation")
        self.isolation = options.isolation or str(isolation)
        self.connection.run("SET statement_timeout = 0; SET lock_timeout = 0; SET jit = off")
        install_effects(self.connection)
        catalog = Catalog(self.connection)
        self.instrumentation = instrumentation = Instrumentation(self.connection)
        instrumentation.install()
        try:
            self.restorer = create_restorer(database)
        except BaseException:
            self.close()
            raise
        self._uninstrumented = {
            *instrumentation.uninstrumented_functions,
            *instrumentation.uninstrumented_tables,
        }
        self.workload = Workload(catalog, self._uninstrumented, is_application=is_application)
        self.gate = PauseGate(self.connection)
        self.monitor = LockMonitor(self.connection)
        self.budget = Budget(options)

    def start_over(self) -> None:
        """Forget the workload and renew the budget, to explore other sessions in this database."""
        catalog, is_application = self.workload.catalog, self.workload.is_application
        self.workload = Workload(catalog, self._uninstrumented, is_application=is_application)
        self.budget = Budget(self.options)

    def close(self) -> None:
        """Put back the definitions of a database that outlasts the exploration.

        The caller closes the restorer first.
        """
        self.instrumentation.uninstall()
        for connection in (self.connection, self.rule_connection):
            self.database.disconnect(connection)
