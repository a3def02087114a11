"""`dead list`, `show`, `replay` and `drop`."""

import base64
import contextlib
import itertools
import re
import textwrap
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from typing import Any

import msgspec
from rich.cells import cell_len

from actors import App, DeadLetter
from actors.broker.messages import Envelope, digest
from actors.errors import BrokerUnavailable, PerennialError, UsageError, did_you_mean
from actors.protocol.specs import AppSpec
from supervisor.commands import orders, running_app
from supervisor.commands.common import SHORTEST_PREFIX, Alarm, answer, note, print_json, print_with_remark
from supervisor.commands.dead_queue import Held, go_through, purge
from supervisor.commands.spool import Spool
from supervisor.config import find_job
from supervisor.view.table import print_table
from supervisor.view.text import plural, safe

_WHOLE_ID = re.compile("[0-9a-f]{16}|[0-9a-f]{32}")  # a letter's, or that of one of our messages


class _Choice:
    """The letters that the command line names."""

    def __init__(self, app: AppSpec, ids: list[str], job: str | None) -> None:
        self._ids, self._job = {id.strip().lower() for id in ids}, job
        self._found: set[str] = set()
        self._jobs = {each.name for each in app.jobs}
        with contextlib.suppress(UsageError):  # a job that has been removed can still have letters
            self._job = job and find_job(job, app).name

    def complete_ids(self, app: App) -> None:
        """Goes through the letters once more if an id may be a prefix, since one that fits several must change none."""
        short = [id for id in self._ids if len(id) >= SHORTEST_PREFIX and not _WHOLE_ID.fullmatch(id)]
        fits: dict[str, set[str]] = {id: set() for id in short}

        def visit(batch: list[Held]) -> None:
            for letter in (held.letter for held in batch if self._job in (None, held.letter.job)):
                for prefix, id in itertools.product(short, (letter.id, letter.message_id.lower())):
                    if id == prefix or (id.startswith(prefix) and len(fits[prefix]) < 2):
                        fits[prefix].add(id)

        if short:
            go_through(app, visit)
        for prefix, ids in fits.items():
            if len(ids) > 1 and prefix not in ids:
                some = " and ".join(sorted(ids))
                raise UsageError(f"Several letters' ids begin with {prefix!r}, such as {some}. Give more of it.")
            if ids and prefix not in ids:
                self._ids = self._ids - {prefix} | ids

    def takes(self, letter: DeadLetter) -> bool:
        self._jobs.add(letter.job)
        named = self._ids & {letter.id, letter.message_id.lower()}
        if taken := self._job in (None, letter.job) and bool(named or not self._ids):
            self._found |= named
        return taken

    def check(self) -> None:
        if self._job is not None and self._job not in self._jobs:
            raise UsageError(f"There is no job {self._job!r:.60}. {did_you_mean(self._job, self._jobs)}")
        if missing := self._ids - self._found:
            raise PerennialError(
                f"There is no dead letter {', '.join(sorted(missing))}. `dead list` gives their ids, and the first"
                f" {SHORTEST_PREFIX} or more characters will do."
            )


def _summary(letter: DeadLetter) -> dict[str, Any]:
    return {
        name: value
        for name, value in msgspec.structs.asdict(letter).items()
        if name not in ("body", "traceback", "headers", "types")
    }


def list_letters(arguments: Namespace) -> int:
    """Prints only once the queue is free again, so that a pager cannot keep other commands waiting."""
    app, spec = running_app.find(arguments)
    choice, jobs = _Choice(spec, [], arguments.job), {"job"}

    def visit(batch: list[Held]) -> None:
        for letter in (held.letter for held in batch if choice.takes(held.letter)):
            jobs.add(safe(letter.job))
            summaries.add(letter.id, msgspec.json.encode(_summary(letter)), letter.died.timestamp())

    with Spool() as summaries:
        go_through(app, visit)
        choice.check()
        if not summaries:
            print("[]" if arguments.json else "No dead letters.")
        elif arguments.json:
            _print_array(summaries)
        else:
            _print_rows(summaries, max(map(cell_len, jobs)))
    return 0


def _print_array(summaries: Spool) -> None:
    for index, summary in enumerate(summaries):
        print(",\n" if index else "[\n", textwrap.indent(msgspec.json.format(summary).decode(), "  "), sep="", end="")
    print("\n]")


def _print_rows(summaries: Spool, job_width: int) -> None:
    def print_row(id: str, job: str, died: str, attempts: object, error: str) -> None:
        padded = safe(job) + " " * (job_width - cell_len(safe(job)))
        print_with_remark(f"{safe(id):16}  {padded}  {died:19}  {attempts!s:8}", safe(error))

    print_row("id", "job", "died (UTC)", "attempts", "error")
    for each in map(msgspec.json.decode, summaries):
        print_row(each["id"], each["job"], each["died"][:19].replace("T", " "), each["attempts"], each["error"])


def show(arguments: Namespace) -> int:
    app, spec = running_app.find(arguments)
    choice, latest = _Choice(spec, [arguments.id], None), list[DeadLetter]()
    choice.complete_ids(app)

    def visit(batch: list[Held]) -> None:
        chosen = [*latest, *(held.letter for held in batch if choice.takes(held.letter))]
        latest[:] = sorted(chosen, key=lambda letter: letter.died.timestamp())[-1:]

    go_through(app, visit)
    choice.check()
    (letter,) = latest
    body = letter.body.decode(errors="backslashreplace")
    if arguments.json:
        print_json(
            _summary(letter)
            | {
                "traceback": letter.traceback,
                "headers": letter.headers,
                "body": body,
                "body_base64": base64.b64encode(letter.body).decode(),
            }
        )
        return 0
    print_table(
        (
            _summary(letter) | {f"header {name}": value for name, value in letter.headers.items()} | {"body": body}
        ).items()
    )
    print("", *map(safe, letter.traceback.splitlines()), sep="\n")
    return 0


# Deals with the letters that it can, and adds their ids to the spool.
_Handle = Callable[[list[DeadLetter], Spool], None]


def drop(arguments: Namespace) -> int:
    return _take_out(arguments, "dropped", _Dropper)


def replay(arguments: Namespace) -> int:
    return _take_out(arguments, "replayed", _Replayer)


class _Dropper:
    def __init__(self, app: App, spec: AppSpec) -> None:
        pass

    def __call__(self, letters: list[DeadLetter], done: Spool) -> None:
        for letter in letters:
            done.add(letter.id)


class _Replayer:
    def __init__(self, app: App, spec: AppSpec) -> None:
        self._app, self._jobs = app, {job.name: job for job in spec.jobs}
        self._triggered: set[str] = set()

    def __call__(self, letters: list[DeadLetter], done: Spool) -> None:
        """A letter is done once the broker or the supervisors have its work."""
        messages, sent = [], []
        for letter in letters:
            job = self._jobs.get(letter.job)
            if job and job.kind in ("task", "subscriber") and letter.kind == "task":
                # A replay that was killed may have sent it already. As twins, with the same round, only one will run.
                round = digest(_death(letter))
                again = Envelope(
                    letter.body, letter.message_id, int(time.time()), round=round, twin=True, replayed=True
                )
                again.types, again.headers = letter.types, letter.headers
                messages.append((self._app.topology.task(job.name, job.event), again.pack()))
                sent.append(letter.id)
            elif job and job.kind == letter.kind == "loop" and letter.attempts:
                if job.name not in self._triggered:
                    note(orders.give(self._app, job, "trigger")[1])
                    self._triggered.add(job.name)
                done.add(letter.id)
        try:
            self._app.destination.send(messages)
        except BrokerUnavailable as error:
            for id in sent[: error.confirmed]:
                done.add(id)
            raise
        for id in sent:
            done.add(id)


def _death(letter: DeadLetter) -> str:
    return f"{letter.id} {letter.died.timestamp()}"


def _take_out(arguments: Namespace, verb: str, handler: Callable[[App, AppSpec], _Handle]) -> int:
    if not (arguments.ids or arguments.job or arguments.all) or (arguments.all and arguments.ids):
        raise UsageError(f"Say which letters to {arguments.command}: their ids, --job JOB, or --all.")
    app, spec = running_app.find(arguments)
    choice, handle, kept_by_job = _Choice(spec, arguments.ids, arguments.job), handler(app, spec), Counter[str]()
    choice.complete_ids(app)

    def visit(batch: list[Held]) -> None:
        chosen = [held for held in batch if choice.takes(held.letter)]
        new = [held.letter for held in chosen if held.letter.id not in done]
        try:
            handle(list({letter.id: letter for letter in new}.values()), done)
        finally:
            for letter in new:
                if letter.id in done:
                    deaths.add(_death(letter))
            for held in chosen:  # what we have replayed may have died again by now, with the same id, and must stay
                held.remove = held.letter.id in done if arguments.command == "drop" else _death(held.letter) in deaths
        kept_by_job.update(letter.job for letter in new if letter.id not in done and kept.add(letter.id))

    purged = 0
    with Spool() as done, Spool() as deaths, Spool() as kept:
        try:
            go_through(app, visit)
        except Alarm:  # the letters may be what has filled the disk, so dropping them all must still work
            if arguments.command != "drop" or arguments.ids or arguments.job or (removed := purge(app)) is None:
                raise
            purged = removed
        finally:
            number = len(done) + purged
            answer(arguments, {verb: number}, f"{verb.capitalize()} {plural(number, 'dead letter')}.")
    choice.check()
    for job, number in kept_by_job.items():
        kept_of = f"{plural(number, 'letter')} of {job!r}"
        note(f"Kept {kept_of}: no job of this app can run them. Bring it back, or drop them.")
    return 1 if kept_by_job else 0
