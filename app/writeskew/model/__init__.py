"""The model: two races, simulated in milliseconds from PostgreSQL's rules and with no database."""
