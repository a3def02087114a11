"""The order in which the supervisor's thread for the store does its duties."""

import math
from types import SimpleNamespace

from actors.messages.topology import Topology
from actors.protocol.queries import Findings
from actors.tracked import upkeep
from supervisor.store_watch.watch import StoreWatch


def test_a_dead_actor_does_not_wait_for_the_other_duties(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    look, unreleased_at_the_last_duty = upkeep.look, []

    def recall(_):
        return Findings()

    def look_as_an_actor_dies(*arguments):
        watch.release("actor", recall, {}, vanished=False)
        return look(*arguments)

    monkeypatch.setattr(upkeep, "look", look_as_an_actor_dies)
    history = SimpleNamespace(wake=math.inf, step=lambda _: unreleased_at_the_last_duty.append(watch.unreleased))
    no_broker = SimpleNamespace(current=None, problem="connecting")
    watch = StoreWatch(str(tmp_path / "store.sqlite3"), Topology("app"), no_broker, recall, print, print, history)
    watch._step_all_duties()
    assert unreleased_at_the_last_duty == [[]]
