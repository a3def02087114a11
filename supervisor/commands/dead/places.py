"""Finds where an app's dead letters are: in its store if it has one, or else in their queue."""

import math
import time

from actors import App
from actors.broker.connection import Connection
from actors.errors import BrokerUnavailable
from actors.protocol.specs import AppSpec
from actors.store.database import Database
from supervisor.commands.broker import connect_to, queue_length
from supervisor.commands.dead.choice import Letters
from supervisor.commands.dead.in_queue import QueuedLetters
from supervisor.commands.dead.in_store import StoredLetters
from supervisor.commands.dead.queue_reader import BATCH
from supervisor.commands.output import note
from supervisor.commands.store_access import check_same_store, find_store, supervisors_stores
from supervisor.store_watch.letter_mover import LetterMover
from supervisor.text import plural

_LAST_DELIVERIES = 0.2  # seconds to wait once the queue looks empty, since deliveries may still be on their way
_STALLED = 5.0  # we give up once the queue has not shrunk for this long
_NOTE_EVERY = 2.0


def find_places(app: App, spec: AppSpec) -> list[Letters]:
    """Returns the places that hold the app's dead letters: the store if there is one, or else the queue.

    It returns both if the hosts use different stores, since no supervisor then moves letters out of the queue.
    """
    db = find_store(app)
    theirs = supervisors_stores(app)
    if any(store.host_with_another for store in theirs):
        hosts = ", ".join(sorted({store.host_with_another for store in theirs} - {""}))
        note(f"The hosts have different stores, and letters in the others' are left out. Run this on {hosts} too.")
        return [QueuedLetters(app, spec), *([StoredLetters(app, spec, db)] if db else [])]
    check_same_store(app, theirs)
    if not db:
        return [QueuedLetters(app, spec)]
    try:
        with connect_to(*app.settings.addresses()) as connection:
            if waiting := _empty_the_queue(app, db, connection):
                note(f"This leaves out {plural(waiting, 'letter')} in {app.topology.dead.queue}. See `status`.")
    except BrokerUnavailable as error:
        note(f"This leaves out any letters that have not reached the store yet: {error}.")
    return [StoredLetters(app, spec, db)]


def _empty_the_queue(app: App, db: Database, connection: Connection) -> int:
    """Moves the queue's letters into the store, or waits while a supervisor does. Returns how many are left."""
    queue = app.topology.dead.queue
    waiting = queue_length(connection, queue)
    if not waiting:
        return 0
    mover = LetterMover(db, app.topology, BATCH, lambda: None)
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
            note(f"{plural(waiting, 'letter')} still on the way to the store…")
    if mover.subscription:
        mover.subscription.sync()  # the broker must have our acknowledgements before the letters are acted on
    return waiting
