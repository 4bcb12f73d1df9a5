"""Lists the variables that the job of a timer can reach, without running any of its code.

The search follows the names that the project's code loads. Of the libraries it enters only
schedulers, in which each function of the project is a job of its own.
"""

from __future__ import annotations

import dis
import gc
import os
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from types import CodeType, FrameType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, NamedTuple

LIBRARY = re.compile(r"(site|dist)-packages")
STANDARD_LIBRARY = os.path.dirname(os.__file__), os.path.dirname(sys.executable), "<"
PROBE_DIRECTORY = os.path.dirname(__file__)
_SCHEDULER = re.compile(r"sched|cron")
_WRITE = re.compile(
    r"(?is)\b(insert\s+into|update(\s+\S+){0,3}\s+set\b|delete\s+from|merge\s+into|copy\s.*\sfrom"
    r"|(call|select)\s+[\w.]+\([^)]*[%$:])"
    r"|\.(commit|save|add_all|a?(bulk_|get_or_|update_or_)?create|a?bulk_\w+|copy_\w+_table)\b"
    r"|\.objects\b.*\.a?(update|delete|save)\b|@(insert|update|delete)\b"
)
"""Matches the `text` of a `_CodeSummary`."""
_CLOCKS = frozenset(("time", "monotonic", "perf_counter", "now", "utcnow", "today"))
_CONTAINER_TYPES = (dict, list, set, deque, tuple, frozenset)
_QUEUE_MODULES = ("queue", "_queue", "asyncio.queues")
_SCALAR_MODULES = ("decimal", "datetime", "uuid")
_HOLDER_NAMES = ("SimpleNamespace", "State")
_MAX_ITEM_COUNT = 200
"""Of a larger container, only the size and the last items are compared."""
_MAX_OBJECT_COUNT = 10_000


class _CodeSummary(NamedTuple):
    variables: frozenset[str]
    keys: frozenset[str]
    """The attributes, imported names and string constants."""
    text: str
    """The string constants, each attribute after a dot, and each variable after an at sign."""


class _Job:
    """All that `root` reaches. It is a function, or a list of functions and frames."""

    def __init__(self, root: object) -> None:
        self.schedulers: list[object] = []
        self.keys: set[str] = set()
        key_count = -1
        while key_count < len(self.keys):  # A later function may name more of an earlier object.
            key_count = len(self.keys)
            self.variables: list[tuple[str, str]] = []
            self.texts: list[str] = []
            self._visited: dict[int, object] = {}
            self._describe_value(root)

    def _add_variables(self, namespace: Any, names: Iterable[str]) -> None:
        for name in sorted(set(names).intersection([*namespace])):
            if (description := self._describe_value(namespace.get(name))) is not None:
                self.variables.append((name, description))

    def _describe_value(self, value: Any) -> str | None:
        """Visit `value`, and return a summary of its data, or None if it is not data."""
        value_type = type(value)
        if issubclass(value_type, str):
            self.texts.append(value)
        if issubclass(value_type, (str, bytes, int, float, type(None))):
            return repr(value)
        if id(value) in self._visited or len(self._visited) > _MAX_OBJECT_COUNT:
            return None
        self._visited[id(value)] = value
        if issubclass(value_type, _CONTAINER_TYPES):
            return self._describe_container(value)
        if value_type.__module__ in _QUEUE_MODULES:
            return str(value.qsize())
        if value_type.__module__ in _SCALAR_MODULES:
            return repr(value)
        if _is_scheduler(value):
            self.schedulers.append(value)
        else:
            self._visit_object(value)
        return None

    def _describe_container(self, container: Any) -> str:
        base: Any = next(each for each in _CONTAINER_TYPES if issubclass(type(container), each))
        items = [*(dict.items(container) if base is dict else base.__iter__(container))]
        if base is dict:  # A record is used by its keys, and a buffer as a whole.
            items = [each for each in items if each[0] in self.keys] or items
        return repr([len(items), *map(self._describe_value, items[-_MAX_ITEM_COUNT:])])

    def _visit_object(self, value: Any) -> None:
        value_type, attributes = type(value), _get_attributes(value)
        self._describe_value(attributes.get("__wrapped__"))
        if value_type is FrameType:
            self._visit_code(value.f_code, value.f_lasti, value.f_globals, dict(value.f_locals))
        elif value_type is FunctionType and is_project(value):
            cells = {}
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or ()):  # noqa: B905
                with suppress(ValueError):  # The variable is not yet assigned.
                    cells[name] = cell.cell_contents
            self._visit_code(value.__code__, 0, value.__globals__, cells)
        elif value_type in (MethodType, staticmethod, classmethod, property, partial):
            if value_type is partial:
                self._add_variables({"arguments": [value.args, value.keywords]}, ["arguments"])
            self._describe_value(gc.get_referents(value))
        elif is_project(value) or value_type.__name__ in _HOLDER_NAMES:
            self._add_variables(attributes, self.keys)
            self._describe_value(value.__bases__ if issubclass(value_type, type) else value_type)
        else:  # The rest of a library's object is not the project's data.
            self._add_variables(attributes, self.keys & {"state"})

    def _visit_code(
        self, code: CodeType, offset: int, module: dict[str, Any], local_values: dict[str, Any]
    ) -> None:
        summary = _summarize_code(code, offset)
        self.keys |= summary.keys
        self.texts.append(summary.text)
        self._add_variables({**module, **local_values}, summary.variables)
        for name in summary.keys:  # An import inside the function.
            imported = sys.modules.get(name) or sys.modules.get(f"{module['__package__']}.{name}")
            self._describe_value(imported)


def iter_variables(root: object) -> Iterator[tuple[str, int, bool, str]]:
    """Yield each variable's name, a digest, whether its job can write, and what starts that job."""
    job = _Job(root)
    jobs = [(job, "clock" if job.keys & _CLOCKS else "timer")]
    jobs += [(_Job(each), "scheduler") for each in _iter_scheduled_functions(job.schedulers)]
    for job, trigger in jobs:
        can_write = any(map(_WRITE.search, job.texts))
        for name, description in job.variables:
            yield name, hash(description), can_write, trigger


def is_wait(function: object) -> bool:
    """Return whether `function` waits or ends a wait, so that the job is its caller's next code."""
    return _get_module_name(function).startswith(("builtins", "asyncio.", "threading"))


def is_searched(frame: FrameType) -> bool:
    return is_project(frame) or _is_scheduler(frame)


def has_returned(value: object) -> bool:
    return type(value) is FrameType and "RETURN_" in dis.opname[value.f_code.co_code[value.f_lasti]]


def _iter_scheduled_functions(schedulers: list[object]) -> Iterator[object]:
    pending: list[Any] = [*schedulers]
    visited: dict[int, object] = {}
    while pending and len(visited) < _MAX_OBJECT_COUNT:
        value = pending.pop()
        if id(value) in visited or issubclass(type(value), type):
            continue
        visited[id(value)] = value
        if not (_is_scheduler(value) or issubclass(type(value), _CONTAINER_TYPES)):
            if callable(value):
                yield value
        elif type(value) is FrameType:
            pending += filter(_is_scheduler, [*value.f_locals.values()])
        elif type(value) in (ModuleType, FunctionType):  # It may use a default scheduler.
            namespace = getattr(value, "__globals__", None) or vars(value)
            pending += filter(_is_scheduler, [*namespace.values()])
        else:
            pending += gc.get_referents(value)


@lru_cache(maxsize=None)  # noqa: UP033
def _summarize_code(code: CodeType, offset: int) -> _CodeSummary:
    """Cover the instructions that can still run after the one at `offset`."""
    instructions = [*dis.get_instructions(code)]
    jumps = (each for each in instructions if "JUMP" in each.opname and each.offset >= offset)
    start = min([offset, *(each.argval for each in jumps)])
    instructions = [each for each in instructions if each.offset >= start]
    variables: set[str] = set()
    keys: set[str] = set()
    words = []
    for instruction, following in zip(instructions, instructions[1:]):  # noqa: B905, RUF007
        operation, value = instruction.opname, instruction.argval
        if following.argval == "clear" or not operation.startswith(("LOAD_", "IMPORT_")):
            continue  # A job that only empties a cache does not write its content.
        if type(value) is CodeType and code.co_name != "<module>":
            inner = _summarize_code(value, 0)
            variables |= inner.variables
            keys |= inner.keys
            words.append(inner.text)
        elif type(value) is str and re.search("CONST|ATTR|METHOD|IMPORT", operation):
            keys.add(value)
            words.append(value if "CONST" in operation else f".{value}")
        elif type(value) in (str, tuple) and "CONST" not in operation:
            variables.update([value] if type(value) is str else value)
            words.append(f"@{value}")
            if value in _CLOCKS and not re.search("ATTR|METHOD", following.opname):
                keys.add(value)  # The function has been imported by its name.
    return _CodeSummary(frozenset(variables), frozenset(keys), " ".join(words))


def _get_attributes(value: Any) -> dict[str, Any]:
    """Bypass `__getattr__`, with which a lazy object would load itself."""
    attributes = {}
    with suppress(AttributeError, RuntimeError):  # A proxy may be unbound in this thread.
        attributes = dict(object.__getattribute__(value, "__dict__"))
    for name, slot in [*vars(type(value)).items()] if hasattr(type(value), "__slots__") else ():
        with suppress(AttributeError):
            if type(slot) is MemberDescriptorType:
                attributes[name] = slot.__get__(value)
    return attributes.get("_state", {}) if type(value).__name__ == "State" else attributes


def _get_module_name(value: Any) -> str:
    value_type = type(value)
    if value_type is MethodType:
        return _get_module_name(value.__func__)
    if value_type in (FrameType, FunctionType):
        namespace = value.f_globals if value_type is FrameType else value.__globals__
        return str(namespace.get("__name__"))
    if value_type is ModuleType:
        return str(vars(value).get("__name__"))
    return str((value if issubclass(value_type, type) else value_type).__module__)


def is_project(value: object) -> bool:
    module = sys.modules.get(_get_module_name(value))
    file = vars(module).get("__file__") or "<" if module else "<"
    return not (LIBRARY.search(file) or file.startswith((*STANDARD_LIBRARY, PROBE_DIRECTORY)))


def _is_scheduler(value: object) -> bool:
    return bool(_SCHEDULER.search(_get_module_name(value))) and not is_project(value)
