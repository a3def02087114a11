"""Checks of the broker. They hold two connections at most, and send nothing that a job would receive."""

import queue
import re
import time
from collections.abc import Iterator
from datetime import datetime

from actors import App
from actors.arguments.body import LARGEST
from actors.broker import trials
from actors.broker.connection import Connection
from actors.durations import show
from actors.errors import BrokerRefused, BrokerUnavailable
from actors.messages.envelope import MARKER, PROBE, Message, new_id
from actors.messages.topology import TIMER_QUEUES, Route
from actors.protocol.specs import AppSpec
from actors.settings.addresses import Address
from supervisor.admin.broker import Alarm, connect, connect_to, nowhere, refuse_during_alarm, scratch_queue
from supervisor.commands.doctor import connections, permissions, policies
from supervisor.commands.doctor.findings import Finding, compare_clock, guarded, sentence, some_of
from supervisor.commands.queue_faults import HALF_UPGRADED, OUTDATED, find_faults, routes_of
from supervisor.private_broker.programs import find_programs

_PATIENCE = 5.0
_SKIPPED = Finding("broker", "unseen", "The other checks of the broker wait until that is mended.")


def check(app: App, spec: AppSpec, *, try_connections: bool) -> Iterator[Finding]:
    return guarded("broker", _check(app, spec, try_connections))


def _check(app: App, spec: AppSpec, try_connections: bool) -> Iterator[Finding]:
    if app.settings.broker is None:
        yield Finding("broker", "warning", "None is named, so the private one is used. For production, set AMQP_URL.")
        try:
            connect(app)
        except BrokerUnavailable:
            yield Finding("broker", "unseen", f"It is not running. A supervisor will start {find_programs().server}.")
            return
    addresses = app.settings.addresses()
    up = list[Address]()
    for address in addresses:
        try:
            with connect_to(address) as connection:
                yield Finding("node", "ok", f"{address} runs RabbitMQ {'.'.join(map(str, connection.version))}.")
            up.append(address)
        except BrokerUnavailable as error:
            advice = (
                "" if isinstance(error, BrokerRefused) else " Check the URL's host and port, and that it is running."
            )
            yield Finding("node", "problem", sentence(error) + advice)
    if not up:
        yield _SKIPPED
        return
    yield from (rights := list(permissions.check(app, spec, connect(app))))
    if any(finding.result == "problem" for finding in rights):
        yield _SKIPPED
        return
    try:
        refuse_during_alarm(connect(app), app)
    except Alarm:
        text = "The broker has a memory or disk alarm, and takes no messages. `rabbitmq-diagnostics alarms` says which."
        yield from (Finding("alarm", "problem", text), _SKIPPED)
        return
    yield from guarded("queues", _queues(app, spec))
    yield from guarded("timer", _timer(app, may_make_queues=up == addresses))
    yield from guarded("policies", _on_a_scratch_queue(app, up))
    yield from guarded("message size", _message_size(app))
    yield from guarded("connections", connections.check(app, spec, connect(app), try_them=try_connections))


def _queues(app: App, spec: AppSpec) -> Iterator[Finding]:
    faults = find_faults(app, routes_of(app, spec))
    for kind in sorted({fault.kind for fault in faults}):
        names = some_of([fault.queue for fault in faults if fault.kind == kind])
        if kind in ("outdated", "outdated and in use"):
            fix = "Stop the supervisors, and run `repair --yes`, which keeps their messages."
            yield Finding("queues", "warning", f"Outdated: {names}. {OUTDATED} {fix}")
        elif kind == "half upgraded":
            yield Finding("queues", "problem", f"Half upgraded: {names}. {HALF_UPGRADED} Run `repair --yes`.")
        else:
            yield Finding("queues", "problem", f"Unusable ({kind}): {names}. `repair` says more.")
    if not faults:
        yield Finding("queues", "ok", "None of the app's is half made, outdated, or has other arguments than ours.")


def _timer(app: App, *, may_make_queues: bool) -> Iterator[Finding]:
    """Sends a probe through the app's shortest timer queue, as its supervisors do."""
    connection = connect(app)
    back = app.topology.probes(new_id())
    route = app.topology.timer(next(iter(TIMER_QUEUES)), back)
    arrivals = queue.SimpleQueue[Message]()
    if not (may_make_queues or connection.count(route.queue)):
        yield Finding("timer", "unseen", "Not tried: a timer queue that is made while a node is down can get stuck.")
        return
    connection.prepare(route, fatal=False)
    connection.listen(arrivals.put, back)
    sent = time.time()
    try:
        app.destination.send([(route, Message(b"", PROBE))])
        probe = arrivals.get(timeout=_PATIENCE)
    except queue.Empty:
        causes = 'See "Policies" and "Stuck timers" in docs/reference/broker.md.'
        yield Finding("timer", "problem", f"One did not come back from {route.queue} in {show(_PATIENCE)}. {causes}")
        return
    came = time.time()
    yield Finding("timer", "ok", f"One came back from {route.queue} after {(came - sent) * 1000:.0f} ms.")
    # The `x-death` header has the time at which the probe expired, by the broker's clock, in whole seconds.
    if isinstance(ran_out := ((probe.headers or {}).get("x-death") or [{}])[0].get("time"), datetime):
        yield compare_clock("the broker's", ran_out.timestamp() + 0.5 - (sent + came) / 2, 2 + round(came - sent))
    yield Finding("clock", "unseen", "Other hosts'. Run `doctor` on each, which compares it with the same broker.")


def _on_a_scratch_queue(app: App, nodes: list[Address]) -> Iterator[Finding]:
    connection = connect(app)
    with scratch_queue(connection, app) as scratch:
        if len(nodes) > 1:
            yield from guarded("cluster", _one_cluster(connection, scratch, nodes))
        yield from policies.check(app, connection, scratch)


def _one_cluster(connection: Connection, scratch: Route, nodes: list[Address]) -> Iterator[Finding]:
    apart = []
    for address in nodes:
        with connect_to(address) as other:
            if other.count(scratch.queue) is None or not trials.probe_leader(other, scratch.queue, _PATIENCE):
                apart.append(str(address))
    if apart:
        text = f"A queue made through {connection.address} cannot be used through {some_of(apart)}."
        yield Finding(
            "cluster", "problem", f"{text} All URLs must lead to one vhost of one cluster, with no node cut off."
        )
    else:
        yield Finding("cluster", "ok", f"All {len(nodes)} nodes that answer serve the same queues.")


def _message_size(app: App) -> Iterator[Finding]:
    most = f"{LARGEST // 2**20} MiB"
    try:
        app.destination.send([(nowhere(app), Message(bytes(LARGEST), MARKER))])
    except BrokerRefused as error:
        if not (limit := re.search(r"max size (\d+)", str(error))):
            raise
        text = (
            f"The broker takes {int(limit[1]):,} bytes, and we allow {most}. Larger sends fail: raise max_message_size."
        )
        yield Finding("message size", "warning", text)
    except BrokerUnavailable as error:  # a slow link cannot carry that much in the time of one send
        yield Finding("message size", "unseen", f"A message of {most} was not confirmed. {sentence(error)}")
    else:
        yield Finding("message size", "ok", f"The broker takes our largest, {most}.")
