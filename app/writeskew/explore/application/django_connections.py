"""Treats Django's per-thread connections as its request handlers do, if Django is configured."""

import sys
from collections.abc import Awaitable

lazy from asgiref.sync import ThreadSensitiveContext, sync_to_async
lazy from django import db


def close_broken_connections() -> None:
    if _is_django_configured():
        db.close_old_connections()


async def await_as_request[Value](awaitable: Awaitable[Value]) -> Value:
    """Give `awaitable` its own thread for the async ORM, whose calls would otherwise share one."""
    if not _is_django_configured():
        return await awaitable
    async with ThreadSensitiveContext():
        try:
            return await awaitable
        finally:
            await sync_to_async(db.connections.close_all)()


def _is_django_configured() -> bool:
    return "django.db" in sys.modules and sys.modules["django.conf"].settings.configured
