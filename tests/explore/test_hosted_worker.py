"""The replies of the hosted explorer's worker, called in this process."""

import time

import pytest

from writeskew.explore.hosted import worker
from writeskew.explore.hosted.messages import Job, ReplyStatus, ResourceLimits
from writeskew.explore.race_file.examples import list_examples
from writeskew.postgres import OperationalError
from writeskew.postgres.cluster import open_cluster


@pytest.mark.parametrize(
    ("error", "is_limit"), [(OperationalError("too many clients"), False), (MemoryError(), True)]
)
def test_internal_error_in_the_search_for_fixes_is_logged_and_is_no_limit(
    monkeypatch, error, is_limit
):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(worker, "suggest_fixes", raise_error)
    job = Job(list_examples()["wallet.broken"].read_text(), suggest=True)
    with open_cluster() as dsn:
        deadline = time.monotonic() + 120
        provisional, final = worker.iter_replies(job, ResourceLimits(), deadline, lambda: dsn)
    assert (provisional.is_provisional, final.is_provisional) == (True, False)
    assert (final.status, final.content["verdict"]) == (ReplyStatus.COMPLETED, "unsafe")
    assert (final.content["fixes_note"] == provisional.content["fixes_note"]) is is_limit
    assert ("too many clients" in final.log_message) is not is_limit
