"""The live view, in a real terminal."""

import shlex
import shutil
import subprocess
import sys

import pytest

from actors.messages.topology import Topology
from tests.lab import broker as faults
from tests.lab.waiting import until

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")


class Terminal:
    def __init__(self, site):
        self._site = site
        run = f"{shlex.quote(sys.executable)} -m supervisor jobs.py"
        script = f"trap : INT; stty -g >before; echo earlier output; {run}; echo status $?; stty -g >after; read line"
        self._tmux("new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", script)

    def _tmux(self, *words):
        command = ["tmux", "-u", "-f", "/dev/null", "-S", "tmux.socket", *words]
        return subprocess.run(command, cwd=self._site.folder, env=self._site.env, capture_output=True, text=True).stdout

    def shows(self, text):
        screen = lambda: self._tmux("capture-pane", "-p")  # noqa: E731
        return until(lambda: text in (now := screen()) and now, 60, lambda: f"{text!r} in\n{screen()}")

    def press(self, *keys):
        self._tmux("send-keys", *keys)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._tmux("kill-server")


def test_it_shows_a_reseed_obeys_keys_and_leaves_the_terminal_as_it_found_it(site, broker):
    site.install("supervisor/steady_and_broken")
    with Terminal(site) as terminal:
        screen = terminal.shows("[red]plain[/red] \\x1b[2J text")
        assert screen.splitlines()[1].split() == [
            "job",
            "state",
            "next",
            "last",
            "runs",
            "fail",
            "restarts",
            "reseeds",
            "cpu",
            "mem",
        ]
        assert "broker up" in screen
        faults.lose_a_timer(broker, Topology(site.name).timer_queues()[:3])
        terminal.shows("steady reseeded")
        terminal.press("p")
        terminal.shows("steady paused")
        terminal.press("r")
        terminal.shows("steady resumed")
        terminal.press("Down", "t")
        site.wait_for("ran", 2)
        terminal.press("e")
        terminal.shows('raise ValueError("a telling message")')
        terminal.press("C-c")
        assert terminal.shows("status 0").startswith("earlier output")
        until(lambda: (site.folder / "after").exists() and (site.folder / "after").read_text())
    assert (site.folder / "after").read_text() == (site.folder / "before").read_text()


def test_200_jobs_scroll_and_a_closed_terminal_stops_the_supervisor(site):
    site.install("supervisor/screenfuls_of_jobs")
    with Terminal(site) as terminal:
        assert "job_199" not in terminal.shows("of 200 jobs: 200 idle")
        terminal.press("End")
        assert "Ctrl-C stop" in terminal.shows("job_199")
    until(lambda: site.json("status")["problems"] == ["no supervisor is running"])
