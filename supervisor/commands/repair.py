"""`repair`: replaces the app's queues that can never work, and upgrades those that 0.2.0 made."""

import contextlib
from argparse import Namespace
from collections.abc import Iterator

from actors.broker import trials
from actors.broker.connection import Connection
from actors.definitions import AppDefinition
from actors.errors import BrokerRefused, BrokerUnavailable, PerennialError
from actors.messages.topology import Binding, Route
from supervisor.admin.broker import connect_to
from supervisor.commands import queue_upgrade, running_app
from supervisor.commands.output import note, print_json, print_wrapped
from supervisor.commands.queue_faults import OUTDATED_AND_IN_USE, Fault, find_faults, in_parallel, routes_of
from supervisor.text import plural, safe

_PATIENCE = 120.0  # a deletion takes five seconds for each member, and the broker makes queues one by one
_UNSEEN_NODES = (
    "A half-made queue holds no message, so none would be lost. But one whose nodes are down looks the same,"
    " and we see only the nodes in the URL. If there are others, check that they are up: rabbitmqctl cluster_status."
)
_BEFORE_UPGRADING = "Upgrade every producer first, since 0.2.0 cannot send to an upgraded queue."
_RESTART_FIRST = (
    "A queue that has crashed comes back with its messages when its node restarts. If one is still not running after"
    " that, it never will. Add --restarted --yes to make it again, without anything that it held."
)


def repair(arguments: Namespace) -> int:
    """Lists the queues' faults and, with --yes, mends them. Returns 0 if no fault is left."""
    app, spec = running_app.find(arguments)
    routes = routes_of(app, spec)
    restarted = arguments.restarted
    with contextlib.ExitStack() as stack:
        with _explaining_silence():
            lock = stack.enter_context(connect_to(*app.settings.addresses())) if arguments.yes else None
            # Without this lock, a second `repair` could delete a queue that the first has just mended.
            if lock and not trials.claim(lock, _claim(app)):
                raise PerennialError("Another `repair` is at work on this app. Try again once it has finished.")
            faults = find_faults(app, routes)
            if lock and lock.problem:
                raise lock.lost()
        to_replace = [fault for fault in faults if fault.can_be_replaced(restarted=restarted)]
        unusable = {fault.queue for fault in faults if not (fault.can_be_upgraded or fault in to_replace)}
        to_upgrade = [fault for fault in faults if fault.can_be_upgraded and fault.queue not in unusable]
        mended = _mend(app, lock, routes, to_replace, to_upgrade) if lock and (to_replace or to_upgrade) else []
    if arguments.json:
        print_json({"faults": faults, "mended": sorted({fault.queue for fault in mended})})
    else:
        _tell(faults, mended if arguments.yes else to_replace + to_upgrade, is_done=arguments.yes)
    return 1 if len(mended) < len(faults) else 0


@contextlib.contextmanager
def _explaining_silence() -> Iterator[None]:
    """Adds the advice to bring all nodes back to an error that says that the broker is unavailable.

    On RabbitMQ 4.2, a node that has lost most of its cluster accepts connections, but answers no declaration.
    """
    try:
        yield
    except BrokerRefused:
        raise
    except BrokerUnavailable as error:
        raise BrokerUnavailable(f"{error}. Nothing was changed. Bring all its nodes back, and try again") from None


def _claim(app: AppDefinition) -> str:
    return f"{app.name}.repair"


def _mend(
    app: AppDefinition, lock: Connection, routes: dict[str, Route], to_replace: list[Fault], to_upgrade: list[Fault]
) -> list[Fault]:
    """Replaces or upgrades the queues, and returns the faults that were mended."""
    # Each queue has a marker exchange, which the broker deletes with the queue. Supervisors would then report lost
    # work. To keep the markers alive, bind them to the queue that serves as our lock.
    markers = {fault.queue: app.topology.deletion_marker(fault.queue) for fault in to_replace + to_upgrade}
    markers = {queue: marker for queue, marker in markers.items() if lock.has_exchange(marker.exchange)}
    for marker in markers.values():
        lock.prepare(marker._replace(needs=(Binding(_claim(app), marker.exchange),)), _PATIENCE)

    def bind_marker(queue: str) -> None:
        if queue in markers:
            connection.prepare(markers[queue], _PATIENCE)

    def replace(queue: str) -> None:
        trials.delete(connection, queue, _PATIENCE)
        connection.prepare(routes[queue], _PATIENCE)
        bind_marker(queue)
        if not trials.probe_leader(connection, queue, _PATIENCE):
            raise PerennialError(f"{queue} was made again, and still does not answer. See the broker's log.")

    mended = list(to_replace)
    with connect_to(*app.settings.addresses()) as connection:
        in_parallel(connection, replace, [fault.queue for fault in to_replace])
        for fault in to_upgrade:
            if lock.problem:
                raise lock.lost()
            try:
                is_up_to_date = queue_upgrade.upgrade(app, connection, routes[fault.queue])
            except PerennialError as error:
                raise PerennialError(
                    f"The upgrade of {fault.queue} stopped: {str(error).rstrip('.')}. No message is lost, but some may"
                    " wait in a holding queue. Run `repair --yes` again before you start the supervisors."
                ) from None
            bind_marker(fault.queue)
            if is_up_to_date:
                mended.append(fault)
            else:
                fault.kind = "outdated and in use"
                fault.cause = OUTDATED_AND_IN_USE
    return mended


def _tell(faults: list[Fault], chosen: list[Fault], *, is_done: bool) -> None:
    """Prints the faults. `chosen` are those that were mended if `is_done`, or else those that --yes would mend."""
    for kind, cause, is_chosen in sorted({(fault.kind, fault.cause, fault in chosen) for fault in faults}):
        alike = [fault for fault in faults if (fault.kind, fault.cause, fault in chosen) == (kind, cause, is_chosen)]
        verb = "Left" if not is_chosen else "Mended" if is_done else "Would mend"
        print_wrapped(f"{verb} {plural(len(alike), 'queue')} ({kind}). {cause}", indent=0)
        for fault in alike:
            remark = _about_messages(fault, is_done=is_done) if is_chosen and fault.messages else ""
            print(safe(f"  {fault.queue}{remark}"))
    if any(fault.kind == "not running" and fault not in chosen for fault in faults):
        print_wrapped(_RESTART_FIRST, indent=0)
    if not faults:
        print("No queue needs repair.")
    elif chosen and not is_done:
        if any(fault.kind == "half made" for fault in faults):
            print_wrapped(_UNSEEN_NODES, indent=0)
        if any(fault.kind == "outdated" for fault in faults):
            print_wrapped(_BEFORE_UPGRADING, indent=0)
        note("Nothing was changed. Add --yes to delete these queues and make them again.")


def _about_messages(fault: Fault, *, is_done: bool) -> str:
    messages = plural(fault.messages, "waiting message")
    if fault.can_be_upgraded:
        return f": {'kept' if is_done else 'would keep'} {messages}"
    return f": {'lost' if is_done else 'would lose'} {messages}"
