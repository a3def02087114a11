"""Sends tasks, registers users and publishes some of their events, until it is told to stop."""

import contextlib
import itertools
import random
import sys
import time

from actors import BrokerUnavailable
from tests.lab.probe import is_open, mark, now
from tests.proof.chaos_app import app, registered, task, users_database

chance, late = random.Random(sys.argv[1]), []


def commit(user, created):
    with users_database() as db:
        db.execute("insert into users values (?, ?)", (user, created))
    mark("row", job="welcome", key=user)
    for _ in range(chance.choice((0, 1, 1, 2))):
        with contextlib.suppress(BrokerUnavailable):
            app.publish(registered, user=user)


for user in itertools.count(1):
    if is_open("enough"):
        break
    began = now()
    with contextlib.suppress(BrokerUnavailable):
        sender = task.later(chance.uniform(0, 3)) if user % 4 == 0 else task
        for id in sender.send_many([{}] * 48):
            mark("sent", job="task", id=id, began=began)
    if user % 20:
        commit(user, time.time())
    else:
        late.append((user, time.time()))
    if late and time.time() > late[0][1] + 6:
        commit(*late.pop(0))
    time.sleep(0.15)
for row in late:
    commit(*row)
