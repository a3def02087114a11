"""The live view, in a real terminal."""

import shutil

import pytest

from actors.messages.topology import Topology
from tests.lab import broker as faults
from tests.lab.terminal import Terminal
from tests.lab.waiting import until

pytestmark = pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")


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


def test_among_100_long_names_trouble_stays_in_sight_a_filter_finds_a_job_and_enter_opens_it(site):
    site.install("supervisor/hundred_long_names")
    with Terminal(site) as terminal:
        terminal.shows("of 100 jobs: 100 idle")
        site.python("""
            app.jobs["shop.support.refunds.sync"].send(order_id=4711, code="1 / 0")
            app.jobs["shop.support.refunds.sync"].send(order_id=4712, code="gate('never')")
        """)
        terminal.shows(" run 2s ")
        terminal.press("End")
        names = [line.split()[0] for line in terminal.shows("↑88 of 100").splitlines()[2:14]]
        assert (names[0], len(set(names))) == ("shop.support.refunds.sync", 12)
        terminal.press("/", "support.ref", "Enter")
        terminal.shows("5 of 100 jobs match /support.ref")
        terminal.press("Home", "/", "Space", "sync", "Enter", "Enter")
        terminal.shows("in gate")
        terminal.shows("1 ZeroDivisionError")
        assert '{"order_id":4712' in terminal.shows('{"order_id":4711')
        terminal.press("Left", "Escape")
        terminal.shows("of 100 jobs: 99 idle, 1 running")
