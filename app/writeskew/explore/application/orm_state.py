"""Detects a rule that reads an ORM's objects, which keep the values that they were loaded with."""

from collections.abc import Iterable
from types import FrameType
from typing import Any

from writeskew.explore.application.object_inspection import get_attributes
from writeskew.explore.application.state_snapshot import StateSnapshot


def find_model_instance(snapshot: StateSnapshot) -> str | None:
    """Return the name of a variable of `snapshot` that is a SQLAlchemy or Django model instance."""
    for _, name, value in snapshot.bindings.values():
        for attribute in ("_sa_instance_state", "_state"):
            module = type(get_attributes(value).get(attribute)).__module__
            if module in ("sqlalchemy.orm.state", "django.db.models.base"):
                return name
    return None


def find_orm_session(frames: Iterable[FrameType]) -> Any:
    """Return the SQLAlchemy Session that sends a query from `frames`, or None."""
    for frame in frames:
        is_session_module = frame.f_globals.get("__name__") == "sqlalchemy.orm.session"
        if is_session_module and frame.f_code.co_qualname == "Session._execute_internal":
            return frame.f_locals.get("self")
    return None


def has_loaded_objects(session: Any) -> bool:
    """Return whether the identity map of `session` has objects that a query would not refresh."""
    return any(not state.expired for state in session.identity_map.all_states())
