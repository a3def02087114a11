"""What the chaos run sends. As a program it sends one of the steady loads, until it is told to stop."""

import itertools
import random
import sys
import time

from tests.lab.probe import is_open, mark
from tests.proof import chaos_app as jobs
from tests.proof import chaos_options, chaos_outcomes, chaos_steps, chaos_stored
from tests.proof.chaos_app import app, send, users_database
from tests.proof.chaos_stored_app import ONE_USER_IN


def send_many(name, arguments, later=0):
    job = app.jobs[name]
    send([job], lambda: (job.later(later) if later else job).send_many(arguments), len(arguments), later=later)


def send_backlog(name, seed):
    """Thousands of quick tasks, with some that always fail: spread out, or all in a row."""
    chance, arguments = random.Random(seed), [{}] * 2000
    first, step = chance.randrange(400), chance.choice((1, 150))
    for index in range(10):
        arguments[first + index * step] = {"fails": chance.choice(("exit", "exit", "segfault", "segfault", "raise"))}
    send_many(name, arguments)


def _turns():
    for turn in itertools.count(1):
        if is_open("enough"):
            return
        yield turn
        time.sleep(0.15)


def _commit(user, created, chance):
    with users_database() as db:
        db.execute("insert into users values (?, ?)", (user, created))
    mark("row", job="welcome", key=user)
    if user % ONE_USER_IN == 0:
        mark("row", job="reshaped", key=user)
    for _ in range(chance.choice((0, 1, 1, 2))):
        send([jobs.welcome], lambda: [app.publish(jobs.registered, user=user)], key=user)


def tasks_and_users(chance):
    late = []
    for user in _turns():
        send_many("task", [{}] * 16, later=chance.uniform(0, 3) if user % 4 == 0 else 0)
        send_many("sender", [{"sends": user % 2 == 0}])
        # Every job always has a little work, so that a stall shows.
        send_many(("quick1", "quick8", "heavy", "noisy", "fragile")[user % 5], [{}])
        if user % 40 == 1:
            arguments = [{}] * chance.choice((0, 0, 5)) + [{"fails": chance.choice(("", "", "exit", "raise"))}]
            send_many(("dozer", "napper")[user // 40 % 2], arguments, later=chance.choice((0, 0, 2)))
        if user % 20:
            _commit(user, time.time(), chance)
        else:
            late.append((user, time.time()))
        if late and time.time() > late[0][1] + 6:
            _commit(*late.pop(0), chance)
    for row in late:
        _commit(*row, chance)


def events(_):
    """A load of its own, so that the other goes on whatever a full queue does to this one."""
    for _ in _turns():
        send([jobs.narrow, jobs.wide], lambda: [app.publish(jobs.noticed)])


LOADS = {
    "tasks": tasks_and_users,
    "events": events,
    "transactions": chaos_stored.produce,
    "long transactions": chaos_stored.produce_slowly,
    "options": chaos_options.produce,
    "long work": chaos_steps.produce,
    "watching endings": chaos_outcomes.watch_endings,
}

if __name__ == "__main__":
    LOADS[sys.argv[1]](random.Random(sys.argv[2]))
