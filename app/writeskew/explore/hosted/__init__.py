"""Explore an untrusted race file, within resource limits that its SQL cannot lift.

    service ── supervisor ──┬── worker: parses the race, and explores it as an unprivileged role
    (client)                └── watchdog ── a temporary PostgreSQL cluster

The supervisor never parses the race, so nothing in it can stop the supervisor from enforcing the
limits. The supervisor and the watchdog each clean up when their standard input closes, which
happens however their parent exits. The service imports only `client` and `messages`.
"""
