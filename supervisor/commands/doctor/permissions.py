"""Checks the user's permissions on the app's real names, without making or changing anything."""

import re
import shlex
from collections.abc import Iterator

from actors import App
from actors.broker import trials
from actors.broker.connection import Connection
from actors.messages.topology import EVENTS, Exchange
from actors.protocol.specs import AppSpec
from supervisor.commands.doctor.findings import Finding, some_of
from supervisor.commands.queue_faults import routes_of


def check(app: App, spec: AppSpec, connection: Connection) -> Iterator[Finding]:
    topology = app.topology
    routes = routes_of(app, spec)
    address = connection.address
    others = (topology.heartbeats, topology.queries, topology.feed())
    needs = [need for route in (*routes.values(), *others) for need in route.needs]
    names = {*routes, f"{topology.heartbeats.exchange}.listener.0", *(n.name for n in needs if isinstance(n, Exchange))}
    refused: dict[str, list[str]] = {}
    for name in _one_of_each_kind(names):
        if not trials.may_configure(connection, name):
            refused.setdefault("configure", []).append(name)
    if unbindable := [name for name in sorted(names) if not trials.may_bind(connection, name, name)]:
        refused["both write and read"] = unbindable
    pattern = f"^({re.escape(app.name)}\\..*|{re.escape(EVENTS)})$"
    fix = shlex.join(["rabbitmqctl", "set_permissions", "-p", address.vhost, address.user, *[pattern] * 3])
    if refused:
        what = ", nor ".join(f"{verb} {some_of(names)}" for verb, names in refused.items())
        yield Finding("permissions", "problem", f"{address.user!r} may not {what}. Run:", fix)
    elif not (trials.may_configure(connection, EVENTS) and trials.may_bind(connection, EVENTS, EVENTS)):
        text = f"{address.user!r} may use the app's names, but not {EVENTS}, which `publish` needs."
        yield Finding("permissions", "warning", f"{text} Run:", fix)
    else:
        yield Finding(
            "permissions", "ok", f"{address.user!r} may configure, write and read the app's names, and {EVENTS}."
        )


def _one_of_each_kind(names: set[str]) -> list[str]:
    """Picks one name of each kind, such as one task's queue for all tasks.

    Each test of the `configure` permission leaves an error in the broker's log, so we do not test every name.
    """
    return sorted({tuple(name.split(".")[:2]): name for name in sorted(names)}.values())
