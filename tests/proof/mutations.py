"""Each rule, taken out of the product. The simulation must then find the violation that it prevents."""

import math
from typing import NamedTuple
from unittest import mock

from msgspec.structs import replace

from actors.loops import leadership
from actors.loops import machine as loop_machine
from actors.loops.clock import LoopClock
from actors.loops.machine import Ack, LoopMachine
from actors.messages import topology
from actors.protocol.query_table import QueryTable
from actors.protocol.run_table import Ring
from actors.tasks import machine as task_machine
from actors.tasks.consumer import DeliveryAttempt
from actors.tasks.machine import TaskMachine
from supervisor.fleet.reseeding import Reseeder
from supervisor.processes import liveness
from supervisor.redelivery.open_queries import OpenQueries
from supervisor.redelivery.pending_letters import PendingLetters
from supervisor.sleeping import waker
from supervisor.sleeping.awake_pools import AwakePools
from tests.proof import loop_world


class Mutation(NamedTuple):
    kind: str  # of the violation that the rule prevents
    patches: list
    faults: tuple = ()  # if only these show it, the stories have no others, since those often repair the harm


_publish = LoopMachine._publish


def _take_the_latest(self, record, now):
    self.record = record


def _hold_nothing(self, copy, tag):
    self._kept_copy = ((), False, 0)
    self._actions.append(Ack(tag))


def _publish_only_on_change(self, now, **options):
    _publish(self, now, **options)
    self._next_copy = math.inf


def _assume_the_echo(self, now, **options):
    _publish(self, now, **options)
    self._leadership.echo(self._actions[-1].copy, now.uptime)
    self._echoed = self.record


_publish_copy, _judge, _unsubscribed = TaskMachine._publish, TaskMachine._judge, TaskMachine.unsubscribed


def _move_at_once(self, delivery, now):
    self._suspected_at = now.uptime
    self._move_suspect(delivery, now) if not self._started else self._make_ready(delivery, now)


def _ack_at_once(self, delivery, now):
    _publish_copy(self, delivery, now)
    self.confirmed(delivery, "confirmed", now)


def _forget_on_unsubscribing(self):
    self._lately_finished.clear()
    _unsubscribed(self)


def _note_only_success(self, outcome, runs):
    if outcome.kind == "succeeded":
        runs.finished.add(self.token)


def _ignoring(field):
    def judge(self, delivery, answer, now):
        _judge(self, delivery, replace(answer, findings=replace(answer.findings, **{field: set()})), now)

    return judge


def _nothing(*_, **__):
    return None


def _patch(target, **replacements):
    return mock.patch.multiple(target, **replacements)


LOOPS = {
    # Without it each actor's copies go to the others, so none has the unbroken echoes that it needs to act.
    "1: a single active consumer": Mutation("lost loop", [_patch(topology, _ONE_READER=())]),
    "2: the greatest record wins": Mutation("fork", [_patch(LoopMachine, learn=_take_the_latest)]),
    "3: the copy is published regularly": Mutation(
        "needless kill", [_patch(LoopMachine, _publish=_publish_only_on_change)]
    ),
    "4: the newest copy is held": Mutation(
        "interrupted slot not rerun", [_patch(LoopMachine, _keep_greatest=_hold_nothing)]
    ),
    "5: only an echo is proof": Mutation("overlap", [_patch(LoopMachine, _publish=_assume_the_echo)]),
    "7: the settling time": Mutation("fork", [_patch(leadership, SETTLE=0)]),
    "8: no run before its echo": Mutation("overlap", [_patch(LoopMachine, _is_stored=lambda *_: True)]),
    "9: reseeding": Mutation("lost loop", [_patch(Reseeder, take_lost=lambda *_: [])]),
    "10: a successor waits out the lease": Mutation("overlap", [_patch(LoopMachine, _lease_is_over=lambda *_: True)]),
    "10: it gives way to a live runner": Mutation(
        "needless kill", [_patch(LoopMachine, _is_live_runner=lambda *_: False)]
    ),
    "11: the kernel timer": Mutation(
        "overlap", [mock.patch.object(LoopMachine, "lease_end", property(_nothing, _nothing), create=True)]
    ),
    "12: a known death ends the lease": Mutation("lost loop", [_patch(loop_machine.ExitReports, of_actor=_nothing)]),
    "13: a missing echo is silence": Mutation("lost loop", [_patch(loop_machine, ECHO_PATIENCE=math.inf)]),
    "14: the takeover's leap": Mutation("done slot run again", [_patch(loop_machine, _TAKEOVER_STEP=1)]),
    "clock steps are taken out": Mutation(
        "lost loop", [_patch(LoopClock, read=lambda _, now: now.wall, adopt=_nothing)]
    ),
}
# The product keeps these two rules in code that does I/O, which the simulation replaces with its own. So these patch
# the model. They show that the promises need the rule, not that the product has it: tests on a real broker show that.
LOOPS_IN_THE_MODEL = {
    "6: every host keeps a copy (in the model)": Mutation(
        "done slot run again",
        [_patch(loop_world.Actor, mirror=_nothing), _patch(loop_world.Supervisor, answer=_nothing)],
    ),
    "13: reconnecting (in the model)": Mutation("lost loop", [_patch(loop_world.Actor, cancelled=_nothing)]),
}
TASKS = {
    "1: no ack before the confirm": Mutation("lost task", [_patch(TaskMachine, _publish=_ack_at_once)]),
    "2: the run table keeps what has finished": Mutation("returned task run again", [_patch(Ring, add=_nothing)]),
    "2: a lost connection's last acks are remembered": Mutation(
        "returned task run again", [_patch(TaskMachine, unsubscribed=_forget_on_unsubscribing)]
    ),
    "2: a failure is told before the next run": Mutation(
        "more runs than attempts", [_patch(DeliveryAttempt, note=_note_only_success)]
    ),
    "3: a redelivered message is asked about": Mutation(
        "returned task run again", [_patch(TaskMachine, _is_in_doubt=lambda *_: False)]
    ),
    "3: every supervisor replies": Mutation(
        "returned task run again", [_patch(OpenQueries, _is_complete=lambda *_: True)]
    ),
    "4: a live run is waited for": Mutation(
        "task run twice at once", [_patch(TaskMachine, _judge=_ignoring("running"))]
    ),
    "4: a suspect runs alone": Mutation("more runs than attempts", [_patch(TaskMachine, _judge=_ignoring("alone"))]),
    "4: only a run that was alone is blamed": Mutation(
        "innocent blamed", [_patch(liveness, blames=lambda running, *_, **__: {run.token: "died" for run in running})]
    ),
    "4: nothing runs while a message is moved": Mutation(
        "multiplied", [_patch(TaskMachine, _move_or_reject=_move_at_once)]
    ),
    "5: no start after another's query": Mutation(
        "returned task run again", [_patch(QueryTable, allows=lambda *_: True)]
    ),
    "6: a copy that may be the second says so": Mutation(
        "more runs than attempts", [_patch(TaskMachine, _may_have_been_copied=lambda *_: False)]
    ),
    "7: what waits makes room": Mutation("idle actor", [_patch(task_machine, MOST_ASIDE=0)]),
    "7: what waits behind a slow run goes back": Mutation(
        "idle actor", [_patch(TaskMachine, _review_speed=lambda *_: False)]
    ),
    "8: a letter on its way counts as running": Mutation(
        "two letters", [_patch(PendingLetters, tokens=lambda _: set())]
    ),
}
SLEEP = {
    "a message is kept until an actor can take it": Mutation(
        "deliveries spent", [_patch(waker, PATIENCE=0), _patch(AwakePools, is_starting=lambda *_: False)]
    ),
    "actors come before wakers": Mutation("needless wake", [_patch(waker, BELOW_OTHERS=0)]),
    "only the waking delivery is not asked about": Mutation(
        "returned task run again",
        [_patch(TaskMachine, _has_only_woken_us=lambda self, delivery: self.unrun is not None)],
    ),
    "jobs take turns at the ceiling": Mutation("starved", [_patch(AwakePools, _has_had_turn=lambda *_: False)]),
}
