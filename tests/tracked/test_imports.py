"""Calls on the store while a supervisor imports the app."""

import pytest


@pytest.mark.slow_on_sqlite
def test_a_schedule_made_at_import_runs_and_leaves_the_template_safe_to_fork(keyed):
    keyed.install("schedule_at_import")
    host = keyed.start()
    keyed.wait_for("report")
    assert "imports it anew" not in host.log
