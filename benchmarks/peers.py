"""Speed and size, beside the peers. Each section yields (measure, case, value) for one round."""

import contextlib
import socket
import statistics
import time

from actors.messages.topology import QUIET
from actors.protocol.specs import KEPT_AWAKE
from benchmarks.stack import Case, Stack, pss_mib

_QUIET = "--without-gossip --without-mingle --without-heartbeat"
_CELERY_DEEP = {"settings": {"worker_prefetch_multiplier": 100}}
_TASKIQ_QUIET = "--log-level WARNING --no-parse"
OURS = Case("Perennial")
ADOPTED = Case("Adopted")
PIKA = Case("pika, quorum", {"type": "quorum"})
# Bare pika with our libraries imported, and with the AMQP heartbeat and the new subscriptions by which an actor finds
# that its node is silent or cut off. Handlers run on its main thread. It has a process in the place of the supervisor
# and one in the place of the template, which do nothing.
_LIBRARIES = ["multiprocess", "msgspec", "psutil", "tenacity"]
FLOOR = Case("pika, as a floor", {"type": "quorum", "imports": _LIBRARIES, "quiet": QUIET})
# The same with the code of an actor and a supervisor imported, though none of it runs.
_OUR_CODE = ["actors.tasks.consumer", "supervisor.supervisor"]
LOADED_FLOOR = Case("pika, loaded floor", FLOOR.options | {"imports": _LIBRARIES + _OUR_CODE})
DEFAULTS = [Case("Celery"), Case("Dramatiq"), Case("taskiq")]


def _rate_of_draining(broker, case, count):
    with Stack(broker, case) as stack:
        stack.fill(count)
        stack.start_worker()
        stack.wait(lambda: stack.done)
        first, began = stack.done, time.monotonic()
        while stack.done < count * 0.99 and time.monotonic() < began + 4:
            time.sleep(0.02)
        return (stack.done - first) / (time.monotonic() - began)


def drain(broker):
    """No-op tasks. "With headers" adds the W3C trace header that every message of an app with tracing carries."""
    ours = [OURS, Case("Perennial, with headers", {"headers": True})]
    tuned = [
        Case("Celery, tuned", _CELERY_DEEP, f"-P solo {_QUIET}"),
        Case("Dramatiq, tuned", {}, "-t 1", {"dramatiq_queue_prefetch": "1000"}),
        Case("taskiq, tuned", {"type": "classic", "prefetch": 1000}, _TASKIQ_QUIET),
    ]
    for case in (*ours, PIKA, Case("pika, classic", {"type": "classic"}), *DEFAULTS, *tuned):
        yield "no-op tasks a second", case, _rate_of_draining(broker, case, 50_000 if case.is_peer else 100_000)


def waiting(broker):
    waits = {"waits": True}
    for case in (
        Case("Perennial", waits),
        Case("Celery, tuned", waits | _CELERY_DEEP, f"-P threads -c 100 {_QUIET}"),
        Case("Dramatiq, tuned", waits, "-t 100", {"dramatiq_queue_prefetch": "1000"}),
        Case("taskiq", waits),
        Case("taskiq, tuned", waits | {"type": "classic", "prefetch": 1000}, f"{_TASKIQ_QUIET} --max-async-tasks 1000"),
    ):
        yield "10 ms waits a second", case, _rate_of_draining(broker, case, 50_000)


def sending(broker):
    """The median of five turns, since the time that the broker needs to write to its disk drifts."""
    peers = [
        Case("Celery", {"settings": {"broker_transport_options": {"confirm_publish": True}}}),
        Case("Dramatiq", {"confirm": True}),
        Case("taskiq"),
        Case("taskiq, tuned", {"type": "classic"}),
    ]
    cases = (OURS, PIKA, *peers)
    with contextlib.ExitStack() as scope:
        stacks = [scope.enter_context(Stack(broker, case)) for case in cases]
        turns = [[1000 / float(stack.send(1000, 0)) for stack in stacks] for _ in range(5)]
    for case, rates in zip(cases, zip(*turns, strict=True), strict=True):
        yield "confirmed sends a second", case, (rate := statistics.median(rates))
        if case.is_peer:
            yield "confirmed send_many a second", case, rate
    with Stack(broker, OURS, many=True) as stack:
        yield "confirmed send_many a second", OURS, 50_000 / float(stack.send(50_000, 0))


def _percentiles(name, case, seconds):
    cuts = statistics.quantiles(seconds, n=100, method="inclusive")
    yield f"{name}, p50 ms", case, cuts[49] * 1000
    yield f"{name}, p99 ms", case, cuts[98] * 1000


def _enqueue_to_start(broker, name, cases, messages):
    """The cases take turns of two seconds, since the time that the broker needs to write to its disk drifts."""
    with contextlib.ExitStack() as scope:
        stacks = [scope.enter_context(Stack(broker, case)) for case in cases]
        for stack in stacks:
            stack.send(0, 0)
            stack.start_worker()
            stack.wait(lambda stack=stack: stack.done)
            stack.settle()
        for sent in range(200, messages + 1, 200):
            for stack in stacks:
                stack.send(200, 100)
                stack.wait(lambda stack=stack, sent=sent: len(stack.notes("latency")) >= sent)
        for stack in stacks:
            yield from _percentiles(name, stack.case, [note[0] for note in stack.notes("latency")])


def latency(broker):
    cases = (OURS, PIKA, FLOOR, *DEFAULTS, Case("taskiq, tuned", {"type": "classic"}, _TASKIQ_QUIET))
    yield from _enqueue_to_start(broker, "enqueue to start", cases, 1000)


def tail(broker):
    """A p99 of 1,000 messages rests on ten, so this takes more. Bare pika runs twice, to show what is chance."""
    cases = (OURS, PIKA, Case("pika, the same again", PIKA.options))
    yield from _enqueue_to_start(broker, "enqueue to start of 6,000", cases, 6000)


def lateness(broker):
    """Against a grid laid through the least late run. Dramatiq's scheduler has no period under a minute."""
    with contextlib.ExitStack() as scope:
        stacks = [scope.enter_context(Stack(broker, case, period=1)) for case in (OURS, DEFAULTS[0], DEFAULTS[2])]
        for stack in stacks:
            stack.start_worker()
            stack.settle()
            stack.start_scheduler()
        for stack in stacks:
            stack.wait(lambda stack=stack: stack.notes("tick-began"))
        time.sleep(64)
        for stack in stacks:
            starts = [note[0] for note in stack.notes("tick-began")[-60:]]
            offsets = [start - starts[0] - index for index, start in enumerate(starts)]
            yield from _percentiles("lateness of a 1 s loop", stack.case, [each - min(offsets) for each in offsets])
            yield "drift, ms a minute", stack.case, abs(statistics.linear_regression(range(60), offsets).slope) * 60_000


def _time_to_start(broker, case):
    with Stack(broker, case) as stack:
        stack.send(0, 0)
        began = time.monotonic()
        stack.start_worker()
        while not stack.done:
            assert time.monotonic() < began + 60, (stack.folder / "log").read_text()
            time.sleep(0.002)
        return time.monotonic() - began


def start(broker):
    """The median of five starts, which the cases take in turns."""
    cases = (OURS, FLOOR, *DEFAULTS)
    turns = [[_time_to_start(broker, case) for case in cases] for _ in range(5)]
    for case, times in zip(cases, zip(*turns, strict=True), strict=True):
        yield "command to first task, s", case, statistics.median(times)


def footprint(broker):
    for case in (OURS, FLOOR, *DEFAULTS):
        with Stack(broker, case, workers=8, period=3600) as stack:
            stack.start_worker()
            stack.start_scheduler()
            stack.send(100, 0)
            time.sleep(4)
            stack.settle()
            yield "PSS with 8 workers and a schedule, MiB", case, pss_mib(stack.processes())
            yield "idle CPU of the same, %", case, stack.idle_cpu(2 * QUIET)


def _hundred(broker, label, **options):
    """Each task has run once, so that no process is as small as it is only at its start."""
    for case in (OURS, Case("Perennial, 4 actors", {}, "--max-actors 4"), FLOOR, LOADED_FLOOR, DEFAULTS[0]):
        workers = KEPT_AWAKE if case.framework == "pika" else 4
        with Stack(broker, case, tasks=100, workers=workers, **options) as stack:
            stack.start_worker()
            stack.send(0, 0)
            stack.wait(lambda stack=stack: stack.done)
            stack.settle()
            if not options:
                yield "PSS of 100 tasks of which one has run, MiB", case, pss_mib(stack.processes())
            stack.send(99, 10)
            stack.wait(lambda stack=stack: len(stack.notes("latency")) == 99)
            if case is OURS and not options:
                yield from _percentiles("message to start, asleep", case, [note[0] for note in stack.notes("latency")])
            stack.wait(lambda stack=stack: len(stack.processes()) <= 10)
            stack.settle()
            yield f"PSS of {label}, MiB", case, pss_mib(stack.processes())
            if not options:
                yield "their broker connections", case, stack.connections()
                yield "their idle CPU, %", case, stack.idle_cpu(2 * QUIET)


def hundred(broker):
    """An app of 100 tasks that imports FastAPI, SQLAlchemy and Django, beside `celery worker -c 4`."""
    yield from _hundred(broker, "100 idle tasks")


def telemetry(broker):
    """The same, with Sentry and OpenTelemetry set up at the import."""
    with socket.create_server(("127.0.0.1", 0)) as sentry:
        dsn = f"http://key@127.0.0.1:{sentry.getsockname()[1]}/1"
        yield from _hundred(broker, "100 idle tasks with telemetry", sentry=dsn)


def adopted_drain(broker):
    """One Celery app, on Celery's worker and on our supervisor, with one process for its tasks."""
    for case in (ADOPTED, DEFAULTS[0]):
        yield "no-op Celery tasks a second", case, _rate_of_draining(broker, case, 40_000)


def adopted_hundred(broker):
    """The app of 100 tasks in the same two ways, with a concurrency of 4, once each task has run."""
    for case in (ADOPTED, DEFAULTS[0]):
        with Stack(broker, case, tasks=100, workers=4) as stack:
            stack.start_worker()
            stack.send(0, 0)
            stack.wait(lambda stack=stack: stack.done)
            stack.settle()
            stack.send(99, 20)
            stack.wait(lambda stack=stack: len(stack.notes("latency")) == 99)
            stack.settle()
            yield "PSS of 100 idle Celery tasks, MiB", case, pss_mib(stack.processes())


SECTIONS = [drain, waiting, sending, latency, tail, lateness, start, footprint, hundred, telemetry]
SECTIONS += [adopted_drain, adopted_hundred]
