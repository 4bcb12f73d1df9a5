"""Find and fix PostgreSQL race conditions in your own SQL and code, or simulate common guards."""

from typing import TYPE_CHECKING

# Every command and every run of pytest imports this module, so its exports load on first use.
lazy from writeskew.errors import Mistake

if TYPE_CHECKING:
    from writeskew.explore.application.sandbox import Sandbox

__all__ = ["Mistake", "Sandbox"]


def __getattr__(name: str) -> object:
    """Import `Sandbox`, and name the extra that it needs if a dependency is missing."""
    if name != "Sandbox":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from writeskew.postgres import check_platform

    check_platform()
    try:
        from writeskew.explore.application.sandbox import Sandbox
    except ModuleNotFoundError as error:
        error.add_note("Sandbox needs the postgres extra: pip install 'writeskew[postgres]'")
        raise
    return Sandbox
