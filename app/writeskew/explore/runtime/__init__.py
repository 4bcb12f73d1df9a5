"""Runs sessions on a real server, one step at a time, as a transition system for the search.

Program ── StepProtocol ── Session ── Executor ── PostgresSystem ── search
(a script or a callable)      │
                          Transport (a connection, or the proxy)
"""
