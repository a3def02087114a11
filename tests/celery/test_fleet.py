"""The manual's order for moving a live fleet, and its way back."""

import contextlib
import subprocess

import pytest

from tests.lab import broker as queues


@contextlib.contextmanager
def celery_worker(site, step):
    """Celery's own worker, which gets a warm shutdown at the end."""
    words = f"-m celery -A jobs.celery_app worker -P solo -n {step}@here --without-mingle --without-gossip"
    command = [site.python_path, *words.split(), "--without-heartbeat"]
    with subprocess.Popen(command, cwd=site.folder, env=site.env | {"STEP": step}) as worker:
        try:
            yield
        finally:
            worker.terminate()


@pytest.mark.slow
def test_nothing_is_lost_or_doubled_on_the_way_there_and_back(site, broker):
    site.install("celery/fleet")

    def produce(step, first, countdown=None):
        site.python(f"produce(range({first}, {first + 10}), {countdown})", STEP=step)

    def wait_for(*firsts):
        for number in (number for first in firsts for number in range(first, first + 10)):
            site.wait_for("second", number=number, timeout=60)

    with celery_worker(site, "old"):
        produce("old", 0)
        produce("old", 10, countdown=25)  # these wait in the old worker, and outlast it
        host = site.start(STEP="new")
        produce("new", 20)
        produce("old", 30)
        wait_for(0, 20, 30)
    with celery_worker(site, "new"):  # it drains Celery's queue, and its retries and next links come to us
        produce("old", 40)
        wait_for(10, 40)
    assert queues.depth(broker, site.name) == 0

    produce("new", 50, countdown=8)  # these wait with us as the way back begins
    with celery_worker(site, "back"):
        site.start(host="b", STEP="back")
        site.healthy(hosts=2, STEP="back")
        assert host.stop() == 0
        produce("back", 60)
        wait_for(50, 60)
        assert site.host("b").stop() == 0
        produce("old", 70)
        wait_for(70)
    queues.delete(broker, site.name)

    for task in "first", "second":
        assert sorted(each["number"] for each in site.marks(task)) == list(range(80))
    ran_by = {(task, each["number"]): each["by"] for task in ("first", "second") for each in site.marks(task)}
    assert [ran_by["first", number] for number in (1, 22, 31, 41, 42, 52, 61)] == [
        *("old", "perennial", "old", "new", "perennial", "perennial", "back")
    ]
    assert [ran_by["second", number] for number in (1, 41, 61)] == ["old", "perennial", "back"]
