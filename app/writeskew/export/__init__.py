"""Export of a scenario as JSON, a psql script, an isolationtester spec or a race file."""
