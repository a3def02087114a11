"""`runs list`, `show`, `cancel`, `retry`, `drop` and `move`. They need the store, and no broker."""

import dataclasses
from argparse import Namespace
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec

from actors.client import runs
from actors.client.tracking import clean_id
from actors.durations import seconds, show
from actors.errors import UnknownRun, UsageError
from actors.store import tables
from actors.store.database import Database
from actors.store.keys import KEEP_KEYS
from actors.store.rows import Details
from actors.store.status import ENDINGS, RunStatus
from actors.tracked import moving, pruning
from supervisor.commands import left_behind, running_app
from supervisor.commands.failed_parts import FailedParts
from supervisor.commands.output import answer, note, print_json
from supervisor.commands.run_rows import STATES, Filter, RunRows, by_job, cancel_pages, short_id
from supervisor.commands.store_access import open_store, stored_job, wake
from supervisor.commands.values import PREFIX_HINT, SHORTEST_PREFIX, complete_id, count_of, job_of_kind, words_among
from supervisor.terminal.table import print_table
from supervisor.text import plural

Run = RunStatus[str]
_LISTED = 50
_SKIPPED = {
    "superseded": "that a later send superseded, whose arguments are out of date",
    "sent on": "that `runs move` sent on as messages, which would run twice",
}


def _age(text: str | None, flag: str) -> float | None:
    return None if text is None else seconds(text, flag, least=0)


class _Choice:
    """The runs that the command line names, by their ids or by filters."""

    def __init__(self, arguments: Namespace, states: Sequence[str]) -> None:
        """`states` are the states to select if neither ids nor --state are given."""
        given = vars(arguments)
        self.ids: list[str] = given.get("ids", [])
        self.count = count_of(given.get("count"))
        self.states = words_among(given.get("state") or [], STATES, "--state")
        older = _age(given.get("older_than"), "--older-than")
        newer = _age(given.get("newer_than"), "--newer-than")
        is_filtered = bool(self.count or older is not None or newer is not None)
        if self.ids and (is_filtered or given.get("all")):
            raise UsageError("Give ids or filters, not both. Only --job and --state go with ids.")
        if given.get("all") is False and not (self.ids or is_filtered or self.states or arguments.job):
            raise UsageError(f"Say which runs to {arguments.command}: their ids, filters such as --job JOB, or --all.")
        self.app, self.spec = running_app.find(arguments)
        self.db = open_store(self.app)
        self.rows = RunRows(self.db)
        job = None if arguments.job is None else stored_job(arguments.job, self.spec, self.db, self.rows.has_job)
        self.filter = Filter(self.states or states, job, older, newer)
        self._left: list[Run] = []  # the named runs that the command cannot act on, because of their state

    def named(self) -> list[Run]:
        """Returns the runs whose ids were given. It raises for an unknown id, so call it before changing anything."""
        return list({(run.job, run.id): run for id in self.ids for run in self._with_id(clean_id(id))}.values())

    def _with_id(self, id: str) -> list[Run]:
        """Finds the runs with this id, or else with this prefix. The id may be written as a UUID, with dashes."""
        spellings = dict.fromkeys([id, id.lower().replace("-", "")])
        may_be_prefix = len(id.replace("-", "")) >= SHORTEST_PREFIX
        for by_prefix in (False, True) if may_be_prefix else (False,):
            for spelling in spellings:
                named = self.rows.named(spelling, by_prefix=by_prefix)
                found = [run for run in named if self.filter.job in (None, run.job)]
                if whole := complete_id(spelling, {run.id for run in found}, "runs"):
                    return [run for run in found if run.id == whole]
        owner = self.filter.job or self.app.name
        raise UnknownRun(f"{owner} has no run {id!r:.60}. `runs list` gives their ids, and {PREFIX_HINT}.")

    def pages(self, allowed: Sequence[str], verb: str) -> Iterable[list[Run]]:
        """Returns the chosen runs in pages. `allowed` are the states that the command can act on."""
        if wrong := set(self.states) - set(allowed):
            raise UsageError(f"A run that is {min(wrong)} cannot be {verb}. --state takes {', '.join(allowed)} here.")
        if not self.ids:
            return [self.rows.first(self.filter, self.count)] if self.count else self.rows.pages(self.filter)
        named = self.named()
        self._left = [run for run in named if run.state not in (self.states or allowed)]
        return [[run for run in named if run not in self._left]]

    def tell_of_those_left(self, hints: dict[str, str]) -> int:
        """Prints the named runs that were skipped because of their state, with any hint. Returns the exit status."""
        for run in self._left:
            hint = hints.get(run.state, "")
            note(f"Left {short_id(run.id)} of {run.job}, whose state is {run.state}. {hint}".rstrip())
        return 1 if self._left else 0


def list_runs(arguments: Namespace) -> int:
    choice = _Choice(arguments, STATES)
    most = choice.count or _LISTED
    found = choice.rows.first(choice.filter, most + 1)
    now = choice.rows.now()
    if arguments.json:
        print_json([_summary(run) for run in found[:most]])
    elif not found:
        print("No runs.")
    else:
        rows = [
            (short_id(run.id), run.job, run.state, show(max(0, round(now - run.sent.timestamp()))), _remark(run, now))
            for run in found[:most]
        ]
        print_table([("id", "job", "state", "age", ""), *rows], cut=True)
    if len(found) > most:
        note(f"There are more than {most:,}. Choose with --state or --job, or raise --count.")
    return 0


def _remark(run: Run, now: float) -> str:
    parts = [f"attempt {run.attempt}"] if run.attempt > 1 and not run.has_ended else []
    if run.state == "waiting" and not run.due:
        parts.append("after other runs")
    elif run.state == "waiting" and run.due and run.due.timestamp() > now:
        parts.append(f"due in {show(run.due.timestamp() - now)}")
    elif run.state == "running" and run.progress:
        parts.append(str(run.progress))
    return ", ".join(filter(None, [*parts, run.error]))


def _summary(run: Run) -> dict[str, Any]:
    return {field.name: getattr(run, field.name) for field in dataclasses.fields(run) if field.name != "result"}


def show_run(arguments: Namespace) -> int:
    choice = _Choice(arguments, STATES)
    run, *others = choice.named()
    if others:
        jobs = ", ".join(each.job for each in (run, *others))
        raise UsageError(f"That event has a run in each of {jobs}. Choose one with --job.")
    body, details, key, is_cancelled = choice.rows.inputs(run)
    arguments_text = bytes(body).decode(errors="backslashreplace")
    headers = Details.read(details).headers or {}
    result = (
        msgspec.json.decode(run.result.partition("\n")[0], type=dict[str, msgspec.Raw])["result"]
        if run.result
        else None
    )
    after = runs.awaited_by(choice.db, run.job, run.id)
    fields = _summary(run) | {
        "key": key or None,
        "stopping": bool(is_cancelled) and not run.has_ended,
        "body": arguments_text,
    }
    if arguments.json:
        print_json(fields | {"result": result, "headers": headers, "after": [_summary(each) for each in after]})
        return 0
    for name in ("sent", "due", "started", "ended"):
        fields[name] = fields[name] and f"{fields[name]:%Y-%m-%d %H:%M:%S} UTC"
    fields |= {"result": result and bytes(result).decode()} | {f"header {name}": text for name, text in headers.items()}
    awaited = [("after", f"{short_id(each.id)} of {each.job}: {each.state}") for each in after]
    print_table([*((name, value) for name, value in fields.items() if value), *awaited])
    return 0


def cancel(arguments: Namespace) -> int:
    choice = _Choice(arguments, ("running", "waiting"))
    done = cancel_pages(choice.db, choice.pages(("running", "waiting"), "cancelled"))
    if done.to_wake:
        wake(choice.app, done.to_wake)
    asked = f", and asked {plural(done.stopping, 'run')} under way to stop" if done.stopping else ""
    text = f"Cancelled {plural(done.ended, 'waiting run')}{asked}."
    answer(arguments, {"cancelled": done.ended, "stopping": done.stopping}, text)
    return choice.tell_of_those_left({})


def _forestall_letters(db: Database, job: str, ids: list[str]) -> None:
    """Marks these dead runs, so that a dead letter of theirs that is still in the broker is discarded, not stored."""
    db.lock(tables.waits.LOCK)
    db.queue(tables.letters.MARK_OBSOLETE, job=job, ids=ids, keep=KEEP_KEYS)


def retry(arguments: Namespace) -> int:
    choice = _Choice(arguments, ["dead"])
    retried = Counter[str]()
    gone: set[str] = set()  # jobs that have runs, and are no longer tracked tasks
    tracked = {job.handler or job.name for job in choice.spec.jobs if job.is_tracked or job.handler}
    allowed = ENDINGS if choice.states else ("dead", "cancelled", "expired")
    choice.filter = dataclasses.replace(choice.filter, with_replaced=False)
    skipped = {} if choice.ids else choice.rows.count_replaced(choice.filter)
    parts = FailedParts(choice.db)
    for page in choice.pages(allowed, "retried"):
        gone |= {run.job for run in page} - tracked
        choice.rows.leave_out(gone)
        for job, ids in by_job([run for run in page if run.job in tracked]).items():
            with choice.db.transaction():
                _forestall_letters(choice.db, job, ids)
                retried[job] += len(runs.retry(choice.db, job, ids, sorted({run.state for run in page})))
            parts.add_joins_among(job, ids)
    if retried:
        wake(choice.app, retried)
    answer(arguments, {"retried": retried.total()}, f"Retried {plural(retried.total(), 'run')}.")
    for why, number in sorted(skipped.items()):
        note(f"Skipped {plural(number, 'run')} {_SKIPPED[why]}. To retry such a run, give its id.")
    parts.warn()
    for job in sorted(gone):
        note(f"Left the runs of {job!r}, which is no tracked task of this app. Bring it back, or move or drop them.")
    return choice.tell_of_those_left({"succeeded": "To repeat it, add --state succeeded."}) or int(bool(gone))


def drop(arguments: Namespace) -> int:
    choice = _Choice(arguments, ["dead"])
    dropped = 0
    for page in choice.pages(ENDINGS, "dropped"):
        for job, ids in by_job(page).items():
            with choice.db.transaction():
                _forestall_letters(choice.db, job, ids)
                dropped += runs.drop(choice.db, job, ids)
    while dropped and pruning.prune_runs(choice.db):
        pass
    answer(arguments, {"dropped": dropped}, f"Dropped {plural(dropped, 'run')}.")
    return choice.tell_of_those_left(dict.fromkeys(("waiting", "running"), "Cancel it first."))


def move(arguments: Namespace) -> int:
    app, spec = running_app.find(arguments)
    db = open_store(app)

    def has_rows(job: str) -> bool:
        return RunRows(db).has_job(job) or bool(db.execute(tables.runs.HAS_SCHEDULES, job=job))

    job = stored_job(arguments.job, spec, db, has_rows)
    moved = Counter[str]()
    if any(each.name == job and each.is_tracked for each in spec.jobs):
        raise UsageError(f"{job} is still a tracked task, and runs its own rows. Deploy the change first.")
    if arguments.to is None and all(each.name != job for each in spec.jobs):
        raise UsageError(f"{job} is no job of this app. Say which task is to have its runs: runs move {job} TASK")
    to = job_of_kind(job if arguments.to is None else arguments.to, spec, "task", "subscriber")
    if to.is_tracked:
        while step := moving.to_tracked_task(db, job, to.name, with_schedules=not to.is_debounced):
            moved += step
    else:
        while sent := moving.to_plain_task(db, job, to.name, app.topology.task(to.name, to.event)):
            moved["run"] += sent
    wake(app, [to.name])
    schedules = moved.pop("schedule", 0)
    what = plural(moved.total(), "run") + (f" and {plural(schedules, 'schedule')}" if schedules else "")
    where = to.name if to.is_tracked else f"the queue of {to.name}"
    answer(arguments, {"runs": moved.total(), "schedules": schedules}, f"Moved {what} of {job} to {where}.")
    left = left_behind.describe(db, job, to)
    for text in left:
        note(text)
    return 1 if left else 0
