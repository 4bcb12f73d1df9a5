"""Preloaded into a scanned Python server: lists its pending timers, and fires them early.

It runs in the application's interpreter, so it needs only Python 3.8 and the standard library.
../probe_listener.py describes the protocol.
"""

from __future__ import annotations

import _thread
import itertools
import json
import os
import re
import signal
import sys
import threading
from _socket import AF_UNIX, socket  # gevent replaces the module `socket`.
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from queue import SimpleQueue
from traceback import walk_stack
from types import FrameType, ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from writeskew.explore.scan.probes import writeskew_clock as clock
    from writeskew.explore.scan.probes import writeskew_exceptions as exceptions
    from writeskew.explore.scan.probes import writeskew_jobs as jobs
    from writeskew.explore.scan.probes import writeskew_waits as waits
else:  # The application's interpreter has only this directory on its path.
    import writeskew_clock as clock
    import writeskew_exceptions as exceptions
    import writeskew_jobs as jobs
    import writeskew_waits as waits

_MIN_DELAY_SECONDS = 0.02
_MAX_HOUSEKEEPING_DELAY_SECONDS = 60
_POLL_SECONDS = 0.005
_FIRING_TIMEOUT_SECONDS = 0.5
_SITE_FRAME_COUNT = 2
_MAX_ROOT_COUNT = 20
_EVENT_LOOP_FUNCTIONS = {
    ("asyncio.base_events", "_run_once"),
    ("asyncio.runners", "run"),
    ("socketserver", "serve_forever"),
}
_UNSUPPORTED_SCHEDULERS = ("gevent.hub", "eventlet.hubs", "trio", "twisted.internet.reactor")
_DATABASE_CLIENT = re.compile(r"-packages/(psycopg\w*|asyncpg|pg8000|aiopg|sqlalchemy)/")
_HOUSEKEEPING = re.compile(r"(?i)keep_?alive|heartbeat|(?<![a-z])ping|idle|clean|close|cancel")
_GET_FROM_SIMPLE_QUEUE = SimpleQueue.get  # The original, which `install_waits` wraps.
_WAITING_MODULES = ("threading", "queue", waits.__name__)
_WAITS_FOR_OTHER_WORK = ("select", "poll", "join")


class _Timer(NamedTuple):
    site: str
    is_library_timer: bool
    kind: str
    delay_seconds: float
    offset_seconds: float
    """That of the clock when the timer was set."""
    due_time: float
    fire: Callable[[], object]
    """Returns once the timer's thread has taken it up, as the scan's wait starts from then."""
    is_cancelled: Callable[[], bool]

    @property
    def remaining_seconds(self) -> float:
        return self.due_time - clock.get_real_time()


_pending_timers: dict[int, _Timer] = {}
_ids = itertools.count(1)
_startup_jobs: dict[str, dict[int, object]] = {}
"""For a timer's site, its callbacks, or the frames that wait, by identity."""
_has_started = threading.Event()


def _iter_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Yield those up to the start of the thread or the task."""
    while (
        frame
        and (frame.f_globals.get("__name__"), frame.f_code.co_name) not in _EVENT_LOOP_FUNCTIONS
    ):
        yield frame
        frame = frame.f_back


def _iter_locations(innermost: FrameType) -> Iterator[str]:
    """Yield those outside the standard library."""
    for frame in _iter_frames(innermost):
        file = frame.f_code.co_filename
        if frame.f_code is threading.Timer.run.__code__:
            code = getattr(frame.f_locals["self"].function, "__code__", None)
            yield f"{code.co_filename}:{code.co_firstlineno}" if code else "threading.Timer"
        elif not file.startswith(jobs.PROBE_DIRECTORY) and (
            jobs.LIBRARY.search(file) or not file.startswith(jobs.STANDARD_LIBRARY)
        ):
            yield f"{file}:{frame.f_lineno}"


def _describe_timer(
    delay_seconds: float, function: object, *arguments: object
) -> tuple[str, bool, str, float, float, float] | None:
    """Return the first fields of the caller's `_Timer`. `function` is its callback, or waits."""
    is_tracked = _MIN_DELAY_SECONDS <= delay_seconds < threading.TIMEOUT_MAX
    if not (locations := [*_iter_locations(sys._getframe())] if is_tracked else []):
        return None
    is_housekeeping = _DATABASE_CLIENT.search(locations[0]) or (
        delay_seconds <= _MAX_HOUSEKEEPING_DELAY_SECONDS and _is_timeout(function, locations[0])
    )
    own = [each for each in locations if not jobs.LIBRARY.search(each)]
    site = " from ".join(own[:_SITE_FRAME_COUNT]) or locations[0]
    due_time = clock.get_real_time() + delay_seconds
    kind = "housekeeping" if is_housekeeping else "work"
    if not (is_housekeeping or _has_started.is_set()):
        _add_startup_job(site, function, arguments)
    return site, not own, kind, delay_seconds, clock.offset_seconds, due_time


def _add_startup_job(site: str, function: Any, arguments: Sequence[object]) -> None:
    frames = [*_iter_frames(sys._getframe())]
    values: list[Any] = [partial(function, *arguments)]
    if timer := next((f for f in frames if f.f_code is threading.Timer.run.__code__), None):
        thread = timer.f_locals["self"]
        values = [partial(thread.function, *thread.args, **thread.kwargs)]
    elif jobs.is_wait(function):
        values = [*filter(jobs.is_searched, frames)]
    if len(roots := _startup_jobs.setdefault(site, {})) < _MAX_ROOT_COUNT:
        roots.update((id(each), each) for each in values)


def _is_timeout(function: object, location: str) -> bool:
    """Return whether the timer limits a wait for other work, or a library's idle time."""
    name = getattr(function, "__name__", "")
    modules = {frame.f_globals.get("__name__") for frame, _ in walk_stack(sys._getframe())}
    if name in _WAITS_FOR_OTHER_WORK or "concurrent.futures._base" in modules:
        return True
    is_idle_worker = "queue" in modules or function is _GET_FROM_SIMPLE_QUEUE
    return bool(jobs.LIBRARY.search(location) and (is_idle_worker or _HOUSEKEEPING.search(name)))


def _create_wait_timer(timeout_seconds: float, function: object) -> Generator[float] | None:
    """Return the timeouts of short waits, which end when the timer is due or is fired."""
    if not (fields := _describe_timer(timeout_seconds, function)):
        return None

    def iter_timeouts() -> Generator[float]:
        timer_id, has_ended = next(_ids), threading.Event()
        fire_early = partial(has_ended.wait, _FIRING_TIMEOUT_SECONDS)
        timer = _pending_timers[timer_id] = _Timer(*fields, fire_early, lambda: False)
        try:
            while timer_id in _pending_timers and (seconds := timer.remaining_seconds) > 0:
                yield min(seconds, _POLL_SECONDS)
        finally:
            _pending_timers.pop(timer_id, None)
            has_ended.set()

    return iter_timeouts()


def _wrap_event_loop(loop_type: Any, name: str) -> None:
    """Track the timers of the event loop's method `name`, which is `call_at` or `call_later`."""
    schedule = getattr(loop_type, name)
    get_loop_time = (lambda _: clock.get_real_time()) if name == "call_at" else loop_type.time

    def get_shifted_time(loop: Any) -> Any:
        """Leave the real clock to asyncio's scheduler, or a shift would fire all of its timers."""
        is_scheduler = sys._getframe(1).f_code.co_name == "_run_once"
        return get_loop_time(loop) + (0 if is_scheduler else clock.offset_seconds)

    def schedule_tracked(loop: Any, when: float, callback: Any, *values: Any, **named: Any) -> Any:
        delay_seconds = when
        if name == "call_at":
            when -= clock.offset_seconds
            delay_seconds = when - clock.get_real_time()
        if not (fields := _describe_timer(delay_seconds, callback, *values)):
            return schedule(loop, when, callback, *values, **named)
        timer_id = next(_ids)

        def run_callback() -> None:
            _pending_timers.pop(timer_id, None)
            callback(*values)

        def reschedule_callback(has_run: threading.Event) -> None:
            if not handle.cancelled():
                handle.cancel()
                loop.call_soon(run_callback, **named)
            loop.call_soon(has_run.set)

        def fire_early() -> None:
            loop.call_soon_threadsafe(reschedule_callback, has_run := threading.Event())
            has_run.wait(_FIRING_TIMEOUT_SECONDS)

        handle = schedule(loop, when, run_callback, **named)
        _pending_timers[timer_id] = _Timer(
            *fields,
            fire_early,
            lambda: handle.cancelled() or loop.is_closed(),
        )
        return handle

    setattr(loop_type, name, schedule_tracked)
    loop_type.time = get_shifted_time


def _wrap_alarms() -> None:
    """Track the one timer that `signal.alarm` and `signal.setitimer` share."""
    set_alarm, set_timer, timer_id = signal.alarm, signal.setitimer, next(_ids)

    def track_alarm(delay_seconds: float) -> None:
        def fire_early() -> None:
            interval_seconds = signal.getitimer(signal.ITIMER_REAL)[1]
            set_timer(signal.ITIMER_REAL, interval_seconds, interval_seconds)
            if interval_seconds:
                _pending_timers[timer_id] = timer
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGALRM)

        _pending_timers.pop(timer_id, None)
        handler = signal.getsignal(signal.SIGALRM)
        if callable(handler) and (fields := _describe_timer(delay_seconds, handler)):
            timer = _pending_timers[timer_id] = _Timer(
                *fields, fire_early, lambda: not signal.getitimer(signal.ITIMER_REAL)[0]
            )

    def set_tracked_alarm(seconds: int) -> int:
        previous_seconds = set_alarm(seconds)
        track_alarm(seconds)
        return previous_seconds

    def set_tracked_timer(which: int, seconds: float, interval: float = 0) -> tuple[float, float]:
        previous = set_timer(which, seconds, interval)
        if which == signal.ITIMER_REAL:
            track_alarm(seconds)
        return previous

    vars(signal).update(alarm=set_tracked_alarm, setitimer=set_tracked_timer)


class _EventLoopFinder:
    """Wraps an event loop once it is imported. To import asyncio here would upset gevent."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, _: object = None) -> ModuleSpec | None:
        methods = {"asyncio": ("BaseEventLoop", "call_at"), "uvloop": ("Loop", "call_later")}
        if not (name in methods and (spec := PathFinder.find_spec(name, path)) and spec.loader):
            return None
        execute_module, (type_name, method_name) = spec.loader.exec_module, methods[name]

        def execute_and_wrap(module: ModuleType) -> None:
            execute_module(module)
            _wrap_event_loop(getattr(module, type_name), method_name)

        spec.loader.exec_module = execute_and_wrap  # type: ignore[method-assign]
        return spec


def _list_timers() -> Iterator[tuple[object, ...]]:
    for timer_id, timer in _pending_timers.copy().items():
        if timer.is_cancelled():
            _pending_timers.pop(timer_id, None)
        else:
            yield timer_id, *timer[:5], timer.remaining_seconds


def _list_variables() -> Iterator[tuple[object, ...]]:
    for site, roots in _startup_jobs.copy().items():
        for key, value in roots.copy().items():
            if jobs.has_returned(value):  # Its variables may hold a connection.
                del roots[key]
        with suppress(Exception):  # Other threads change the objects meanwhile.
            yield from [(site, *each) for each in jobs.iter_variables([*roots.values()])]


def _list_blocked_threads() -> Iterator[str]:
    """Yield those in the project's code that wait for neither a timer, a job nor the database."""
    for frame in sys._current_frames().values():
        is_known_wait = frame.f_globals.get("__name__") in _WAITING_MODULES
        locations = [] if is_known_wait else [*_iter_locations(frame)]
        own = [each for each in locations if not jobs.LIBRARY.search(each)]
        if own and not any(map(_DATABASE_CLIENT.search, locations)):
            yield f"A thread at {own[0]}"


def _serve_requests() -> None:
    """Disconnect if the process has timers that are not tracked, so that it counts as unprobed."""
    connection = socket(AF_UNIX)
    with suppress(OSError):
        connection.connect(os.environ["WRITESKEW_PROBE"])
        connection.sendall(b"%d\n" % os.getpid())
        while (line := connection.recv(64)) and not sys.modules.keys() & _UNSUPPORTED_SCHEDULERS:
            fired_id, clock.offset_seconds, listing = json.loads(line)
            if listing == "running":
                _has_started.set()
            if (timer := _pending_timers.pop(fired_id, None)) and not timer.is_cancelled():
                timer.fire()
            # A thread may be waiting for another service, so the process is never idle.
            response = {"timers": [*_list_timers()], "idle_seconds": 0}
            if listing:
                response["variables"] = [*_list_variables()]
                response["blocked_work"] = [*_list_blocked_threads()]
            connection.sendall(json.dumps(response).encode() + b"\n")
    connection.close()


def _install_probe() -> None:
    waits.install_waits(_create_wait_timer)
    clock.install_clock()
    _wrap_alarms()
    exceptions.install_hooks(f"{os.environ['WRITESKEW_PROBE']}.exceptions")
    sys.meta_path.insert(0, _EventLoopFinder)
    start_serving = partial(_thread.start_new_thread, _serve_requests, ())
    os.register_at_fork(after_in_child=_pending_timers.clear)
    os.register_at_fork(after_in_child=_startup_jobs.clear)
    os.register_at_fork(after_in_child=start_serving)
    start_serving()


def _import_shadowed_module() -> None:
    """Import the application's own `sitecustomize`, if it has one."""
    sys.path[:] = [each for each in sys.path if each != jobs.PROBE_DIRECTORY]
    if PathFinder.find_spec(__name__):
        del sys.modules[__name__]
        import_module(__name__)


if "WRITESKEW_PROBE" in os.environ:
    _install_probe()
_import_shadowed_module()
