"""`running`: what is under way, and where each run is in its code."""

import os

import psutil

from supervisor import Admin


def test_it_shows_where_each_kind_of_run_is_and_harms_none_even_if_its_actor_cannot_answer(site, broker):
    site.install("supervisor/stuck_in_every_way")
    os.mkfifo(site.folder / "fifo")
    site.start()
    site.python("""
        charge.send(4711, "4111 1111", "hunter2")
        threaded.send("left")
        threaded.send("right")
        beside_threads.send()
        awaiting.send(False)
        holding_the_gil.send()
    """)
    site.wait_for("start", 7)
    site.python("awaiting.send(True)")
    site.wait_for("start", 8)
    with Admin(site.name, broker=broker.url, state_dir=site.folder / "state-a") as admin:
        found = admin.running(stack=True)
        runs = {f"{run.job} {run.arguments}".strip(): run for run in found.runs}
        assert (found.total, found.problems) == (8, [])
        assert [run.age for run in found.runs] == sorted((run.age for run in found.runs), reverse=True)
        for name, place in {
            "nightly": "in call_the_bank",
            'charge {"order_id":4711,"card":"***","password":"***"}': "in call_the_bank",
            'threaded {"way":"left"}': "# left",
            'threaded {"way":"right"}': "# right",
            "beside_threads {}": "in poll_the_bank",
            'awaiting {"blocks":false}': "in poll_the_bank",
            'awaiting {"blocks":true}': "in call_the_bank",
        }.items():
            assert place in runs[name].stack
            assert runs[name].stack.splitlines()[0].endswith(f"in {runs[name].job}")
        assert "holds the GIL" in runs["holding_the_gil"].note
        assert [run.id for run in admin.running(id=runs["nightly"].id[:9]).runs] == [runs["nightly"].id]
        assert (len((some := admin.running("threaded", count=1)).runs), some.total) == (1, 2)

        frozen = psutil.Process(runs["nightly"].pid)
        frozen.suspend()
        try:
            assert "frozen" in admin.running("nightly", stack=True).runs[0].note
        finally:
            frozen.resume()
    assert "Did you mean 'charge'" in site.run("running", "--job", "charg").stderr
    site.open("bank")
    (site.folder / "fifo").write_text("x")
    assert [end["attempt"] for end in site.wait_for("end", 8)] == [1] * 8
    assert len(site.marks("start")) == 8
