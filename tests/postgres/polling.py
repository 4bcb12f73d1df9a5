import time


def wait_until(predicate, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline, f"The condition was false for {timeout_seconds} s."
        time.sleep(0.005)
