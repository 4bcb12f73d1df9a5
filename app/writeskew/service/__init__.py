"""The HTTP service: its operations, its page and its server."""
