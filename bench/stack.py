"""Real gunicorn replicas and a real nginx on loopback, for tests and benchmarks."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

from writeskew.service.serving.settings import read_settings

ROOT = Path(__file__).parents[1]
VENV_BIN = Path(sys.executable).parent
LOOPBACK = "127.0.0.1"
PATH_PREFIX = "/writeskew"

NGINX_CONF = ROOT / "deploy/nginx.conf"
COMPOSE_REPLICA_ADDRESSES = ("172.28.0.11:8000", "172.28.0.12:8000")
COMPOSE_EXPLORER_ADDRESS = "172.28.1.11:8000"


def wait_until(
    predicate: Callable[[], object], description: str, timeout_seconds: float = 60
) -> None:
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        if time.monotonic() > deadline:
            raise TimeoutError(f"Timed out after {timeout_seconds} s waiting for {description}")
        time.sleep(0.01)


def find_free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


class Server:
    """A process that listens on a free port, and can be restarted on the same port."""

    def __init__(self) -> None:
        self.port = find_free_port()
        self.address = f"{LOOPBACK}:{self.port}"
        self.url = f"http://{self.address}"
        self.directory = Path(tempfile.mkdtemp(prefix="writeskew-stack-"))
        self.command: list[str | Path] = []
        self.environ = {
            name: value for name, value in os.environ.items() if not name.startswith("WRITESKEW_")
        }

    def __enter__(self) -> Self:
        with ExitStack() as on_failure:
            on_failure.push(self)
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        shutil.rmtree(self.directory)

    def start(self) -> None:
        with (
            (self.directory / "stdout").open("ab") as stdout,
            (self.directory / "stderr").open("ab") as stderr,
        ):
            self.process = subprocess.Popen(
                self.command, env=self.environ, stdout=stdout, stderr=stderr
            )
        wait_until(self._is_ready, self.url)

    def stop(self) -> int:
        """Send SIGTERM and return the exit code."""
        self.process.terminate()
        return self.process.wait(timeout=60)

    def read_log(self, stream: str = "stdout") -> list[dict[str, Any]]:
        *complete_lines, _ = (self.directory / stream).read_text().split("\n")
        return [json.loads(line) for line in complete_lines]

    def get_worker_pids(self) -> list[int]:
        pid = self.process.pid
        return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))

    def get_resident_memory_mb(self) -> float:
        """Return the total resident set size of the workers."""
        return self._read_memory_mb("VmRSS")

    def get_peak_memory_mb(self) -> float:
        """Return the workers' peak resident set size since the last `reset_peak_memory`."""
        return self._read_memory_mb("VmHWM")

    def reset_peak_memory(self) -> None:
        for pid in self.get_worker_pids():
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # 5 resets VmHWM; see proc(5).

    def _read_memory_mb(self, status_field: str) -> float:
        statuses = "".join(
            Path(f"/proc/{pid}/status").read_text() for pid in self.get_worker_pids()
        )
        return sum(map(int, re.findall(rf"{status_field}:\s+(\d+)", statuses))) / 1024

    def _is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(
                f"{self.command[0]} exited: {(self.directory / 'stderr').read_text()}"
            )
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0


class Replica(Server):
    """A `writeskew serve` process. Each keyword is a setting: threads=4 sets WRITESKEW_THREADS."""

    def __init__(self, workers: int = 2, **settings: object) -> None:
        super().__init__()
        self.directory.chmod(0o1777)  # Under root, PostgreSQL runs as nobody.
        self.command = [
            VENV_BIN / "writeskew",
            "serve",
            f"--port={self.port}",
            f"--workers={workers}",
        ]
        self.environ |= {f"WRITESKEW_{name.upper()}": str(settings[name]) for name in settings}
        self.environ["TMPDIR"] = str(self.directory)  # A killed replica leaves its files behind.
        resolved_settings = read_settings(self.environ)
        has_extra_workers = resolved_settings.explore and resolved_settings.threads == 1
        self.worker_count = workers + (
            resolved_settings.explore_at_once if has_extra_workers else 0
        )

    def _is_ready(self) -> bool:
        return super()._is_ready() and len(self.get_worker_pids()) == self.worker_count


class Gateway(Server):
    """An nginx process that runs deploy/nginx.conf with loopback addresses.

    Only the client 127.0.0.1 is exempt from the rate limit. `htpasswd_text` enables the file's
    commented-out authentication. If `explorer` is None, the first replica receives its requests.
    """

    def __init__(
        self, replicas: Sequence[Replica], htpasswd_text: str = "", explorer: Replica | None = None
    ) -> None:
        super().__init__()
        self.url += PATH_PREFIX
        self.directory.chmod(0o755)  # Under root, nginx workers run as nobody.
        replacements = {
            "/tmp/": f"{self.directory}/",
            "listen 8080": f"listen {self.address}",
            "192.0.2.1": LOOPBACK,
            COMPOSE_EXPLORER_ADDRESS: (explorer or replicas[0]).address,
            **{
                old: new.address
                for old, new in zip(COMPOSE_REPLICA_ADDRESSES, replicas, strict=True)
            },
        }
        if htpasswd_text:
            (self.directory / "htpasswd").write_text(htpasswd_text)
            replacements |= {"#   auth_basic": "auth_basic", "/etc/nginx/": f"{self.directory}/"}
        config_path = self.directory / "nginx.conf"
        config_path.write_text(_replace_all(NGINX_CONF.read_text(), replacements))
        # Debian installs it in /usr/sbin, which is not on a regular user's PATH.
        nginx = shutil.which("nginx") or "/usr/sbin/nginx"
        self.command = [nginx, "-e", "stderr", "-c", config_path, "-g", "daemon off;"]


def _replace_all(text: str, replacements: Mapping[str, str]) -> str:
    for old, new in replacements.items():
        if old not in text:
            raise ValueError(f"{NGINX_CONF} does not contain {old!r}")
        text = text.replace(old, new)
    return text


class Stack(NamedTuple):
    gateway: Gateway
    replicas: list[Replica]


@contextmanager
def start_stack(**settings: Any) -> Iterator[Stack]:
    """Start nginx in front of two replicas with `settings`, as deploy/compose.yaml does."""
    with ExitStack() as servers:
        replicas = [
            servers.enter_context(Replica(trusted_proxies=LOOPBACK, **settings))
            for _ in COMPOSE_REPLICA_ADDRESSES
        ]
        yield Stack(servers.enter_context(Gateway(replicas)), replicas)
