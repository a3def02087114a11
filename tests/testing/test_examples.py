"""The examples work as their first lines say."""

import contextlib
import re
import runpy
import sqlite3
import subprocess
import sys
from datetime import date

from actors.testing import Sandbox
from tests.lab.site import ROOT
from tests.lab.waiting import until

EXAMPLES = ROOT / "examples"


def run(site, script, *words, **env):
    command = [sys.executable, EXAMPLES / script, *words]
    return subprocess.run(command, env=site.env | env, cwd=site.folder, capture_output=True, text=True, check=False)


def test_an_upload_fans_out_and_joins(site):
    site.env["UPLOAD_DATABASE"] = str(site.folder / "upload.db")
    for name, content in {"a.txt": b"one two three", "b.png": b"\xff", "c.txt": b"four"}.items():
        (site.folder / name).write_bytes(content)
    site.start(file=str(EXAMPLES / "upload" / "jobs.py"))
    site.healthy(file=str(EXAMPLES / "upload" / "jobs.py"))
    assert run(site, "upload/upload.py", "a.txt", "missing").stderr.startswith("Nothing was uploaded")
    report = "a.txt: 3 words\nb.png: Reject: it is not text\nc.txt: 1 words\nIn all: 4 words"
    assert run(site, "upload/upload.py", "a.txt", "b.png", "c.txt").stdout == f"{report}\n"
    with contextlib.closing(sqlite3.connect(site.env["UPLOAD_DATABASE"])) as db:
        assert db.execute("select text from reports").fetchall() == [(report,)]


def test_lost_timers_come_back(site):
    host = site.start("--only", "watch_load", file=str(EXAMPLES / "tasks.py"))
    until(lambda: re.match("Timers thrown away: [1-9]", run(site, "lose_timers.py").stdout), 30, "a timer to lose")
    until(lambda: run(site, "lose_timers.py") and "reseed" in host.log, 30, "a reseed")


def test_losing_timers_names_what_is_wrong(offline):
    for env, cause in ({}, "No broker is running"), ({"AMQP_URL": "amqp://127.0.0.1:1"}, "cannot be reached"):
        done = run(offline, "lose_timers.py", **env)
        assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (1, True, False), done.stderr


def test_a_document_is_published_once_it_is_approved(capsys):
    publish = runpy.run_path(EXAMPLES / "approval.py")["publish"]
    with Sandbox(publish.app) as sandbox:
        approved, ignored = publish.send("Prices fall. More soon."), publish.send("Prices rise.")
        sandbox.advance("1d")
        publish.signal(approved, "verdict", {"approved": True, "by": "Ada"})
        assert [publish.wait(approved), publish.wait(ignored)] == ["published", "nobody has answered"]
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["Please", "Please", "Published,"]


def test_a_backfill_that_is_interrupted_repeats_no_day(capsys):
    backfill = runpy.run_path(EXAMPLES / "backfill.py")["rebuild_totals"]
    with Sandbox(backfill.app) as sandbox:
        sandbox.interrupt(backfill, after_each_step=True)
        backfill.wait(backfill.send(date(2024, 2, 28), date(2024, 3, 1)))
    assert [line[-5:] for line in capsys.readouterr().out.splitlines()] == ["02-28", "02-29", "03-01"]
