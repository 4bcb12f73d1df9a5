"""Loads a database's definitions, and finds them by name.

A partitioned or inherited table counts as one relation, under the oid of its root.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

from writeskew.explore.dependence.definitions import (
    Column,
    ForeignKey,
    Relation,
    RoutineInfo,
    Trigger,
    UniqueKey,
)
from writeskew.postgres.connection import Connection, QueryError

_PLAIN_USE_OF_NEW = re.compile(r"\breturn\s+(new|old|null)\s*;|\bnew\s*\.\s*\w+")

_CLOCK = re.compile(
    r"\b(now|current_date|current_time|localtime)\b|\w_timestamp|localtimestamp", re.IGNORECASE
)

_BUILT_IN = """
SELECT max(provolatile::text), bool_or(proretset)
FROM pg_catalog.pg_proc WHERE proname = $1 AND oid < 16384
"""
# A session may have locked a table, and SERIALIZABLE would track the read.
_PROBE_SETTINGS = """
SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 1;
SET LOCAL intervalstyle = postgres;
"""


class BuiltIn(NamedTuple):
    """The server's own functions with one name."""

    volatility: str | None
    """Their highest provolatile, or None if there are none."""
    returns_set: bool


class Catalog:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        ((document,),) = connection.run(Path(__file__).with_name("catalog.sql").read_text("utf-8"))
        definitions = json.loads(str(document))
        self.relations: dict[int, Relation] = {}
        """By oid. A partition's oid leads to its root."""
        self.routines = {row[0]: RoutineInfo(*row) for row in definitions["routines"]}
        self.implicit_routines = [self.routines[oid] for oid in definitions["implicit_routines"]]
        """Those that can run without being named: behind an operator, a cast or a domain."""
        self.transition_tables = frozenset(definitions["transition_tables"])
        """The names under which triggers read the rows of their own statement."""
        self.has_cached_sequences: bool = definitions["has_cached_sequences"]
        """A connection keeps its share of such a sequence from one execution to the next."""
        self._relations_by_name: dict[str, list[tuple[str, int]]] = defaultdict(list)
        self._routines_by_name: dict[str, list[RoutineInfo]] = defaultdict(list)
        self._built_ins: dict[str, BuiltIn] = {}
        self.read_value = lru_cache(maxsize=1024)(self._read_value)
        self._add_relations(definitions["relations"])
        for foreign_key in (ForeignKey(*row) for row in definitions["foreign_keys"]):
            child, parent = self.relations[foreign_key.child], self.relations[foreign_key.parent]
            foreign_key = foreign_key._replace(child=child.oid, parent=parent.oid)
            child.foreign_keys.append(foreign_key)
            parent.referenced_by.append(foreign_key)
        probes = [row for row in definitions["sequence_probes"] if row[0] in self.relations]
        results = self._evaluate_conditions([condition for *_, condition in probes])
        for oid, column, sequence_oid, _ in compress(probes, results):
            self.relations[oid].colliding_sequences[column] = sequence_oid
        for info in self.routines.values():
            self._routines_by_name[info.name].append(info)
        for relation in self.relations.values():
            for trigger in (each for each in relation.triggers if each.can_assign_columns):
                routine = self.routines.get(trigger.routine_oid)
                relation.trigger_assigned_columns |= _find_assigned_columns(relation, routine)

    @property
    def has_deferrable_triggers(self) -> bool:
        return any(t.is_deferrable for each in self.relations.values() for t in each.triggers)

    @cached_property
    def reads_clock(self) -> bool:
        """Some default, view, policy, constraint or routine may read the clock."""
        texts = [routine.definition for routine in self.routines.values()]
        for relation in self.relations.values():
            texts += [*relation.expressions, *relation.checks]
            texts += (column.default for column in relation.columns.values())
        return any(map(_CLOCK.search, filter(None, texts)))

    @cached_property
    def has_exception_handlers(self) -> bool:
        definitions = (routine.definition or "" for routine in self.routines.values())
        return any(
            re.search(r"(?i)\bexception\b(\s|--.*|/\*.*?\*/)+when\b", each) for each in definitions
        )

    @cached_property
    def sequence_columns(self) -> list[tuple[int, str]]:
        """The oid of the relation and the name of each column that a sequence fills."""
        return [
            (relation.oid, name)
            for relation in self.relations.values()
            for name, column in relation.columns.items()
            if column.sequence or "nextval(" in (column.default or "")
        ]

    def find_relations(self, name: str, schema: str | None = None) -> list[Relation]:
        """Return every relation that `name` may mean, under any search_path."""
        candidates = self._relations_by_name.get(name, ())
        return [self.relations[oid] for each, oid in candidates if schema in (None, each)]

    def find_routines(self, name: str) -> Sequence[RoutineInfo]:
        return self._routines_by_name.get(name, ())

    def is_row_function(self, name: str) -> bool:
        """Return whether `t.name` may be a function call."""
        return any(routine.takes_row for routine in self.find_routines(name))

    def returns_set(self, name: str) -> bool:
        routines = self.find_routines(name)
        return self.get_built_in(name).returns_set or any(each.returns_set for each in routines)

    def get_built_in(self, name: str) -> BuiltIn:
        if name not in self._built_ins:
            ((volatility, returns_set),) = self._connection.execute_prepared(_BUILT_IN, name)
            self._built_ins[name] = BuiltIn(volatility, returns_set == "t")
        return self._built_ins[name]

    def _read_value(self, query: str) -> str | None:
        """Return the one value that `query` selects, or None if it fails."""
        with suppress(QueryError):
            return self._connection.run(_PROBE_SETTINGS + query)[0][0]
        return None

    def _evaluate_conditions(self, queries: Sequence[str]) -> list[bool]:
        """Return whether each of `queries` selects true, in one round trip unless one fails."""
        if not queries:
            return []
        if array := self._read_value(f"SELECT ARRAY[({'), ('.join(queries)})]"):
            return [each == "t" for each in array.strip("{}").split(",")]
        return [self._read_value(query) == "t" for query in queries]

    def _add_relations(self, rows: Iterable[dict[str, Any]]) -> None:
        parents = {}
        for row in rows:
            oid, parents[row["oid"]] = row["oid"], row["parents"]
            self.relations[oid] = Relation(
                oid,
                row["schema"],
                row["name"],
                row["kind"],
                {name: Column(*rest) for name, *rest in row["columns"]},
                row["expressions"],
                row["checks"],
                [UniqueKey(*map(_convert_list, key)) for key in row["unique_keys"]],
                [Trigger(*trigger) for trigger in row["triggers"]],
                member_oids={oid},
            )
            self._relations_by_name[row["name"]].append((row["schema"], oid))
        for child_oid, parent_oids in parents.items():
            for parent_oid in parent_oids:
                self._merge_relations(self.relations[parent_oid], self.relations[child_oid])

    def _merge_relations(self, parent: Relation, child: Relation) -> None:
        if parent is child:
            return
        # An INSERT may rely on the positions and the defaults of the columns, which can differ.
        is_supported = child.kind == "r" and [*child.columns] == [*parent.columns]
        is_supported = is_supported and all(
            column.default in (None, parent.columns[name].default)
            for name, column in child.columns.items()
        )
        parent.kind = parent.kind if is_supported else "?"
        parent.expressions += [each for each in child.expressions if each not in parent.expressions]
        parent.checks += [each for each in child.checks if each not in parent.checks]
        parent.triggers += [each for each in child.triggers if each not in parent.triggers]
        parent.unique_keys += [
            replace(key, is_total=False)
            for key in child.unique_keys
            if key not in parent.unique_keys
        ]
        parent.member_oids |= child.member_oids
        self.relations.update(dict.fromkeys(child.member_oids, parent))


def _convert_list(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


def _find_assigned_columns(relation: Relation, trigger_routine: RoutineInfo | None) -> set[str]:
    """Return the columns of NEW that the routine names, or all if it may replace NEW as a whole."""
    source = ((trigger_routine and trigger_routine.definition) or "new").lower()
    if re.search(r"\b(new|return)\b", _PLAIN_USE_OF_NEW.sub("", source)):
        return set(relation.columns)
    words = set(re.findall(r"\bnew\s*\.\s*(\w+)", source))
    return {column for column in relation.columns if column.lower() in words}
