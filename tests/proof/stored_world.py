"""Tracked runs, joins, schedules and the outbox, on the hosts of `stored_fleet.py`."""

from actors import App, RetryPolicy
from actors.client import runs, writing
from tests.proof.stored_fleet import ATTEMPTS, DURATIONS, FAULTS, Fleet, handler
from tests.proof.stories import scattered_faults
from tests.proof.threads import sleep

_KINDS = (*FAULTS, "broker down", "kill amid a relay", "kill amid a write", "delay writes", "lose answers")
_SCHEDULES = {"grid": {"every": 12}, "gaps": {"between": 9}, "clock": {"cron": "*/15 * * * * *"}}
_TRACKED = "credit", "gather", "scheduled"


def _make_app():
    app = App("app")
    app.task(handler, name="relayed")
    app.task(handler, name="fragile", track=True, concurrency=2, retry=RetryPolicy(attempts=1))
    for name in _TRACKED:
        app.task(handler, name=name, track=True, concurrency=2, retry=RetryPolicy(ATTEMPTS, first=1, longest=2))
    return app


class StoredWorld(Fleet):
    releases = (_make_app(),)
    with_effects = ("credit",)

    def use(self):
        for job in (*_TRACKED, "fragile"):
            self.declare(job)
        for name, schedule in _SCHEDULES.items():
            self.mark("schedule", job="scheduled", name=name, **schedule)
        to_retry = []
        for round in range(self.length // 4):
            commits = round == 0 or self.chance.random() < 0.85
            with self.db.transaction(keep=commits):
                parts = {self._send_part(rejects): rejects for rejects in self.chance.choice(_REJECTS)}
                self.send("gather", after=list(parts), always=self.chance.random() < 0.2)
                self.send("relayed")
                self._set_schedules()
            self.conclude(has_committed=commits)
            sleep(1)
            if commits and self.chance.random() < 0.25 and not any(parts.values()):
                self._cancel(self.chance.choice(list(parts)))
            to_retry += [id for id, rejects in parts.items() if commits and rejects == "once"]
            sleep(3)
            self._retry_one(to_retry)
        while to_retry:
            sleep(2)
            self._retry_one(to_retry)

    def _send_part(self, rejects):
        result = self.chance.choice((None, next(self.names) + 1))
        arguments = {"seconds": self.chance.choice((0, 1, 3, 7)), "rejects": rejects}
        return self.send("fragile" if rejects else "credit", **arguments, **({"result": result} if result else {}))

    def _set_schedules(self):
        """Their arguments change, which must not disturb a slot that is running."""
        for name, schedule in _SCHEDULES.items():
            options = schedule | {"arguments": {"seconds": self.chance.choice((0, 2, 5))}}
            self.db.play(writing.scheduling(self.app.jobs["scheduled"], name, options, None).script())

    def _cancel(self, id):
        self.mark("cancelling", job="credit", id=id)
        with self.db.transaction():
            runs.cancel(self.db, "credit", [id])
            state = runs.find(self.db, "credit", [id])[id].state
        self.mark("cancel", job="credit", id=id, state=state)

    def _retry_one(self, ids):
        for id in ids:
            if runs.retry(self.db, "fragile", [id], ["dead"]):
                self.retried.add(id)
                ids.remove(id)
                return

    def has_work(self, calm_since):
        slots = {entry["id"].partition("@")[0] for entry in self.history if _is_a_slot_since(entry, calm_since)}
        is_user_busy = any(thread.process is self._user for thread in self.threads)
        has_joins = self.server.read("select 1 from perennial_runs where retried = 1")
        return is_user_busy or has_joins or len(slots) < len(_SCHEDULES) or super().has_work(calm_since)


# For a join's two parts.
_REJECTS = (*[("", "")] * 5, ("always", ""), ("once", ""), ("once", "once"))


def _is_a_slot_since(entry, since):
    return entry["what"] == "start" and entry["job"] == "scheduled" and entry["t"] >= since


def tell(seed):
    return scattered_faults(seed, StoredWorld.length, _KINDS, DURATIONS)


live = StoredWorld.live
