"""Small edits of a race file, of which only those that a search proves safe are offered.

source_editor       the sections of a file as statements that keep their comments and layout
routine_editor      the same for the body of a function, a procedure or a trigger
transaction_edits   edits of a session's transactions
lock_edits          edits that add row locks and advisory locks
query_edits         edits of one query: ORDER BY, ON CONFLICT, and a weaker lock
unique_keys         the keys that queries treat as unique; `tables` has those of the catalog
repair_steps        each edit with its title and its assumption
candidates          which edits to try on a counterexample, and in what order
serial_behavior     the baseline: what a file does when its sessions do not overlap, in `digests`
validation          whether a candidate is safe and still does that work
suggest             the search through the candidates, within one `budget`
"""
