"""Beat entries give the same slots as in Celery."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from celery import Celery
from celery.schedules import crontab, schedule
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from actors import UsageError
from actors import options as check
from actors.celery import adopt
from actors.celery.beat import timing_of
from actors.testing import Sandbox
from tests.celery.tasks import declare

ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Asia/Kolkata", "Australia/Lord_Howe"]
APPS = {zone: Celery(set_as_current=False, fixups=[], changes={"timezone": zone}) for zone in ZONES}


def field(least, most):
    number = st.integers(least, most)
    return st.one_of(
        st.just("*"),
        number,
        st.sets(number, min_size=1, max_size=6),
        st.builds("*/{}".format, st.integers(1, most)),
        st.builds("{}-{}".format, number, number),  # Celery lets a range wrap around
    )


def celerys_next(fields, zone, after):
    last = datetime.fromtimestamp(after, ZoneInfo(zone))
    return after + crontab(**fields, app=APPS[zone], nowfun=lambda: last).remaining_estimate(last).total_seconds()


def is_near_a_clock_change(slot, zone):
    return len({datetime.fromtimestamp(slot + shift, ZoneInfo(zone)).utcoffset() for shift in (-7200, 7200)}) > 1


@settings(max_examples=400)
@given(
    st.fixed_dictionaries(
        {
            "minute": field(0, 59),
            "hour": field(0, 23),
            "day_of_week": field(0, 6),
            "day_of_month": field(1, 31),
            "month_of_year": field(1, 12),
        }
    ),
    st.sampled_from(ZONES),
    st.integers(1_800_000_000, 1_900_000_000),
)
def test_a_crontab_has_celerys_slots_except_where_the_clocks_change(fields, zone, after):
    try:
        theirs = crontab(**fields)
    except ValueError:  # no such day exists
        assume(False)
    ours = check.schedule(timing_of(theirs, ZoneInfo(zone)), "").slots
    for _ in range(8):
        slot = ours.after(after, after)
        expected = celerys_next(fields, zone, after)
        # Celery 5.3 is an hour off if the clocks change at any time before the slot.
        offsets = {datetime.fromtimestamp(each, ZoneInfo(zone)).utcoffset() for each in (after, slot)}
        if len(offsets) == 1 and not any(is_near_a_clock_change(each, zone) for each in (after, slot, expected)):
            assert slot == expected
        after = slot


@pytest.mark.parametrize("period", [90, 90.0, timedelta(seconds=90), schedule(90)])
def test_an_interval_waits_one_period_and_then_sends_its_arguments(celery_app, app, period):
    calls = []
    declare(celery_app, "note", lambda *args, **kwargs: calls.append((args, kwargs)))
    celery_app.conf.beat_schedule = {"a, b": {"task": "note", "schedule": period, "args": [1], "kwargs": {"b": 2}}}
    adopt(celery_app, app)
    with Sandbox(app) as sandbox:
        began = sandbox.now
        sandbox.start(next(job for job in app.jobs.values() if job.kind == "loop"))
        sandbox.advance("200s")
    assert [(run.at - began).seconds for run in sandbox.runs if run.job == "note"] == [90, 180]
    assert calls == [((1,), {"b": 2})] * 2


def test_an_entry_added_by_a_signal_is_a_loop_in_the_apps_zone(celery_app, app):
    celery_app.conf.timezone = "Asia/Kolkata"
    note = declare(celery_app, "note")
    friday_13 = crontab(0, 9, day_of_week="fri", day_of_month=13)
    celery_app.on_after_finalize.connect(
        lambda sender, **_: sender.add_periodic_task(friday_13, note.s(), name="luck"), weak=False
    )
    adopt(celery_app, app)
    with Sandbox(app, now=datetime(2027, 1, 1, tzinfo=UTC)) as sandbox:
        sandbox.start(app.jobs["beat:luck"])
        sandbox.advance("365d")
    assert [run.at for run in sandbox.runs if run.job == "note"] == [datetime(2027, 8, 13, 3, 30, tzinfo=UTC)]


@pytest.mark.parametrize(
    ("entry", "phrase"),
    [
        ({"task": "nose", "schedule": 5}, "no task 'nose'.*Did you mean 'note'"),
        ({"task": "note", "schedule": "daily"}, "cannot be read. Give seconds"),
        ({"task": "note", "schedule": schedule(5, relative=True)}, "cannot be read"),
        ({"task": "note", "schedule": crontab(nowfun=datetime.now)}, "cannot be read"),
        ({"task": "note"}, "cannot be read"),
        ("note", "not a dict"),
    ],
)
def test_a_bad_entry_is_refused_at_load_with_the_fix(celery_app, app, entry, phrase):
    declare(celery_app, "note")
    celery_app.conf.beat_schedule = {"nightly": entry}
    adopt(celery_app, app)
    with pytest.raises(UsageError, match=f"'nightly'.*{phrase}.*beat=False"):
        app.spec()


def test_beat_false_declares_no_loop(celery_app, app):
    celery_app.conf.beat_schedule = {"nightly": {"task": "nose", "schedule": "daily"}}
    adopt(celery_app, app, beat=False)
    assert [job for job in app.spec().jobs if job.kind == "loop"] == []
