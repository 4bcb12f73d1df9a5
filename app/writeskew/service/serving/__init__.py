"""The production HTTP server: settings, gunicorn configuration and middleware."""
