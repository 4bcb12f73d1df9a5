"""What a statement means for its transaction."""

from enum import Enum, auto

from writeskew.sql.parse_tree import EMPTY_STATEMENT, Node, parse_statement


class StatementKind(Enum):
    BEGIN = auto()
    COMMIT = auto()
    ROLLBACK = auto()
    ROLLBACK_TO_SAVEPOINT = auto()
    SAVEPOINT = auto()
    """SAVEPOINT and RELEASE."""
    SETTING = auto()
    """SET and RESET."""
    SESSION_LOCAL = auto()
    """Any other statement that no other session can notice."""
    DISCARD_ALL = auto()
    QUERY = auto()
    """It reads or writes rows, and its parse tree shows which."""
    UTILITY = auto()
    """It changes at most rows, in ways that its parse tree does not show."""
    DEFINITION = auto()
    """It may change more than rows."""


_TRANSACTION_KINDS = {
    "TRANS_STMT_BEGIN": StatementKind.BEGIN,
    "TRANS_STMT_START": StatementKind.BEGIN,
    "TRANS_STMT_COMMIT": StatementKind.COMMIT,
    "TRANS_STMT_ROLLBACK": StatementKind.ROLLBACK,
    "TRANS_STMT_ROLLBACK_TO": StatementKind.ROLLBACK_TO_SAVEPOINT,
    "TRANS_STMT_SAVEPOINT": StatementKind.SAVEPOINT,
    "TRANS_STMT_RELEASE": StatementKind.SAVEPOINT,
}
_NODE_TYPES = {
    StatementKind.SETTING: ["VariableSetStmt"],
    StatementKind.SESSION_LOCAL: [
        *("", "VariableShowStmt", "DeallocateStmt", "ClosePortalStmt", "UnlistenStmt"),
        "DiscardStmt",
    ],
    StatementKind.QUERY: [
        *("SelectStmt", "InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt", "CallStmt"),
        *("DoStmt", "NotifyStmt", "ListenStmt"),
    ],
    StatementKind.UTILITY: [
        *("LockStmt", "CopyStmt", "ExplainStmt", "PrepareStmt", "ExecuteStmt", "FetchStmt"),
        *("DeclareCursorStmt", "ConstraintsSetStmt"),
    ],
}
_KINDS = {node_type: kind for kind, node_types in _NODE_TYPES.items() for node_type in node_types}
_WITHOUT_SNAPSHOT = {
    *("", "TransactionStmt", "LockStmt", "VariableSetStmt", "VariableShowStmt", "FetchStmt"),
    *("ConstraintsSetStmt", "ListenStmt", "NotifyStmt", "UnlistenStmt", "CheckPointStmt"),
}
"""As in the server's PlannedStmtRequiresSnapshot."""
_UNWRAPPED_NODE_TYPES = {
    *("TransactionStmt", "VariableSetStmt", "LockStmt", "DeclareCursorStmt", "VacuumStmt"),
    *("ClusterStmt", "ReindexStmt", "ConstraintsSetStmt"),
    *_NODE_TYPES[StatementKind.SESSION_LOCAL],
}


def classify_statement(sql: str) -> StatementKind:
    """Return the kind of `sql`. Text that does not parse, as a newer server's may, is UTILITY."""
    root = parse_statement(sql)
    if root is None:
        return StatementKind.UTILITY
    if root.type == "TransactionStmt":
        return _TRANSACTION_KINDS.get(root.fields["kind"], StatementKind.DEFINITION)
    if root.fields.get("target") == "DISCARD_ALL":
        return StatementKind.DISCARD_ALL
    if "intoClause" in root.fields:
        return StatementKind.DEFINITION
    return _KINDS.get(root.type, StatementKind.DEFINITION)


def can_wrap_in_transaction(sql: str) -> bool:
    """Return whether `sql` means the same between BEGIN and COMMIT as on its own."""
    root = parse_statement(sql)
    return not root or not (root.type in _UNWRAPPED_NODE_TYPES or _is_concurrent(root))


def requires_snapshot(sql: str) -> bool:
    """Return whether `sql` is known to fix the snapshot of a REPEATABLE READ transaction."""
    return (parse_statement(sql) or EMPTY_STATEMENT).type not in _WITHOUT_SNAPSHOT


def has_chain_clause(sql: str) -> bool:
    """Return whether `sql` ends with AND CHAIN, and so begins the next transaction."""
    return bool((parse_statement(sql) or EMPTY_STATEMENT).fields.get("chain"))


def get_isolation_level(begin_sql: str) -> str | None:
    """Return the level that a BEGIN names, as PostgreSQL spells it."""
    root = parse_statement(begin_sql)
    options = [option["DefElem"] for option in root.fields.get("options", ())] if root else []
    levels = (each["arg"] for each in options if each["defname"] == "transaction_isolation")
    return next((level["A_Const"]["sval"]["sval"] for level in levels), None)


def is_session_setting(sql: str) -> bool:
    """Return whether `sql` sets something that outlasts its transaction."""
    fields = (parse_statement(sql) or EMPTY_STATEMENT).fields
    is_local = fields.get("is_local") or fields.get("name") == "TRANSACTION"
    return fields.get("kind") in ("VAR_SET_VALUE", "VAR_SET_MULTI") and not is_local


def _is_concurrent(root: Node) -> bool:
    if root.type == "AlterTableStmt":
        commands = (command["AlterTableCmd"].get("def", {}) for command in root.fields["cmds"])
        return any(each.get("PartitionCmd", {}).get("concurrent") for each in commands)
    return root.type != "RefreshMatViewStmt" and bool(root.fields.get("concurrent"))
