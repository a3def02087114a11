"""The chaos run's load of long work, and its signals: some early, some in transactions, and some rolled back."""

import contextlib
import itertools
import os
import time

import psycopg

from actors import RunEnded, StoreUnavailable
from tests.lab.probe import is_open, mark, now
from tests.proof.chaos_stored_app import stepwise
from tests.proof.long_handler import SIGNALS

_VALUES = itertools.count()


def _signal(id, name, chance):
    """Returns whether the run now has a signal of this name."""
    fields = {"job": stepwise.name, "id": id, "name": name, "value": next(_VALUES)}
    way = chance.choice(("alone", "alone", "commit", "roll back"))
    if way != "roll back":
        mark("signalling", **fields)
    if way == "alone":
        is_first = stepwise.signal(id, name, fields["value"])
    else:
        db = psycopg.connect(os.environ["STORE_URL"], autocommit=True, connect_timeout=5)
        with db, db.transaction(force_rollback=way == "roll back"):
            is_first = stepwise.within(db).signal(id, name, fields["value"])
            time.sleep(chance.choice((0, 0.3)))
    if is_first and way != "roll back":
        mark("signalled", **fields)
    return way != "roll back"


def produce(chance):
    to_signal = []
    while not is_open("enough") or to_signal:
        with contextlib.suppress(psycopg.Error, StoreUnavailable):
            if not is_open("enough"):
                id = stepwise.send()
                mark("long work", job=stepwise.name, id=id)
                to_signal += [(now() + chance.uniform(0, 6), id, name) for name in SIGNALS]
            for each in [each for each in to_signal if each[0] <= now()]:
                with contextlib.suppress(RunEnded):  # an earlier try has committed after all
                    if not _signal(*each[1:], chance):
                        continue
                to_signal.remove(each)
        time.sleep(0.6)
