"""A secret of a run appears nowhere that an operator or a monitoring service can read."""

import json
import re
import shutil
import subprocess
import sys
import urllib.request

import msgspec
import pytest

from supervisor import Admin
from supervisor.private_broker.ports import Port
from tests.lab.terminal import Terminal
from tests.lab.waiting import until
from tests.protocol.old_stores import query
from tests.web.test_requests import PAGES, SCRIPT, site_for

IBAN = "DE02sesame1203"
PASSWORD = "opensesame&now"


def page(port, path):
    try:
        with urllib.request.urlopen(f"http://127.0.0.1:{port.number}{path}") as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        return error.read().decode()


@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
def test_a_secret_is_in_no_command_view_log_metric_event_or_history_row_and_a_replay_has_it(site, tmp_path):
    store = site.env["STORE_URL"] = str(tmp_path / "store.sqlite3")
    site.install("history/shop")
    port = Port()
    port.release()
    host = site.start("--metrics", str(port.number), "--log", "json", "--log-level", "debug")
    site.healthy()
    with (tmp_path / "tail").open("w") as output:
        command = [sys.executable, "-u", "-m", "supervisor", "jobs.py", "tail"]
        tail = subprocess.Popen(command, cwd=site.folder, env=site.env, stdout=output, stderr=output)
    try:
        until((tmp_path / "tail").read_text)  # it says when it listens
        site.python(f"""
            arguments = dict(order_id=4711, iban={IBAN!r}, login={{"user": "ann", "password": {PASSWORD!r}}})
            for task in plain, tracked, waiting, waiting, returning, returning, crashing:
                task.send(**arguments)
            app.publish(paid, **arguments)
            returning.schedule("monthly", every="30d", arguments=arguments)
            for id in learning.send(fails=True), learning.send(fails=False):
                learning.signal(id, "account", {{"iban": "sesame-of-a-signal"}})
                learning.signal(id, "passcode", "sesame-of-a-named-signal")
        """)
        site.wait_for("told", 5)
        until(lambda: query(store, "select id from perennial_runs where job = 'learning' and state = 'succeeded'"))
        site.wait_for("waits")
        letters = site.letters(5)
        until(lambda: query(store, "select count(*) from perennial_history where job = 'alert'") == [(5,)])
        until(lambda: "dead" in (tmp_path / "tail").read_text())
    finally:
        tail.kill()
        tail.wait()

    commands = [["status"], ["running"], ["running", "--stack"], ["history"], ["dead", "groups"], ["dead", "list"]]
    commands += [["runs", "list"], ["schedules", "list"], ["schedules", "show", "returning", "monthly"]]
    commands += [["dead", "show", letter["id"]] for letter in letters if letter["job"] != "subscriber"]
    commands += [["runs", "show", run["id"]] for run in site.json("runs", "list")]
    commands += [["history", "--id", letters[0]["message_id"]]]
    seen = run_all(site, [[*words, *form] for words in commands for form in ([], ["--json"])])
    seen |= {path: page(port, path) for path in ("/metrics", "/status")}
    seen |= {"log": host.log, "tail": (tmp_path / "tail").read_text()}
    seen |= {"history's rows": str(query(store, "select * from perennial_history"))}
    seen |= {"Sentry": json.dumps(site.marks("event")), "spans": json.dumps(site.marks("process"))}
    paths = [*PAGES, "/jobs/plain", *(f"/failures/letters/{letter['id']}" for letter in letters)]
    paths += [f"/runs/id/{run['id']}?job={run['job']}" for run in site.json("runs", "list")]
    with Admin(site.name, broker=site.env["AMQP_URL"], store=store, state_dir=tmp_path) as admin:
        web = site_for(admin).test_client()
        seen |= {path: web.get(path, headers=SCRIPT).text for path in paths}
        learnt = [admin.runs.get(run.id) for run in admin.runs.find(job="learning").items]
        seen["Admin"] = msgspec.json.encode(learnt).decode()
    with Terminal(site, "--only", "plain,waiting", columns=200, lines=60) as terminal:
        terminal.shows("waiting")
        terminal.press("Enter")
        terminal.shows("--group")
        seen["a job's page"] = terminal.shows("retried")
        terminal.press("Left", "Down", "Enter")
        seen["a run's page"] = terminal.shows('gate("mended")')

    leaks = {name: found for name, text in seen.items() if (found := re.findall(".{0,80}sesame.{0,20}", text))}
    assert not leaks, json.dumps(leaks, indent=1)
    # Each of these had the secret to show.
    for name in "running", "history", "dead list", "log", "tail", "history's rows", "Sentry", "spans":
        assert "***" in seen[name], name
    assert all("***" in seen[path] for path in ("/failures/letters", "/runs", "/runs/running", "/schedules", paths[-1]))
    assert "***" in seen["a job's page"]
    assert "***" in seen["a run's page"]
    quotes = [step.value for run in learnt for step in run.steps if step.name == "quote"]
    assert quotes == ['["***","***","***","***"]'] * 2
    (duplicate,) = [entry for entry in json.loads(seen["history --json"]) if entry["outcome"] == "duplicate"]
    assert json.loads(duplicate["arguments"])["order_id"] == 4711
    assert "is a secret" in site.run("history", "--where", f"iban={IBAN}").stderr

    site.open("mended")
    site.ok("dead", "replay", "--job", "plain")
    assert site.wait_for("replayed")[0]["length"] == len(IBAN + PASSWORD)


def run_all(site, commands):
    """Runs the commands in one process, since that is much quicker, and maps each to all that it printed."""
    source = f"""
        import contextlib, io, json
        from supervisor.cli import main
        printed = {{}}
        for words in {commands!r}:
            text = io.TextIOWrapper(io.BytesIO(), write_through=True)
            with contextlib.redirect_stdout(text), contextlib.redirect_stderr(text):
                status = main([{site.name!r}, *words])
            printed[" ".join(words)] = output = text.buffer.getvalue().decode()
            assert status == 0 or words[0] == "status", (words, output)
        print(json.dumps(printed))
    """
    return json.loads(site.python(source, module="os", STATE_DIRECTORY=str(site.folder / "state-a")))
