"""The simulator's baseline: a simple SimPy model behind stock flask-smorest.

    gunicorn -b 127.0.0.1:8000 simpy_service:app

POST /empty does no work, which gives the framework's own limit.
"""

import simpy
from flask import Flask
from flask_smorest import Api, Blueprint
from marshmallow import Schema, fields, validate

PAGE_SIZE = 100
GUARDS = ["none", "quota_row", "advisory_lock", "conditional_insert", "serializable"]


def simulate_scenario(runs, limit, existing, gap_ms, think_ms, write_ms, guard, retries):
    """Return (metrics, outcomes, trace); a trace event is (t_ms, run, kind, value)."""
    env = simpy.Environment()
    lock = simpy.Resource(env, capacity=1)
    uses_lock = guard in ("quota_row", "advisory_lock")
    trace, outcomes, credits = [], [None] * runs, existing

    def run_agent(i):
        nonlocal credits
        read_ms, observed_credits, lock_wait_ms, attempts, result = (
            env.now,
            credits,
            0,
            0,
            "declined",
        )
        trace.append((env.now, i, "read", observed_credits))
        yield env.timeout(think_ms)
        while observed_credits < limit:
            attempts += 1
            trace.append((env.now, i, "begin", attempts))
            snapshot = count = credits
            if uses_lock:
                request_time_ms, request = env.now, lock.request()
                yield request
                lock_wait_ms = env.now - request_time_ms
                trace.append((env.now, i, "lock", lock_wait_ms))
                count = credits
            if guard != "none":
                trace.append((env.now, i, "count", count))
            should_insert = guard == "none" or count < limit
            trace.append((env.now, i, "insert" if should_insert else "reject", 0))
            yield env.timeout(write_ms)
            if guard == "serializable" and should_insert and credits != snapshot:
                trace.append((env.now, i, "abort", attempts))
                if attempts <= retries:
                    continue
                result = "serialization_error"
                break
            credits += should_insert
            trace.append((env.now, i, "commit", credits))
            if uses_lock:
                lock.release(request)
            result = "granted" if should_insert else "limit_reached"
            break
        outcomes[i] = {
            "run": i,
            "read_ms": read_ms,
            "saw": observed_credits,
            "done_ms": env.now,
            "lock_wait_ms": lock_wait_ms,
            "attempts": attempts,
            "result": result,
        }

    def start_agents():
        for i in range(runs):
            env.process(run_agent(i))
            if i + 1 < runs:
                yield env.timeout(gap_ms)

    env.process(start_agents())
    env.run()
    metrics = {
        "credits": credits,
        "over_by": max(0, credits - limit),
        "end_ms": env.now,
        "max_lock_wait_ms": max(o["lock_wait_ms"] for o in outcomes),
        "events": len(trace),
    }
    return metrics, outcomes, trace


def _make_integer_field(default, minimum, maximum):
    return fields.Int(load_default=default, validate=validate.Range(minimum, maximum))


class SimulateRequest(Schema):
    runs = _make_integer_field(2, 1, 100_000)
    limit = _make_integer_field(2, 0, 1_000_000)
    existing = _make_integer_field(1, 0, 1_000_000)
    gap_ms = _make_integer_field(600, 0, 1_000_000)
    think_ms = _make_integer_field(3000, 0, 1_000_000)
    write_ms = _make_integer_field(20, 1, 1_000_000)
    retries = _make_integer_field(3, 0, 10)
    page = _make_integer_field(1, 1, 1_000_000)
    guard = fields.Str(load_default="none", validate=validate.OneOf(GUARDS))


class Metrics(Schema):
    credits, over_by, end_ms, max_lock_wait_ms, events = (fields.Int() for _ in range(5))


class Outcome(Schema):
    run, read_ms, saw, done_ms, lock_wait_ms, attempts = (fields.Int() for _ in range(6))
    result = fields.Str()


class Event(Schema):
    t_ms, run, value = (fields.Int() for _ in range(3))
    kind = fields.Str()


class SimulateResponse(Schema):
    metrics = fields.Nested(Metrics)
    outcomes = fields.List(fields.Nested(Outcome))
    trace = fields.List(fields.Nested(Event))


app = Flask(__name__)
app.config.update(API_TITLE="baseline", API_VERSION="1", OPENAPI_VERSION="3.0.3")
blueprint = Blueprint("simulate", __name__)


@blueprint.post("/simulate")
@blueprint.arguments(SimulateRequest)
@blueprint.response(200, SimulateResponse)
def post_simulate(args):
    start = (args.pop("page") - 1) * PAGE_SIZE
    metrics, outcomes, trace = simulate_scenario(**args)
    page = [
        {"t_ms": t, "run": r, "kind": k, "value": v}
        for t, r, k, v in trace[start : start + PAGE_SIZE]
    ]
    return {"metrics": metrics, "outcomes": outcomes, "trace": page}


Api(app).register_blueprint(blueprint)


@app.post("/empty")
def post_empty():
    return {"ok": True}
