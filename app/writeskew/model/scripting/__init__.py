"""A scenario's statements as a script that a person or a tool can send to a real server."""
