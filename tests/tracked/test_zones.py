"""A stored schedule's zone must mean the same on every host. A rule that a host cannot read fails alone."""

from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

import pytest

from actors import App, UsageError
from actors.testing import Sandbox

MIDNIGHT = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture
def report():
    return App("shop").task(lambda: None, name="report", track=True)


@pytest.mark.parametrize(
    ("tz", "hours"),
    [
        (timezone(timedelta(hours=2)), 7),
        (timezone(timedelta(hours=2), "CET"), 7),
        (timezone(-timedelta(hours=3, minutes=30)), 12.5),
        (ZoneInfo("Europe/Berlin"), 8),
        (ZoneInfo("EST"), 14),
    ],
)
def test_a_schedule_runs_in_the_zone_that_it_was_given(report, tz, hours):
    with Sandbox(report.app, now=MIDNIGHT) as sandbox:
        report.schedule("daily", cron="0 9 * * *", tz=tz)
        assert report.schedules()[0].next_run == MIDNIGHT + timedelta(hours=hours)
        sandbox.advance("1d")
        assert [run.at for run in sandbox.runs] == [MIDNIGHT + timedelta(hours=hours)]


def test_a_zone_that_has_no_name_is_refused_at_the_call(report):
    class Office(tzinfo):
        pass

    with Sandbox(report.app), pytest.raises(UsageError, match=r"cannot be stored.*Europe/Berlin"):
        report.schedule("daily", cron="0 9 * * *", tz=Office())


def test_a_rule_that_cannot_be_read_fails_alone_until_it_can(report):
    def rename_zone(old, new):
        statement = "update perennial_runs set rule = replace(rule, :old, :new)"
        report.app.destination.store(report.app).use(lambda db: db.execute(statement, old=old, new=new))

    with Sandbox(report.app, now=MIDNIGHT) as sandbox:
        report.schedule("bad", cron="* * * * *", tz="Asia/Tokyo")
        report.schedule("good", cron="* * * * *")
        rename_zone("Asia/Tokyo", "Asia/Newer")  # as if a host with newer tzdata had stored it
        sandbox.advance("2m")
        assert [run.id.partition("@")[0] for run in sandbox.runs] == ["good", "good"]
        bad, good = report.schedules()
        assert (bad.streak, good.streak) == (1, 0)
        assert "Asia/Newer" in bad.error
        rename_zone("Asia/Newer", "Asia/Tokyo")
        sandbox.advance("1m")
        assert [(each.outcome, each.streak) for each in report.schedules()] == [("succeeded", 0)] * 2
