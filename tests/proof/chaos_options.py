"""The chaos run's load of cancels, debounced and expiring sends, events, long runs, and jobs with two releases."""

import contextlib
import itertools
import random
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from actors import StoreUnavailable
from tests.lab.probe import is_open, mark, now
from tests.proof import chaos_stored_app as jobs
from tests.proof.chaos_app import app, send

_NUMBERS = itertools.count()


def send_tracked(job, sending, **fields):
    """Calls `sending`, and writes down what was or may have been sent. Gives the id, if the send was confirmed."""
    began = now()
    try:
        id = sending()
    except StoreUnavailable:
        mark("unsure", job=job.name, count=1, began=began, **fields)
        return None
    mark("sent", job=job.name, id=id, began=began, **fields)
    return id


def send_marathon(until):
    send_tracked(jobs.marathon, lambda: jobs.marathon.send(until))


def send_joins(count):
    """One run, and many that wait for it. They all fall due at once."""
    if not (part := send_tracked(jobs.crowd, jobs.crowd.later(1).send, later=1)):
        return
    began = now()
    try:
        ids = jobs.crowd.after([part]).send_many([{}] * count)
    except StoreUnavailable:
        mark("unsure", job=jobs.crowd.name, count=count, began=began)
    else:
        for id in ids:
            mark("sent", job=jobs.crowd.name, id=id, began=began, after=[part])


def _cancel(chance):
    """Cancels a run before its time, as it is claimed, while it is under way, after its end, or not at all."""
    later = chance.choice((0, 0, 0, 1.5))
    seconds, pause = chance.choice(((0, 0), (0, 0.5), (6, 0), (6, 0.5), (6, 0.5), (3, None)))
    sender = jobs.cancellable.later(later) if later else jobs.cancellable
    id = send_tracked(jobs.cancellable, lambda: sender.send(seconds), later=later, result="finished")
    if id and pause is not None:
        time.sleep(pause)
        mark("cancelling", job=jobs.cancellable.name, id=id)
        with contextlib.suppress(StoreUnavailable):
            mark("cancel", job=jobs.cancellable.name, id=id, state=jobs.cancellable.cancel(id).state)


def _debounce(chance):
    """One send, a few in a row, or so many that they outlast the longest wait."""
    account = chance.randrange(3)
    for number in itertools.islice(_NUMBERS, chance.choice((1, 4, 4, 30))):
        send_tracked(
            jobs.debounced, lambda number=number: jobs.debounced.send(account, number), limit_key=account, result=number
        )
        time.sleep(0.25)


def _expire(_):
    """More work than can start in its time, and behind it one send that has time enough."""
    for expires in (1,) * 6 + (3600,):
        send_tracked(
            jobs.perishable, lambda t=expires: jobs.perishable.expires(t).send(0.8), expires=expires, limit_key=0
        )
    send([jobs.fleeting], lambda: jobs.fleeting.expires(1).send_many([{"seconds": 1}] * 15), 15, expires=1)
    send([jobs.fleeting], lambda: [jobs.fleeting.expires(3600).send(0)])  # which counts as a send that must run


def _post(chance):
    account = chance.randrange(4)
    for number in itertools.islice(_NUMBERS, 4):
        fields = {"limit_key": account, "result": number}
        send(
            [jobs.audit, jobs.ledger], lambda n=number: [app.publish(jobs.posted, account=account, number=n)], **fields
        )


def _press_on_limits(_):
    for job in [jobs.resized] * 5 + [jobs.resident, jobs.newcomer] * 3:
        send_tracked(job, job.send)


def _press_on_changing_keys(chance):
    """Some sends are duplicates. The spare line has the users above 0."""
    numbers = list(itertools.islice(_NUMBERS, 6))
    for number in [*numbers, *chance.sample(numbers, 2)]:
        account = number % 3
        send_tracked(jobs.rekeyed, partial(jobs.rekeyed.send, account, number), limit_key=account, key=number)
    for number in numbers:
        send_tracked(jobs.reshaped, partial(jobs.reshaped.send, -number), key=-number)


def _send_long_runs(_):
    send_tracked(jobs.yielding, lambda: jobs.yielding.send(4), result="finished")
    send_tracked(jobs.yielding, lambda: jobs.yielding.expires(1).send(4), result="finished", expires=1)


_PAUSES = {_cancel: 0.7, _debounce: 1, _expire: 6, _post: 1.5, _press_on_limits: 5}
_PAUSES |= {_press_on_changing_keys: 4, _send_long_runs: 3}


def _repeat(action, chance):
    while not is_open("enough"):
        action(chance)
        end = now() + _PAUSES[action]
        while now() < end and not is_open("enough"):
            time.sleep(0.1)


def produce(chance):
    with ThreadPoolExecutor(len(_PAUSES)) as pool:
        for repeating in [pool.submit(_repeat, action, random.Random(chance.random())) for action in _PAUSES]:
            repeating.result()
