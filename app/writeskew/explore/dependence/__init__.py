"""Which steps commute: what a statement can touch, what a step did touch, and their conflicts.

    parse tree ─┬─ StatementProfile ── Workload: what the statements so far can observe
    Catalog ────┘          │
    notices ───────── Activity ── AccessSet ── are_dependent

Everything here is an allowlist: a step that is not understood is opaque, and is dependent on every
other step. docs/search-algorithm.md has the dependence table.
"""
