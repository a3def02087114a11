"""What the chaos run tells the checker to expect of work in the store, and what it reads back at the end.

It reads as a user would: by `status`, `schedules` and the `dead` command, and from the user's own tables.
"""

import contextlib
import json
import os
import time
from datetime import datetime
from pathlib import Path

import psycopg

from actors import StoreUnavailable, UnknownRun
from tests.lab.entries import read_entry
from tests.lab.probe import is_open, mark, now
from tests.proof import chaos_stored_app as jobs
from tests.proof.chaos_faults import APP
from tests.proof.chaos_stored import UNKNOWN_ZONE

_PATIENCE = 10
_LONGEST_PERIOD = 3  # of a schedule by the calendar
_WORKERS = 2 * 3 * jobs.limited.concurrency  # on three hosts, each of which may be in a reload
_DEBOUNCE = jobs.debounced.debounce
_FEATURES = {
    jobs.credit: {"once": True},
    jobs.square: {"result": True},
    jobs.gather: {"result": True},
    jobs.cancellable: {"result": True},
    jobs.yielding: {"result": True},
    jobs.rekeyed: {"keyed": True},
    jobs.reshaped: {"keyed": True, "longest": 1},
    jobs.debounced: {"result": True, "debounce": _DEBOUNCE.wait, "longest": _DEBOUNCE.longest},
    jobs.audit: {"result": True, "subscriber": True},
    jobs.ledger: {"result": True, "subscriber": True},
}


def declare(write):
    write("task", job="relayed", attempts=jobs.relayed.retry.attempts, once=True, relayed=True)
    write("task", job="fleeting", attempts=jobs.fleeting.retry.attempts)
    for job in jobs.TRACKED:
        features = _FEATURES.get(job, {}) | {"by_release": job in jobs.BY_RELEASE}
        write("tracked", job=job.name, attempts=job.retry.attempts, has_states=True, patience=_PATIENCE, **features)
    write("limit", name="limited", jobs=["limited"], running=2, interval=jobs.limited.limit.interval, workers=_WORKERS)
    for job in "ordered", "ledger", "rekeyed":
        write("limit", name=job, jobs=[job], running=1, ordered=True)
    write("limit", name="debounced", jobs=["debounced"], running=1)
    write("limit", name="perishable", jobs=["perishable"], running=1)
    write("limit", name="resized", jobs=["resized"], running=max(jobs.RESIZED.values()))
    write("limit", name="resident", jobs=["resident", "newcomer"], running=1, only_in={"newcomer": "new"})
    write("limit", name="rekeyed as one", jobs=["rekeyed"], running=1, only_in={"rekeyed": "new"}, one_key=True)
    write("limit", name="reshaped", jobs=["reshaped"], running=1, only_in={"reshaped": "old"})
    for name, schedule in jobs.SCHEDULES.items():
        write("schedule", job="scheduled", name=name, patience=_PATIENCE, period=_LONGEST_PERIOD, **schedule)
    write("schedule", job="scheduled", patience=_PATIENCE, **jobs.HELD_SCHEDULE)
    write("bad schedule", job="scheduled", name=jobs.BAD_SCHEDULE["name"], cause=UNKNOWN_ZONE)


def watch_endings(_):
    """Writes down when the store had each ending, before a repeat can change that. It is one of the run's loads."""
    names = {job.name for job in jobs.TRACKED} - {jobs.scheduled.name, jobs.crowd.name}  # a burst is too many
    returned = set()
    with Path(os.environ["PROBE_FILE"]).open("rb") as history:
        rest = b""
        while not is_open("enough"):
            *lines, rest = (rest + history.read()).split(b"\n")
            ends = [read_entry(line) for line in lines if b'{"what": "end"' in line]
            ends = [end for end in ends if end["what"] == "end"]  # the line may have begun with an unfinished one
            returned |= {(end["job"], end["id"]) for end in ends if end["job"] in names}
            with contextlib.suppress(StoreUnavailable):
                for job, id in list(returned):
                    if ended := _final_entry(job, id).get("ended"):
                        mark("seen ended", job=job, id=id, ended=ended)
                        returned.remove((job, id))
            time.sleep(0.2)


def read_endings(site):
    """As entries: each tracked run's state, each schedule's, and each dead letter."""
    tracked = {job.name for job in jobs.TRACKED} - {jobs.scheduled.name}
    named = [entry for entry in site.marks() if entry["what"] in ("sent", "offered", "start")]
    wanted = site.folder / "tracked-runs.json"
    wanted.write_text(json.dumps(sorted({(entry["job"], entry["id"]) for entry in named if entry["job"] in tracked})))
    states = json.loads(site.python(f"print_states({str(wanted)!r})", module=__name__))
    letters = [_letter_entry(site, letter) for letter in site.json("dead", "list", file=APP)]
    return [entry | {"t": now()} for entry in states + letters]


def print_states(wanted):
    """Runs in a process of its own, which has the store's address."""
    entries = [_final_entry(job, id) for job, id in json.loads(Path(wanted).read_text())]
    for each in jobs.scheduled.schedules():
        fields = {"job": each.job, "name": each.name, "state": each.state, "streak": each.streak, "error": each.error}
        entries.append({"what": "schedule state", **fields})
    print(json.dumps(entries))


def _final_entry(job, id):
    entry = {"what": "final", "job": job, "id": id}
    try:
        status = jobs.app.jobs[job].status(id)
    except UnknownRun:
        return entry | {"state": "unknown"}
    ended = status.ended and _on_the_shared_clock(status.ended)
    return entry | {"state": status.state, "result": status.result, "error": status.error, "ended": ended}


def _letter_entry(site, letter):
    entry = {"what": "dead", "job": letter["job"], "id": letter["message_id"], "error": letter["error"]}
    entry["died"] = _on_the_shared_clock(datetime.fromisoformat(letter["died"]))
    if letter["job"] == "welcome":
        entry["key"] = json.loads(site.json("dead", "show", letter["id"], file=APP)["body"])["user"]
    return entry


def _on_the_shared_clock(moment):
    return now() - (time.time() - moment.timestamp())


def read_tables(url):
    """As entries. Only the database knows which transactions have committed."""
    with psycopg.connect(url) as db:
        return [
            {"what": what, "t": now(), "job": job, "id": id}
            for what, table in (("committed", "sends"), ("effect", "effects"))
            for job, id in db.execute(f"select job, id from {table}")
        ]
