"""`dead list`, `show`, `replay` and `drop`."""

import base64
import contextlib
import itertools
import signal
import time
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from actors import App, DeadLetter, Task
from actors.broker.messages import Envelope, digest, new_id
from actors.errors import PerennialError, UsageError, did_you_mean
from actors.protocol.specs import AppSpec
from supervisor.commands import orders
from supervisor.commands.common import answer, load, note, print_json
from supervisor.commands.dead_queue import DeadQueue
from supervisor.config import find_job
from supervisor.view.table import print_table
from supervisor.view.text import plural, safe

_BATCH = 500


class _Choice:
    """The letters that the command line names."""

    def __init__(self, app: AppSpec, ids: list[str], job: str | None) -> None:
        self._ids, self._job = {id.strip().lower() for id in ids}, job
        self._found: set[str] = set()
        self._jobs = {each.name for each in app.jobs}
        with contextlib.suppress(UsageError):  # a job that has been removed can still have letters
            self._job = job and find_job(job, app).name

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
            raise PerennialError(f"There is no dead letter {', '.join(sorted(missing))}. `dead list` gives their ids.")


def _summary(letter: DeadLetter) -> dict[str, Any]:
    return {
        name: value
        for name, value in msgspec.structs.asdict(letter).items()
        if name not in ("body", "traceback", "headers", "types")
    }


def list_letters(arguments: Namespace) -> int:
    app, spec = load(arguments)
    choice = _Choice(spec, [], arguments.job)
    with DeadQueue(app) as queue:
        letters = list({letter.id: _summary(letter) for letter, _ in queue if choice.takes(letter)}.values())
    choice.check()
    if arguments.json:
        print_json(letters)
    elif letters:
        rows = [(e["id"], e["job"], f"{e['died']:%Y-%m-%d %H:%M:%S}", e["attempts"], e["error"][:200]) for e in letters]
        print_table([("id", "job", "died (UTC)", "attempts", "error"), *rows])
    else:
        print("No dead letters.")
    return 0


def show(arguments: Namespace) -> int:
    app, spec = load(arguments)
    choice = _Choice(spec, [arguments.id], None)
    with DeadQueue(app) as queue:
        letters = [letter for letter, _ in queue if choice.takes(letter)]
    choice.check()
    letter = letters[-1]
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


def drop(arguments: Namespace) -> int:
    return _take_out(arguments, "dropped", lambda *_: lambda letters: {letter.id for letter in letters})


def replay(arguments: Namespace) -> int:
    return _take_out(arguments, "replayed", _Replayer)


class _Replayer:
    def __init__(self, app: App, spec: AppSpec) -> None:
        self._app, self._spec = app, spec
        self._triggered: set[str] = set()

    def __call__(self, letters: list[DeadLetter]) -> set[str]:
        """Replays the letters that it can, and gives their ids once the broker or the supervisors have them."""
        messages, replayed = [], set()
        for letter in letters:
            job = self._app.jobs.get(letter.job)
            if isinstance(job, Task) and letter.kind == "task":
                again = Envelope(
                    letter.body, letter.message_id, int(time.time()), round=digest(new_id()), replayed=True
                )
                again.types, again.headers = letter.types, letter.headers
                messages.append((job.route, again.pack()))
            elif not (job and job.kind == letter.kind == "loop" and letter.attempts):
                continue
            elif job.name not in self._triggered:
                note(orders.give(self._app, job.spec(), "trigger")[1])
                self._triggered.add(job.name)
            replayed.add(letter.id)
        self._app.destination.send(messages)
        return replayed


def _take_out(
    arguments: Namespace, verb: str, handler: Callable[[App, AppSpec], Callable[[list[DeadLetter]], set[str]]]
) -> int:
    if not (arguments.ids or arguments.job or arguments.all) or (arguments.all and arguments.ids):
        raise UsageError(f"Say which letters to {arguments.command}: their ids, --job JOB, or --all.")
    app, spec = load(arguments)
    choice, handle = _Choice(spec, arguments.ids, arguments.job), handler(app, spec)
    done, kept = set[str](), Counter[str]()
    try:
        with DeadQueue(app) as queue:
            for batch in _batches((letter, tag) for letter, tag in queue if choice.takes(letter)):
                with _uninterrupted():
                    done |= handle(list({letter.id: letter for letter, _ in batch if letter.id not in done}.values()))
                    for letter, tag in batch:
                        if letter.id in done:
                            queue.remove(tag)
                        else:
                            kept[letter.job] += 1
    finally:
        answer(arguments, {verb: len(done)}, f"{verb.capitalize()} {plural(len(done), 'dead letter')}.")
    choice.check()
    for job, number in kept.items():
        kept_of = f"{plural(number, 'letter')} of {job!r}"
        note(f"Kept {kept_of}: no job of this app can run them. Bring it back, or drop them.")
    return 1 if kept or not queue.complete else 0


def _batches(items: Iterator[tuple[DeadLetter, int]]) -> Iterator[list[tuple[DeadLetter, int]]]:
    while batch := list(itertools.islice(items, _BATCH)):
        yield batch


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Puts off Ctrl-C, which between the send and the acknowledgement would leave a letter to be replayed twice."""
    caught: list[int] = []
    before = {number: signal.signal(number, lambda *_: caught.append(1)) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    if caught:
        raise KeyboardInterrupt
