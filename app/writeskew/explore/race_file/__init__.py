"""Race files: SQL as psql reads it, divided into a set-up, sessions and rules."""
