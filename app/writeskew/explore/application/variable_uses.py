"""Finds the variables that a line of source uses, and whether their values can affect it."""

import ast
import inspect
import linecache
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from types import BuiltinMethodType, FrameType, FunctionType
from typing import NamedTuple, cast

from writeskew.explore.application.call_stack import Origin, classify_module
from writeskew.explore.application.state_snapshot import StateSnapshot

_WRITING_METHODS = ("append", "appendleft", "add", "extend", "update")
_BLOCKING_METHODS = ("acquire", "release", "wait", "set", "clear")
_REFLECTIVE_NAMES = ("vars", "__dict__", "globals", "getattr", "setattr", "delattr", "hasattr")
_MOCK_RECORDS = ("call", "mock_calls", "method_calls", "await", "assert_")
"""The prefixes of the attributes that read a mock's calls."""


class VariableUse(NamedTuple):
    name: str
    is_read: bool
    """False if the line only appends, assigns or increments, or passes a container on."""


class _Reference(NamedTuple):
    node: ast.Name | ast.Attribute
    outermost: ast.expr
    """`node` with all the attributes and subscripts that follow it."""
    is_write: bool
    is_blocking_use: bool
    """Of a lock or an event, it waits or signals, and does not test the state."""
    callee: ast.expr | None
    """The function that gets `node` as an argument."""


def iter_uses(
    frame: FrameType, variables: Collection[str], snapshot: StateSnapshot
) -> Iterator[VariableUse]:
    """Yield the `variables` that the current line of `frame` uses, by name or through an alias."""
    code = frame.f_code
    references = _index_references(code.co_filename)
    if references is None:
        yield from (VariableUse(name, is_read=True) for name in variables)
        return
    for reference in references.get(frame.f_lineno, ()):
        node, value = reference.node, _resolve_expression(reference.node, frame)
        owner = value.__self__ if type(value) is BuiltinMethodType else value
        aliases = snapshot.container_names.get(id(owner), set())
        own_name = node.attr if isinstance(node, ast.Attribute) else node.id
        if own_name in _REFLECTIVE_NAMES:
            yield from _iter_reflective_uses(frame, variables, snapshot)
        is_local = isinstance(node, ast.Name) and own_name in code.co_varnames + code.co_cellvars
        for name in aliases if is_local else aliases | {own_name}:
            if name not in variables:
                continue
            if name in snapshot.mock_names:
                yield VariableUse(name, _reads_mock(reference, value if aliases else None))
            elif name in snapshot.flag_names and reference.is_blocking_use:
                yield VariableUse(name, is_read=False)
            else:
                is_passed_on = bool(aliases) and _is_project_function(reference.callee, frame)
                yield VariableUse(name, not (reference.is_write or is_passed_on))


def _iter_reflective_uses(
    frame: FrameType, variables: Collection[str], snapshot: StateSnapshot
) -> Iterator[VariableUse]:
    """Yield the `variables` whose names a string in the code or the locals of `frame` holds."""
    values = (*frame.f_code.co_consts, *frame.f_locals.values())
    names = {each for each in values if type(each) is str}.intersection(variables)
    return (VariableUse(name, is_read=True) for name in names - snapshot.mock_names)


def _reads_mock(reference: _Reference, mock: object) -> bool:
    """Return whether it reads the calls, or takes the next of a sequence of side effects."""
    outermost = reference.outermost
    if outermost is not reference.node and isinstance(outermost, ast.Attribute):
        if any(each.startswith(_MOCK_RECORDS) for each in ast.unparse(outermost).split(".")[1:]):
            return True
        mock = getattr(mock, outermost.attr, None)
    return isinstance(getattr(mock, "side_effect", None), Iterator)


def _is_project_function(node: ast.expr | None, frame: FrameType) -> bool:
    function = node and _resolve_expression(node, frame)
    return type(function) is FunctionType and classify_module(function.__module__) is Origin.PROJECT


def _resolve_expression(node: ast.expr, frame: FrameType) -> object:
    """Return the value of a name with attributes, or None if that would take running code."""
    if isinstance(node, ast.Name):
        return frame.f_locals.get(node.id, frame.f_globals.get(node.id))
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_resolve_expression(node.value, frame), node.attr, None)
    return None


@cache
def _index_references(file: str) -> dict[int, list[_Reference]] | None:
    """Return the references on each line of `file`, or None if its source is not available."""
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except SyntaxError:
        return None
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    references = defaultdict(list)
    for node in parents:
        if isinstance(node, (ast.Name, ast.Attribute)):
            for line in {node.lineno, node.end_lineno or node.lineno}:
                references[line].append(_create_reference(node, parents))
    return references or None


def _create_reference(
    node: ast.Name | ast.Attribute, parents: Mapping[ast.AST, ast.AST]
) -> _Reference:
    outermost: ast.expr = node
    while _extends_expression(outer := parents[outermost], outermost):
        outermost = cast(ast.expr, outer)
    method = getattr(outermost, "attr", "") if outermost is not node else ""
    is_store = isinstance(getattr(outermost, "ctx", None), ast.Store)
    is_write = is_store or method in _WRITING_METHODS or _is_self_update(node, parents)
    is_try_lock = (
        method == "acquire" and isinstance(outer, ast.Call) and outer.args + outer.keywords
    )
    is_blocking_use = isinstance(outer, ast.withitem) or method in _BLOCKING_METHODS
    call = parents[outer] if isinstance(outer, ast.keyword) else outer
    is_argument = isinstance(call, ast.Call) and outermost is node is not call.func
    callee = cast(ast.Call, call).func if is_argument else None
    return _Reference(node, outermost, is_write, is_blocking_use and not is_try_lock, callee)


def _extends_expression(outer: ast.AST, inner: ast.expr) -> bool:
    """Return whether `outer` selects a part of `inner`."""
    if isinstance(outer, ast.Call):
        return outer.func is inner and getattr(inner, "attr", "") == "setdefault"
    return isinstance(outer, (ast.Attribute, ast.Subscript)) and outer.value is inner


def _is_self_update(node: ast.expr, parents: Mapping[ast.AST, ast.AST]) -> bool:
    """Return whether `node` is only used for its own next value, as in `n[k] = n.get(k, 0) + 1`."""
    statement = parents[node]
    while isinstance(statement, ast.expr):
        statement = parents[statement]
    if not (isinstance(statement, ast.Assign) and len(statement.targets) == 1):
        return False
    target = statement.targets[0]
    while isinstance(target, ast.Subscript):
        target = target.value
    calls = (each for each in ast.walk(statement) if isinstance(each, ast.Call))
    return ast.unparse(target) == ast.unparse(node) and all(
        getattr(call.func, "attr", "") == "get" for call in calls
    )
