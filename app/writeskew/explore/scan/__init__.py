"""Explore every pair of an application's operations, each with itself too.

`pairs` scans Python callables. For an application in any language, `scan_file` parses the TOML
file, and each process of `worker_pool` runs its own `application` on its own sandbox.
"""
