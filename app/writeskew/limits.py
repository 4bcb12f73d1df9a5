"""The limits on the size of a request and on the work that it may cause."""

from writeskew.errors import WriteskewError

MAX_BODY_BYTES = 4 * 1024 * 1024
MAX_BODY_BRACKETS = 200_000
"""Opening brackets in a body. Each may cost 200 bytes once parsed; a scenario needs 30,000."""

MAX_QUERY_BYTES = 64 * 1024
"""Large enough for a query string that encodes a whole scenario."""

MAX_FILE_BYTES = 512 * 1024 * 1024
"""An input file of the command, which may be the export of the longest trace."""

MAX_FIELD_ERRORS = 20
"""Field errors that one validation error lists."""

MAX_RUNS = 10_000
MAX_CREDITS = 1_000_000
MAX_CUSTOMERS = 1_000
MAX_TIME_MS = 24 * 60 * 60 * 1000
MAX_RETRIES = 100
MAX_REDISPATCHES = 5
MAX_VERSION = 1_000_000_000
MAX_SEED = 2**32 - 1
MAX_LABEL_LENGTH = 80
MAX_PAGE = 1_000_000
MAX_PAGE_SIZE = 1_000
MAX_LANES = 50
MIN_DRAWING_WIDTH = 280
MAX_DRAWING_WIDTH = 2_400

MAX_STEPS = 16
"""Steps in one guard, and in one trigger."""

MAX_CUSTOM_GUARDS = 200
"""Guards that one request defines as lists of steps."""

MAX_SCHEDULE_LENGTH = 10_000

MAX_EVENTS = 450_000
"""Trace events in one simulation. Untraced work on long lock queues counts towards it too."""

MAX_CLUSTER_CONNECTIONS = 500
"""Connections for runs on a temporary PostgreSQL cluster."""

MAX_SEED_ROWS = 1_000_000
"""Initial credits that are inserted on a real server, summed over all customers."""

MAX_TRIALS = 1_000_000

MAX_SCRIPT_SESSIONS = 50
MAX_SCRIPT_EVENTS = 5_000
"""Events of a scenario that is exported as SQL or as an isolationtester spec."""

CHECK_BUDGET = 1_000_000
"""Work units for the searches of one request. The command can raise it."""

MAX_COUNTEREXAMPLE_EVENTS = 100_000

MAX_LISTED_GUARDS = 32
"""Guards in one comparison or sweep."""

MAX_SWEEP_CELLS = 10_000
MAX_SEEDS = 1_000
SWEEP_BUDGET = 1_500_000
"""Work units for one sweep on the service."""

MAX_COMMAND_BUDGET = 1_000_000_000
MAX_COMMAND_SWEEP_CELLS = 250_000
MAX_COMMAND_SEEDS = 1_000_000

MAX_RACE_FILE_BYTES = 64 * 1024 * 1024
"""The size of a race file, and of each file that it includes."""
MAX_SESSIONS = 32
"""Sessions in one exploration, copies included."""

MAX_HOSTED_RACE_LENGTH = 256 * 1024
MAX_HOSTED_SESSIONS = 8
MAX_HOSTED_ANSWER_BYTES = 2 * 1024 * 1024
"""A hosted exploration's result must fit in a request body, to be posted back for rendering."""
MAX_REPORT_PARTS = 20_000
"""Table cells plus diff lines in a report that the service renders."""


class LimitExceededError(WriteskewError):
    """A request whose fields are each valid needs more work than a limit allows."""
