"""A model of PostgreSQL's concurrency control, independent of guards, time and HTTP."""
