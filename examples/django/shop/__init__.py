"""A small Django app, with each function in a racy version and a fixed one."""
