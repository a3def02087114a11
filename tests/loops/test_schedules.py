"""Calendars, missed slots and jitter."""

import itertools
import os
import re
import shutil
import subprocess
import zoneinfo
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from actors import UsageError
from actors.options import schedule
from actors.scheduling import cron
from actors.scheduling.schedules import MOST_CAUGHT_UP


def stamp(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()


def slots(line, tz, after):
    return cron.times(cron.clean(line), cron.zone(tz), stamp(after))


@pytest.mark.parametrize(
    ("line", "tz", "after", "expected"),
    [
        ("0 17 * * *", "America/New_York", "2024-11-02", ["2024-11-02 21:00", "2024-11-03 22:00", "2024-11-04 22:00"]),
        ("4 16 * * *", "America/New_York", "2025-03-08", ["2025-03-08 21:04", "2025-03-09 20:04"]),
        ("30 * * * *", "Europe/Helsinki", "2017-10-29 01:45", ["2017-10-29 02:30"]),
        ("30 2 * * *", "Europe/Berlin", "2026-10-25", ["2026-10-25 00:30", "2026-10-26 01:30"]),
        ("30 2 * * *", "Europe/Berlin", "2026-10-25 01:10", ["2026-10-26 01:30"]),
        ("0 30 2 * * *", "Europe/Berlin", "2026-10-25", ["2026-10-25 00:30", "2026-10-26 01:30"]),
        ("30 2 * * *", "Europe/Berlin", "2026-03-29", ["2026-03-29 01:00", "2026-03-30 00:30"]),
        ("0 0 29 2 *", "UTC", "2026-01-01", ["2028-02-29"]),
        ("0 0 l * *", "UTC", "2026-02-01", ["2026-02-28", "2026-03-31"]),
        ("  0\t9 ? January Sat - SUN\r\n", " utc ", "2026-01-01", ["2026-01-03 09:00", "2026-01-04 09:00"]),
        ("0 9, 17 * * Monday", "america/new york", "2026-01-01", ["2026-01-05 14:00", "2026-01-05 22:00"]),
        (" @Daily", "UTC", "2026-01-01", ["2026-01-02"]),
        ("daily", "Z", "2026-01-01", ["2026-01-02"]),
        ("*/60 3 * * fri-sun,mon", "UTC", "2026-01-04 12:00", ["2026-01-05 03:00", "2026-01-09 03:00"]),
    ],
)
def test_slots_fall_where_a_crontab_puts_them(line, tz, after, expected):
    assert list(itertools.islice(slots(line, tz, after), len(expected))) == list(map(stamp, expected))


def test_a_day_of_the_month_and_a_day_of_the_week_add_up():
    assert (
        len(
            list(itertools.takewhile(lambda slot: slot < stamp("2027-01-01"), slots("0 0 13 * 5", "UTC", "2025-12-31")))
        )
        == 61
    )


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"cron": "0 0 31 4 *"}, "never comes"),
        ({"cron": "60 * * * *"}, "bad minute field, '60'. It takes 0-59"),
        ({"cron": "0 0 * * funday"}, "bad day-of-week field"),
        ({"cron": "0 3 * * * /usr/bin/backup --all"}, "no command"),
        ({"cron": "0 3 * * * /usr/bin/backup"}, "no command"),
        ({"cron": "@dayly"}, "Did you mean '@daily'"),
        ({"cron": "@daily", "tz": "Europe/Berln"}, "Did you mean 'Europe/Berlin'"),
        ({"cron": "@daily", "tz": "Tokyo"}, "Did you mean 'Asia/Tokyo'"),
        ({"cron": "@daily", "missed": "al"}, "Did you mean 'all'"),
        ({"every": 1, "tz": "UTC"}, "goes with cron="),
        ({"every": 1, "between": 1}, "exactly one"),
        ({"every": "1ms"}, "from 10ms"),
    ],
)
def test_a_bad_schedule_is_refused_with_its_cause(options, error):
    with pytest.raises(UsageError, match=re.escape(error)):
        schedule(options, "")


@settings(max_examples=600)
@given(
    st.sampled_from(sorted(zoneinfo.available_timezones())),
    st.sampled_from(["30 2 * * *", "0 0 * * *", "0,30 0-3 * * *", "15 */2 * * *", "0 23 * * 6"]),
    st.sampled_from(
        [f"{year}-{day}" for year in (2011, 2019, 2026) for day in ("03-05", "03-25", "10-01", "10-24", "12-27")]
    ),
    st.integers(0, 5 * 86400),
)
def test_slots_only_move_forward_and_none_repeats_wherever_the_count_begins(tz, line, day, shift):
    zone, start = zoneinfo.ZoneInfo(tz), stamp(day) + shift
    found = list(itertools.islice(cron.times(line, zone, start), 30))
    assert [start, *found] == sorted({start, *found})
    assert [next(cron.times(line, zone, slot)) for slot in found[:-1]] == found[1:]
    if "*/" not in line:
        assert len({datetime.fromtimestamp(slot, zone).replace(tzinfo=None, fold=0) for slot in found}) == len(found)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
@pytest.mark.parametrize("tz", ["UTC", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "Asia/Kolkata"])
@pytest.mark.parametrize(
    ("line", "calendar"),
    [
        ("0 17 * * *", "17:00"),
        ("30 2 * * *", "02:30"),
        ("15 9 * * mon-fri", "Mon..Fri 09:15"),
        ("0 12 L * *", "*-*~01 12:00"),
        ("45 * * * *", "*:45"),
    ],
)
@pytest.mark.parametrize("start", ["2026-03-05", "2026-10-01"])
def test_slots_agree_with_systemd_but_in_hours_that_the_clocks_skip_or_repeat(line, calendar, tz, start):
    zone, end = zoneinfo.ZoneInfo(tz), stamp(start) + 35 * 86400
    ours = list(itertools.takewhile(lambda slot: slot < end, slots(line, tz, start)))
    command = [
        "systemd-analyze",
        "calendar",
        f"--iterations={len(ours) + 2}",
        f"--base-time={start} UTC",
        f"{calendar} {tz}",
    ]
    said = subprocess.run(command, env=os.environ | {"TZ": "UTC"}, capture_output=True, text=True, check=True).stdout
    theirs = {stamp(text) for text in re.findall(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC", said)}
    differences = {slot for slot in theirs ^ set(ours) if slot < end}
    assert len(differences) <= 2
    for slot in differences:
        assert (
            datetime.fromtimestamp(slot - 3600, zone).utcoffset()
            != datetime.fromtimestamp(slot + 3600, zone).utcoffset()
        )


@pytest.mark.parametrize("kind", [{"every": "1m"}, {"cron": "* * * * *"}])
@pytest.mark.parametrize(
    ("missed", "expected"), [("skip", (840, 5, False)), ("once", (840, 4, True)), ("all", (600, 0, True))]
)
def test_five_missed_slots_give_no_run_one_or_five(kind, missed, expected):
    assert schedule(kind | {"missed": missed}, "").choose(600, now=870) == expected


@given(st.sampled_from([{"every": "1m"}, {"cron": "* * * * *"}]), st.integers(0, 5000), st.floats(0, 59))
@settings(max_examples=30)
def test_catching_up_is_bounded_and_counts_what_it_drops(kind, missed, into):
    slot, dropped, _ = schedule(kind | {"missed": "all"}, "").choose(600, 600 + 60 * missed + into)
    assert dropped == max(0, missed + 1 - MOST_CAUGHT_UP)
    assert slot == 600 + 60 * dropped


@given(st.integers(1, 10**9))
def test_jitter_is_the_same_on_every_host_and_within_its_bound(slot):
    here, there = (schedule({"every": "1h", "jitter": "1m"}, "shop report") for _ in range(2))
    assert slot <= here.start(slot) == there.start(slot) <= slot + 60


@pytest.mark.parametrize(
    ("line", "fix"), [("*/90 * * * *", "every="), ("0 */36 * * *", "every="), ("0 3 * * ? *", "no year")]
)
def test_a_line_that_would_run_more_often_than_it_seems_to_is_refused(line, fix):
    with pytest.raises(UsageError, match=fix):
        cron.clean(line)


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        *((name, "Give a name such as") for name in ("GMT+2", "UTC+2", "CEST", "PST", "+02:00")),
        ("EST", "America/New_York"),
        ("berlin", "Did you mean 'Europe/Berlin'"),
        ("Europe/Berln", "Did you mean 'Europe/Berlin'"),
    ],
)
def test_a_wrong_zone_is_never_pointed_to_another_offset(name, hint):
    with pytest.raises(UsageError, match=hint):
        cron.zone(name)
