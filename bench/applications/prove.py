"""Usage: python -m bench.applications.prove TOOL WORKLOAD URL

Explore one workload with no bound, and print the verdict, executions and seconds as JSON. Both
tools run the same functions. This package also runs on frontrun's older Python, where writeskew is
not installed, so each tool is imported inside its function.
"""

import json
import sys
import time
from contextlib import closing
from functools import partial
from importlib import import_module

import django
import psycopg2
from django.conf import settings
from psycopg2.extensions import parse_dsn

from bench.applications import refund, sqlalchemy_checkout


def create_django_workload(url):
    options = parse_dsn(url)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
    settings.configure(DATABASES={"default": database | {"OPTIONS": options}})
    django.setup()
    return import_module("bench.applications.django_checkout").create_workload()


WORKLOAD_FACTORIES = {
    "row_lock_refund": partial(refund.create_workload, refund.ROW_LOCK),
    "advisory_lock_refund": partial(refund.create_workload, refund.ADVISORY_LOCK),
    "sqlalchemy_checkout": sqlalchemy_checkout.create_workload,
    "django_checkout": create_django_workload,
}


def run_frontrun(create_workload, url):
    from frontrun.contrib.django import django_dpor
    from frontrun.contrib.sqlalchemy import get_connection, sqlalchemy_dpor

    def run_query(sql):
        cursor.execute(sql)
        return cursor.description and cursor.fetchone()[0]

    def run_worker(worker, _state):
        return worker(get_connection()) if workload.engine else worker()

    workload = create_workload(url)
    explore = partial(sqlalchemy_dpor, engine=workload.engine) if workload.engine else django_dpor
    with closing(psycopg2.connect(url)) as connection:
        connection.autocommit = True
        cursor = connection.cursor()
        start_time = time.perf_counter()
        result = explore(
            setup=partial(run_query, workload.reset_sql),
            threads=[partial(run_worker, worker) for worker in workload.workers],
            invariant=lambda _state: run_query(workload.rule_sql),
            preemption_bound=None,
            # frontrun cannot read Django's generated keys. reset_sql makes them repeatable.
            warn_nondeterministic_sql=False,
        )
    verdict = {True: "safe", False: "unsafe", None: "inconclusive"}[result.property_holds]
    return time.perf_counter() - start_time, verdict, result.num_explored


def run_writeskew(create_workload, url):
    from writeskew import Sandbox

    def run_with_connection(worker):
        with workload.engine.connect() as connection:
            worker(connection)

    with Sandbox(url) as sandbox:
        workload = create_workload(sandbox.url)
        workers = workload.workers
        if workload.engine:
            # Equal workers stay equal, as they are in a test that repeats one callable.
            wrappers = {worker: partial(run_with_connection, worker) for worker in workers}
            workers = [wrappers[worker] for worker in workers]
        start_time = time.perf_counter()
        result = sandbox.explore(*workers, finally_=workload.rule_sql)
        return time.perf_counter() - start_time, result.verdict, result.orders


if __name__ == "__main__":
    tool, workload_name, url = sys.argv[1:]
    run_tool = {"frontrun": run_frontrun, "writeskew": run_writeskew}[tool]
    seconds, verdict, execution_count = run_tool(WORKLOAD_FACTORIES[workload_name], url)
    print(json.dumps({"seconds": seconds, "verdict": verdict, "execution_count": execution_count}))
