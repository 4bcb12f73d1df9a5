"""The race files that come with writeskew, to learn from and to start from.

In the repository, the package's directory `examples` is a link to examples/races. A build replaces
it by the files.
"""

from importlib.resources import files
from importlib.resources.abc import Traversable

RACE_FILE_SUFFIX = ".race.sql"


def list_examples() -> dict[str, Traversable]:
    """Return the example files by name, such as `wallet.broken` and `wallet.fixed`."""
    paths = sorted((files("writeskew") / "examples").iterdir(), key=lambda path: path.name)
    return {
        path.name.removesuffix(RACE_FILE_SUFFIX): path
        for path in paths
        if path.name.endswith(RACE_FILE_SUFFIX)
    }
