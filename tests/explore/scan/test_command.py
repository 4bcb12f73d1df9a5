"""`writeskew scan` on counter_server.py."""

import re
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest
from markdown_it import MarkdownIt

from writeskew.explore.scan.process_group import is_alive

ROOT = Path(__file__).parents[3]
SERVER_COMMAND = "python counter_server.py"


def write_scan_file(scan, *paths, command=SERVER_COMMAND, options="", app_keys="", tables=""):
    """Write an operation for each of `paths`, which is a GET for `read` and otherwise a POST."""
    shutil.copy(Path(__file__).with_name("counter_server.py"), scan.directory)
    (scan.directory / "schema.sql").write_text(
        "CREATE TABLE counter (value int);\nCOPY counter FROM stdin;\n0\n\\.\n"
    )
    operations = "".join(
        f'[[operation]]\nname = "{path}"\npath = "/{path}"\n'
        f'method = "{"GET" if path == "read" else "POST"}"\n'
        for path in paths
    )
    app = f"[app]\nsetup = 'schema.sql'\ncommand = '{command}'\n{app_keys}\n"
    (scan.directory / "scan.toml").write_text(
        f"settle_seconds = 0.05\n{options}\n{app}{operations}{tables}"
    )


def get_verdicts(results):
    return {names: result["verdict"] for names, result in results.items()}


def wait_until(predicate, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s"
        time.sleep(0.05)


def test_every_pair_is_explored_in_parallel_without_proxy_or_redirect(scan):
    write_scan_file(scan, "racy", "atomic", "read")
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        scan.environment["http_proxy"] = f"http://127.0.0.1:{other_server.getsockname()[1]}"
        results = scan.run_json("--jobs=2", exit_code=1)
        other_server.setblocking(False)
        with pytest.raises(BlockingIOError):
            other_server.accept()
    assert list(get_verdicts(results).items()) == [
        ("racy racy", "unsafe"),
        ("racy atomic", "unsafe"),
        ("racy read", "safe"),
        ("atomic atomic", "safe"),
        ("atomic read", "safe"),
        ("read read", "safe"),
    ]
    process_ids = [int(pid) for pid in (scan.directory / "pids").read_text().split()]
    assert len(process_ids) == 2
    assert not any(map(psutil.pid_exists, process_ids))


def test_every_report_format_has_matrix_and_escapes_names(scan):
    name = "<b>|x"
    write_scan_file(scan, "racy", tables=f'[[operation]]\nname = "{name}"\npath = "/read"\n')
    text = scan.run(f"--junit={scan.directory}/a.xml", f"--html={scan.directory}/a.html").stdout
    assert [line.split() for line in text.splitlines()[:3]] == [
        ["1", "2"],
        ["1", "racy", "UNSAFE"],
        ["2", name, "safe", "safe"],
    ]
    assert "UPDATE counter SET value" in text

    suite = ElementTree.parse(scan.directory / "a.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("3", "1", "0")

    html = (scan.directory / "a.html").read_text()
    assert "<b>" not in html
    anchors = re.findall(r'href="#([\w-]+)"', html.split("</nav>")[0])
    assert len(anchors) == 3
    assert all(f'id="{anchor}"' in html for anchor in anchors)

    rendered = MarkdownIt("js-default").render(scan.run("--format=markdown").stdout)
    cells = re.findall(r"<td>(.*?)</td>", rendered.split("</table>")[0])
    assert cells == ["1 racy", "<strong>UNSAFE</strong>", "", "2 &lt;b&gt;|x", "safe", "safe"]
    assert "UPDATE counter SET value" in rendered


def test_rules_and_options_apply_and_flags_override_them(scan):
    options = 'finally = "SELECT value > 0 FROM counter"\nisolation = "serializable"\n'
    write_scan_file(scan, "racy", options=options + 'reset = "echo >> resets"')
    (result,) = scan.run_json("--isolation=repeatable_read", "--max-orders=1", exit_code=2).values()
    assert (result["isolation"], result["stop_reason"]) == ("repeatable_read", "execution_limit")
    assert result["has_rules"]
    assert (scan.directory / "resets").exists()


def test_status_5xx_fails_with_escaped_log(scan):
    write_scan_file(scan, "error")
    assert get_verdicts(scan.run_json(exit_code=1)) == {"error error": "fails"}
    assert "handler log \\x1b[2J" in scan.stderr


def test_exited_server_fails_with_log_and_is_restarted(scan):
    write_scan_file(scan, "exit", "atomic")
    verdicts = get_verdicts(scan.run_json(exit_code=1))
    assert verdicts == {"exit exit": "fails", "exit atomic": "fails", "atomic atomic": "safe"}
    assert "fatal log" in scan.stderr


def test_restart_gives_each_execution_a_new_server(scan):
    write_scan_file(scan, "atomic", options="max_orders = 2", app_keys="restart = true")
    (result,) = scan.run_json(exit_code=2).values()
    assert len((scan.directory / "pids").read_text().split()) > result["orders"]


def test_request_that_never_writes_is_inconclusive(scan):
    write_scan_file(scan, "unauthorized")
    (result,) = scan.run_json(exit_code=2).values()
    assert result["stop_reason"] == "no_committed_write"
    assert "401" in result["stop_message"]


def test_commands_need_no_server_and_get_only_the_sandbox_variables(scan):
    scan.environment |= {"PGDATABASE": "production", "WRITESKEW_DSN": "dbname=production"}
    (scan.directory / "scan.toml").write_text(
        """
        [app]
        setup_command = "env > environment; psql -c 'CREATE TABLE counter AS SELECT 0 AS value'"
        [[operation]]
        name = "job"
        command = "psql -c 'UPDATE counter SET value = value + 1' && exit 3"
        """
    )
    assert get_verdicts(scan.run_json(exit_code=1)) == {"job job": "fails"}
    assert "production" not in (scan.directory / "environment").read_text()


@pytest.mark.parametrize(
    ("command", "app_keys", "expected"),
    [
        ("echo cannot start; exit 7", "", ["app.command exited with 7", "cannot start"]),
        (SERVER_COMMAND, "setup_command = 'echo bad migration; exit 1'", ["bad migration"]),
        (f"PORT=0 {SERVER_COMMAND}", "ready_seconds = 1", ["$PORT"]),
    ],
)
def test_startup_failure_shows_cause(scan, command, app_keys, expected):
    write_scan_file(scan, "racy", command=command, app_keys=app_keys)
    process = scan.run(f"--junit={scan.directory}/a.xml")
    assert (process.returncode, process.stdout) == (2, "")
    assert all(text in process.stderr for text in expected), process.stderr
    assert ElementTree.parse(scan.directory / "a.xml").find("testsuite").get("errors") == "1"


def test_input_error_exits_with_2(scan):
    write_scan_file(scan, "racy", options="max_order = 1")
    process = scan.run()
    assert process.returncode == 2
    assert "scan.toml: max_order: " in process.stderr


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_remains_after_signal(scan, signal_number):
    command = f"{SERVER_COMMAND} --children"
    write_scan_file(scan, "hang", command=command, options="step_seconds = 50")
    with scan.start() as process:
        wait_until((scan.directory / "hanging").exists)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal_number)
        exit_code = process.wait(timeout=30)
        assert exit_code == (-9 if signal_number == signal.SIGKILL else 128 + signal_number)
        wait_until(lambda: not any(map(is_alive, descendants)), timeout_seconds=30)
    assert len(descendants) >= 5


def test_application_ends_with_killed_worker(scan):
    write_scan_file(scan, "hang", options="step_seconds = 50")
    with scan.start() as process:
        wait_until((scan.directory / "hanging").exists)
        children = psutil.Process(process.pid).children()
        (worker,) = (child for child in children if "scan.worker" in child.cmdline()[-1])
        descendants = worker.children(recursive=True)
        worker.kill()
        assert process.wait(timeout=30) == 2
        wait_until(lambda: not any(map(is_alive, descendants)), timeout_seconds=30)


def test_documented_workflow_passes_actionlint():
    (workflow,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/scan.md").read_text(), re.DOTALL)
    actionlint = subprocess.check_output([ROOT / "scripts/install-actionlint"], text=True).strip()
    process = subprocess.run([actionlint, "-"], input=workflow, capture_output=True, text=True)
    assert (process.returncode, process.stdout) == (0, "")
