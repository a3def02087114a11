"""The app's own logging set-up holds in an actor."""

import json

import pytest


def log_of(site, *options):
    """Runs the task `job` once, and gives all that the host has written by the time it has stopped."""
    host = site.start(*options)
    site.ok("send", "job")
    site.wait_for("done")
    host.stop()
    return host.log


def entries_of(site):
    entries = map(json.loads, log_of(site, "--log", "json").splitlines())
    return [entry for entry in entries if entry["job"] == "job"]


@pytest.mark.parametrize("on_start", [False, True])
def test_a_console_handlers_filter_and_level_hold(site, on_start):
    site.install("process/hiding_filter", SETS_UP_ON_START=on_start)
    entries = entries_of(site)
    assert [entry["message"] for entry in entries] == ["the password is ***", "no login", "ValueError: *** is wrong"]
    assert all(entry["traceback"].endswith("ValueError: *** is wrong") for entry in entries[1:])
    assert "hunter2" not in str(entries)


def test_a_formatter_that_redacts_is_not_bypassed_even_on_a_named_logger(site):
    site.install("process/redacting_formatter")
    [entry] = entries_of(site)
    assert (entry["message"], entry["attempt"]) == ("shop: it is ***\nValueError: ***", 1)
    assert "hunter2" not in str(entry)


def test_extra_fields_and_the_loggers_name_reach_the_json_log_within_bounds(site):
    site.install("process/extra_log_fields")
    paid, odd, large = entries_of(site)
    assert (paid["logger"], paid["message"]) == ("shop.orders", "paid")
    assert paid["fields"] == {"order": {"id": 7}, "job": "theirs", "day": "2027-01-02"}
    assert odd["fields"] == {"a": "(it cannot be printed)", "b": "[[...]]", "c": "nan", "d": "?\x9b"}
    assert "field0" in large["fields"]
    assert len(json.dumps(large)) < 17_000
    assert "\x9b" not in site.hosts[0].log


def test_a_line_that_is_json_stays_an_object(site):
    site.install("process/json_log_lines")
    entries = {entry["message"][:10]: entry for entry in entries_of(site)}
    assert entries["logged"]["fields"] == {"event": "logged", "order": 1}
    assert (entries["logged"]["logger"], entries["logged"]["attempt"]) == ("shop", 1)
    assert entries["shown"]["fields"] == {"event": "shown", "order": 2}
    assert entries["serialized"]["fields"]["record"]["extra"] == {"order": 3}
    assert entries["{not json}"]["fields"] is None
    assert len(entries) == 5


def test_a_format_with_fields_of_its_own_is_kept_and_cannot_move_the_cursor(site):
    site.install("process/own_log_format")
    assert "WARNING [job] acme\\x1b[2J\\n hello id=" in log_of(site)
