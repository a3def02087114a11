"""What each framework does under a fault, with the settings that its docs advise. All four face it side by side."""

import contextlib
import os
import signal
import time
from itertools import pairwise

from benchmarks.stack import Case, Stack

CASES = [
    Case("Perennial"),
    Case("Celery", {"settings": {"task_reject_on_worker_lost": True, "worker_prefetch_multiplier": 1}}),
    Case("Dramatiq"),
    Case("taskiq", flags="--ack-type when_executed"),
]


@contextlib.contextmanager
def _running(broker, copies=1, **options):
    with contextlib.ExitStack() as scope:
        stacks = [scope.enter_context(Stack(broker, case, workers=2, **options)) for case in CASES]
        for stack in stacks:
            for _ in range(copies):
                stack.start_worker()
            stack.send("hello")
            stack.wait(lambda stack=stack: stack.notes("hello-ended"))
            for _ in range(copies if "period" in options else 0):
                stack.start_scheduler()
        yield stacks


def _let_run(stacks, seconds):
    for _ in range(seconds):
        time.sleep(1)
        for stack in stacks:
            stack.revive()


def _times(stack, name, since=0.0):
    return [note[0] for note in stack.notes(name) if note[0] >= since]


def _period(stack):
    return 60 if stack.case.framework == "dramatiq" else 2


def two_schedulers(broker):
    with _running(broker, copies=2, period=2) as stacks:
        _let_run(stacks, 10)
        began = time.time()
        _let_run(stacks, 60)
        for stack in stacks:
            yield stack.case, f"{len(_times(stack, 'tick-began', began)) / (60 / _period(stack)):.1f} runs a slot"


def a_job_longer_than_its_period(broker):
    with _running(broker, period=2, tick_takes=70) as stacks:
        _let_run(stacks, 130)
        for stack in stacks:
            overlaps = any(after - before < 69 for before, after in pairwise(sorted(_times(stack, "tick-began"))))
            yield stack.case, "overlaps" if overlaps else "no overlap"


def _harm_a_run(broker, number, patience):
    with _running(broker) as stacks:
        harmed = {}
        for stack in stacks:
            stack.send("slow")
            os.kill(int(stack.wait(lambda stack=stack: stack.notes("slow-began"))[0][1]), number)
            harmed[stack] = time.time()
        _let_run(stacks, patience)
        for stack, at in harmed.items():
            again = _times(stack, "slow-began", at)
            yield stack.case, f"runs again after {again[0] - at:.1f} s" if again else f"not run again in {patience} s"


def a_killed_worker(broker):
    return _harm_a_run(broker, signal.SIGKILL, 20)


def a_frozen_worker(broker):
    return _harm_a_run(broker, signal.SIGSTOP, 60)


def a_task_that_segfaults(broker):
    with _running(broker) as stacks:
        for stack in stacks:
            stack.send("segfault")
        _let_run(stacks, 30)
        began = time.time()
        _let_run(stacks, 15)
        for stack in stacks:
            going = "and still going after 30 s" if _times(stack, "segfault-began", began) else "then no more"
            yield stack.case, f"{len(_times(stack, 'segfault-began'))} tries, {going}"


def a_wiped_broker(broker):
    with _running(broker, period=2) as stacks:
        _let_run(stacks, 8)
        broker.wipe()
        broker.start()
        began = time.time()
        _let_run(stacks, 70)
        for stack in stacks:
            again = _times(stack, "tick-began", began)
            yield stack.case, f"next run after {again[0] - began:.1f} s" if again else "no run in 70 s"


FAULTS = [
    two_schedulers,
    a_job_longer_than_its_period,
    a_killed_worker,
    a_task_that_segfaults,
    a_frozen_worker,
    a_wiped_broker,
]
