"""`repair`: deletes the app's queues that can never work, and makes them again."""

import contextlib
from argparse import Namespace
from collections.abc import Collection, Iterator

from actors import App
from actors.broker import trials
from actors.broker.connection import Connection
from actors.broker.topology import Binding, Route
from actors.errors import BrokerRefused, BrokerUnavailable, PerennialError
from supervisor.commands import running_app
from supervisor.commands.broker import connect_to
from supervisor.commands.output import note, print_json, print_wrapped
from supervisor.commands.queue_faults import Fault, find_faults, in_parallel, routes_of
from supervisor.text import plural, safe

_PATIENCE = 120.0  # a deletion takes five seconds for each member, and the broker makes queues one by one
_UNSEEN_NODES = (
    "A half-made queue holds no message, so none would be lost. But one whose nodes are down looks the same,"
    " and we see only the nodes in the URL. If there are others, check that they are up: rabbitmqctl cluster_status."
)
_RESTART_FIRST = (
    "A queue that has crashed comes back with its messages when its node restarts. If one is still not running after"
    " that, it never will. Add --restarted --yes to make it again, without anything that it held."
)


def repair(arguments: Namespace) -> int:
    """Gives 0 if nothing is wrong, or no longer."""
    app, spec = running_app.find(arguments)
    routes, restarted = routes_of(app, spec), arguments.restarted
    with contextlib.ExitStack() as stack:
        with _explaining_silence():
            turn = stack.enter_context(connect_to(*app.settings.addresses())) if arguments.yes else None
            # Or the second of two commands could delete a queue that the first has just mended.
            if turn and not trials.claim(turn, _claim(app)):
                raise PerennialError("Another `repair` is at work on this app. Try again once it has finished.")
            faults = find_faults(app, routes)
            if turn and turn.problem:
                raise turn.lost()
        to_mend = {fault.queue: routes[fault.queue] for fault in faults if fault.can_be_mended(restarted=restarted)}
        mended = _mend(app, turn, to_mend) if turn and to_mend else []
    if arguments.json:
        print_json({"faults": faults, "mended": mended})
    else:
        _tell(faults, to_mend, mended)
    return 1 if len(mended) < len(faults) else 0


@contextlib.contextmanager
def _explaining_silence() -> Iterator[None]:
    """On RabbitMQ 4.2, a node that has lost most of its cluster takes connections, and answers no declaration."""
    try:
        yield
    except BrokerRefused:
        raise
    except BrokerUnavailable as error:
        raise BrokerUnavailable(f"{error}. Nothing was changed. Bring all its nodes back, and try again") from None


def _claim(app: App) -> str:
    return f"{app.name}.repair"


def _mend(app: App, turn: Connection, routes: dict[str, Route]) -> list[str]:
    # Our own queue keeps a witness from going with its queue, or supervisors would report an unexplained loss.
    witnesses = {queue: each for queue in routes if turn.has_exchange((each := app.topology.witness(queue)).exchange)}
    for witness in witnesses.values():
        turn.prepare(witness._replace(needs=(Binding(_claim(app), witness.exchange),)), _PATIENCE)

    def mend(queue: str) -> None:
        trials.delete(connection, queue, _PATIENCE)
        connection.prepare(routes[queue], _PATIENCE)
        if queue in witnesses:
            connection.prepare(witnesses[queue], _PATIENCE)
        if not trials.has_leader(connection, queue, _PATIENCE):
            raise PerennialError(f"{queue} was made again, and still does not answer. See the broker's log.")

    with connect_to(*app.settings.addresses()) as connection:
        return list(in_parallel(connection, mend, list(routes)))


def _tell(faults: list[Fault], to_mend: Collection[str], mended: list[str]) -> None:
    for kind, cause in sorted({(fault.kind, fault.cause) for fault in faults}):
        alike = [fault for fault in faults if (fault.kind, fault.cause) == (kind, cause)]
        verb = "Left" if alike[0].queue not in to_mend else "Mended" if mended else "Would mend"
        print_wrapped(f"{verb} {plural(len(alike), 'queue')} ({kind}). {cause}", indent=0)
        for fault in alike:
            loss = f": {'lost' if mended else 'would lose'} {plural(fault.messages, 'waiting message')}"
            print(safe(f"  {fault.queue}{loss if fault.queue in to_mend and fault.messages else ''}"))
    if any(fault.kind == "not running" and fault.queue not in to_mend for fault in faults):
        print_wrapped(_RESTART_FIRST, indent=0)
    if not faults:
        print("No queue needs repair.")
    elif to_mend and not mended:
        if any(fault.kind == "half made" for fault in faults):
            print_wrapped(_UNSEEN_NODES, indent=0)
        note("Nothing was changed. Add --yes to delete these queues and make them again.")
