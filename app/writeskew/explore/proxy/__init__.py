"""A proxy for PostgreSQL's wire protocol. It knows nothing of sessions or searches."""
