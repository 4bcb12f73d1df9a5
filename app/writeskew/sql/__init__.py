"""Analysis of SQL text: tokens, parse trees, statement kinds and rewriting. It does no I/O."""
