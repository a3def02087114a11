"""Long work in real actors: over deaths, timeouts and a reload. Its rules are tested in a sandbox."""

import pytest


@pytest.mark.slow_on_sqlite
def test_long_work_outlasts_deaths_timeouts_and_a_reload(keyed):
    keyed.install("tracked/long_work")
    host = keyed.start()
    ids = keyed.python("print(pipeline.send(), backfill.send(), stuck.send(), crashing.send())").split()
    keyed.python(f"""
        from tests.lab.waiting import until
        assert stuck.wait("{ids[2]}", "30s") == "slow"
        assert crashing.wait("{ids[3]}", "40s") == [0, 1, 4, 9]
        until(lambda: pipeline.status("{ids[0]}").due is None)
    """)
    keyed.wait_for("item")
    keyed.install("tracked/long_work", VERSION=2)
    host.reload()
    last = keyed.python(f"""
        print(backfill.wait("{ids[1]}", "30s"))
        assert pipeline.signal("{ids[0]}", "approved", True)
        assert pipeline.wait("{ids[0]}", "30s") == ["first", True, "last"]
    """)
    assert [each["item"] for each in keyed.marks("item")] == list(range(1, int(last) + 1))
    assert sorted(each["number"] for each in keyed.marks("square")) == [0, 1, 2, 3]
    assert sorted(each["name"] for each in keyed.marks("step")) == ["a", "b", "before", "c", "first", "last", "slow"]
    assert keyed.marks("step", name="last")[0]["version"] == 2
