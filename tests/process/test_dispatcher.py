"""A step that another thread takes for the dispatcher never overlaps one of its own, and loses none of its alarms."""

import math
import threading
from types import SimpleNamespace

import pytest

from actors.linux import uptime
from actors.process.dispatcher import Dispatcher
from actors.protocol.actor_messages import ActorUpdate
from tests.lab.waiting import until


class Job:
    wake, finished = math.inf, True

    def __init__(self):
        self.threads, self.wanted, self.may_go_on = [], [], threading.Event()
        self.may_go_on.set()

    def step(self):
        self.threads.append(threading.current_thread().name)
        self.may_go_on.wait()
        return self.wanted.pop() if self.wanted else math.inf

    def apply_update(self, update):
        return False


@pytest.fixture
def waiting():
    dispatcher, job = Dispatcher(SimpleNamespace()), Job()
    dispatcher.consumers = [job]
    thread = threading.Thread(target=dispatcher.run, args=(list,), name="dispatcher", daemon=True)
    thread.start()
    until(lambda: job.threads and not dispatcher._stepping.locked())
    job.threads.clear()
    yield dispatcher, job
    dispatcher.post(None, lambda: dispatcher.apply_update(ActorUpdate(retire=True)))
    thread.join()


def test_a_timer_that_is_set_in_a_borrowed_step_wakes_the_dispatcher(waiting):
    dispatcher, job = waiting
    job.wanted.append(uptime())
    dispatcher.step_at_once(job)
    until(lambda: job.threads == [threading.current_thread().name, "dispatcher"], 20)


def test_a_busy_dispatcher_takes_the_step_itself(waiting):
    dispatcher, job = waiting
    job.may_go_on.clear()
    dispatcher.post(job)
    until(lambda: job.threads)
    dispatcher.step_at_once(job)
    assert job.threads == ["dispatcher"]
    job.may_go_on.set()
    until(lambda: job.threads == ["dispatcher", "dispatcher"])


def test_a_timer_that_a_later_step_has_put_off_comes_only_at_its_new_time():
    dispatcher, one, other = Dispatcher(SimpleNamespace()), Job(), Job()
    one.wanted, other.wanted = [30, 10], [math.inf, 20]
    for job in one, other:
        dispatcher._step(job)
    times = [dispatcher._postpone_timers()]
    for job in one, other:
        dispatcher._step(job)
        times.append(dispatcher._postpone_timers())
    assert times == [10, 20, 30]
