"""The explorer: users' own statements, in every order that matters, on a real server."""
