"""The `dead` commands for an app that has no store, whose letters stay in their queue."""

from collections.abc import Callable

from actors import App, DeadLetter
from actors.errors import BrokerUnavailable
from actors.protocol.specs import AppSpec
from supervisor.commands.broker import Alarm
from supervisor.commands.dead.choice import Choice, Replays, Tally, death_of, replay_of
from supervisor.commands.dead.queue_reader import Held, go_through, purge
from supervisor.commands.dead.spool import Spool


class QueuedLetters:
    def __init__(self, app: App, spec: AppSpec) -> None:
        self._app = app
        self._replays = Replays(app, spec)

    def look(self, choice: Choice, see: Callable[[DeadLetter], None]) -> None:
        def visit(batch: list[Held]) -> None:
            for held in batch:
                see(held.letter)

        go_through(self._app, visit)

    def whole(self, letter: DeadLetter) -> DeadLetter:
        return letter

    def drop(self, choice: Choice, tally: Tally) -> None:
        def visit(batch: list[Held]) -> None:
            for held in batch:
                held.remove = choice.select(held.letter)
                if held.remove and done.add(held.letter.id):
                    tally.done += 1

        with Spool() as done:
            try:
                go_through(self._app, visit)
            except Alarm:  # the letters may be what has filled the disk, so dropping them all must still work
                if choice.ids or choice.job:
                    raise
                purged = purge(self._app)
                if purged is None:
                    raise
                tally.done += purged

    def replay(self, choice: Choice, tally: Tally) -> None:
        def visit(batch: list[Held]) -> None:
            chosen = [held for held in batch if choice.select(held.letter)]
            new = [held.letter for held in chosen if held.letter.id not in done]
            try:
                self._send(list({letter.id: letter for letter in new}.values()), done)
            finally:
                for letter in new:
                    if letter.id in done:
                        deaths.add(death_of(letter))
                # Work we have replayed may have failed again by now. Its new letter has the same id, and must stay.
                for held in chosen:
                    held.remove = death_of(held.letter) in deaths
            for letter in new:
                if letter.id not in done and kept.add(letter.id):
                    tally.kept[letter.job] += 1

        with Spool() as done, Spool() as deaths, Spool() as kept:
            try:
                go_through(self._app, visit)
            finally:
                tally.done += len(done)

    def _send(self, letters: list[DeadLetter], done: Spool) -> None:
        """Replays the letters. Each id is added to `done` once its message is confirmed or its loop is triggered."""
        messages = []
        sent = []
        for letter in letters:
            job = self._replays.job_for(letter)
            if job and job.kind == "loop":
                self._replays.trigger(job)
                done.add(letter.id)
            elif job:
                messages.append((self._app.topology.task(job.name, job.event), replay_of(letter).pack()))
                sent.append(letter.id)
        try:
            self._app.destination.send(messages)
        except BrokerUnavailable as error:
            for id in sent[: error.confirmed]:
                done.add(id)
            raise
        for id in sent:
            done.add(id)
