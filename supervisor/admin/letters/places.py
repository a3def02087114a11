"""Finds where an app's dead letters are: in its store if it has one, or else in their queue."""

import contextlib
import math
import time
from collections.abc import Iterator

from actors.broker.connection import Connection
from actors.errors import BrokerUnavailable
from actors.store.database import Database
from supervisor.admin.access import Access
from supervisor.admin.broker import connect_to, queue_length
from supervisor.admin.letters.in_queue import QueuedLetters
from supervisor.admin.letters.in_store import StoredLetters
from supervisor.admin.letters.place import Place
from supervisor.admin.letters.queue_reader import BATCH
from supervisor.admin.letters.spool import Spool
from supervisor.admin.stores import stores_in
from supervisor.store_watch.letter_mover import LetterMover
from supervisor.text import plural

_LAST_DELIVERIES = 0.2  # seconds to wait once the queue looks empty, since deliveries may still be on their way
_STALLED = 5.0  # we give up once the queue has not shrunk for this long
_NOTE_EVERY = 2.0


@contextlib.contextmanager
def open_places(access: Access, notes: list[str]) -> Iterator[list[Place]]:
    """Gives the places that hold the app's dead letters: the store if there is one, or else the queue.

    It gives both if the hosts use different stores, since no supervisor then moves letters out of the queue. What the
    places leave out is added to `notes`.
    """
    with access.stores.open_if_any() as db, Spool() as spool:
        theirs = stores_in(access.fleet.recent().reports)
        if hosts := ", ".join(sorted({store.host_with_another for store in theirs} - {""})):
            notes.append(
                f"The hosts have different stores, and letters in the others' are left out. Run this on {hosts} too."
            )
            yield [QueuedLetters(access, spool), *([StoredLetters(access, db)] if db else [])]
            return
        access.check_same_store()
        if db:
            notes += _bring_up_to_date(access, db)
        yield [StoredLetters(access, db) if db else QueuedLetters(access, spool)]


def _bring_up_to_date(access: Access, db: Database) -> list[str]:
    """Has the letters that are still in the queue moved to the store. Returns a note if some may be left."""
    queue = access.app.topology.dead.queue
    trouble = access.fleet.recent().trouble
    try:
        if not trouble and (waiting := queue_length(access.fleet.connection(), queue)):
            with connect_to(*access.app.settings.addresses()) as connection:
                if waiting := _empty_the_queue(access, db, connection, waiting):
                    return [f"This leaves out {plural(waiting, 'letter')} in {queue}. See `status`."]
    except BrokerUnavailable as error:
        trouble = str(error)
    return [f"This leaves out any letters that have not reached the store yet: {trouble}."] if trouble else []


def _empty_the_queue(access: Access, db: Database, connection: Connection, waiting: int) -> int:
    """Moves the queue's letters into the store, or waits while a supervisor does. Returns how many are left."""
    queue = access.app.topology.dead.queue
    mover = LetterMover(db, access.app.topology, BATCH, lambda: None)
    fewest = math.inf
    progressed = noted = time.monotonic()
    while time.monotonic() < progressed + (_STALLED if waiting else _LAST_DELIVERIES):
        if not mover.step(connection):
            time.sleep(0.02)
        waiting = queue_length(connection, queue)
        if waiting < fewest or (mover.has_letters and not waiting):
            fewest = waiting
            progressed = time.monotonic()
        if time.monotonic() > noted + _NOTE_EVERY:
            noted = time.monotonic()
            access.on_progress(f"{plural(waiting, 'letter')} still on the way to the store…")
    if mover.subscription:
        mover.subscription.sync()  # the broker must have our acknowledgements before the letters are acted on
    return waiting
