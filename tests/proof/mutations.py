"""Each rule, taken out of the product or the model. The simulation must then find a broken promise."""

import math
from unittest import mock

from actors.rules import cursor, loop_machine, standing
from actors.rules.loop_clock import LoopClock
from actors.rules.loop_machine import Ack, LoopMachine
from actors.runtime.claims import Claims
from actors.runtime.spare_passes import Passes
from supervisor.rules.reseeding import Reseeder
from tests.proof import key_world, loop_world
from tests.proof.model_broker import Broker

_publish, _claim = LoopMachine._publish, Claims.claim


def _take_the_latest(self, record, now):
    self.record = record


def _hold_nothing(self, copy, tag):
    self._held = ((), False, 0)
    self._actions.append(Ack(tag))


def _beat_only_on_change(self, now, **options):
    _publish(self, now, **options)
    self._next_beat = math.inf


def _assume_the_echo(self, now, **options):
    _publish(self, now, **options)
    self._standing.echo(self._actions[-1].copy, now.uptime)
    self._echoed = self.record


def _complete_on_claim(self, job, key, **options):
    if not (refusal := _claim(self, job, key, **options)) and key:
        self.insist(lambda: self.store.complete(job, key, 0))
    return refusal


def _nothing(*_, **__):
    return None


def _patch(target, **replacements):
    return mock.patch.multiple(target, **replacements)


LOOPS = {
    "1: a single active consumer": [
        _patch(Broker, active_consumer=lambda self: self.world.chance.choice(self.consumers))
    ],
    "2: the greatest record wins": [_patch(LoopMachine, learn=_take_the_latest)],
    "3: the beat": [_patch(LoopMachine, _publish=_beat_only_on_change)],
    "4: the newest copy is held": [_patch(LoopMachine, _hold=_hold_nothing)],
    "5: only an echo is proof": [_patch(LoopMachine, _publish=_assume_the_echo)],
    "6: every host keeps a copy": [
        _patch(loop_world.Actor, mirror=_nothing),
        _patch(loop_world.Supervisor, answer=_nothing),
    ],
    "7: the settling time": [_patch(standing, SETTLE=0)],
    "8: no run before its echo": [_patch(LoopMachine, _is_stored=lambda *_: True)],
    "9: reseeding": [_patch(Reseeder, lost=lambda *_: [])],
    "10: a successor waits out the lease": [_patch(LoopMachine, _lease_is_over=lambda *_: True)],
    "10: it gives way to a live runner": [_patch(LoopMachine, _is_live_runner=lambda *_: False)],
    "11: the kernel timer": [_patch(loop_world.Actor, meet_fence=_nothing)],
    "12: a known death ends the lease": [_patch(loop_machine.Verdicts, of_actor=_nothing)],
    "13: reconnecting": [_patch(loop_world.Actor, cancelled=_nothing)],
    "13: a missing echo is silence": [_patch(loop_machine, ECHO_PATIENCE=math.inf)],
    "clock steps are taken out": [_patch(LoopClock, read=lambda _, now: now.wall, adopt=_nothing)],
}
KEYS = {
    "a live claim is respected": [_patch(Claims, _is_abandoned=lambda *_: True)],
    "a dead claim lapses": [_patch(Claims, _is_abandoned=lambda *_: False)],
    "claims are renewed": [_patch(Claims, renew=_nothing)],
    "the kernel timer": [_patch(key_world.Actor, meet_fence=_nothing)],
    "a key is completed only after its run": [_patch(Claims, claim=_complete_on_claim)],
    "the second pass": [_patch(cursor, second_pass=lambda at, *_: cursor.Step([], at, False))],
    "a failed row waits in the store": [_patch(Passes, _retry=lambda _: math.inf)],
}
