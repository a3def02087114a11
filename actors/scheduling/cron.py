"""Parses cron expressions and time zones as people write them, and finds the times that they name."""

import functools
import re
from collections.abc import Iterator
from datetime import UTC, datetime, timezone, tzinfo

from actors.errors import UsageError, did_you_mean

_SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_LONG_NAMES = re.compile(
    r"\b(january|february|march|april|june|july|august|september|sept|october|november|december"
    r"|monday|tuesday|tues|wednesday|thursday|thurs|friday|saturday|sunday)\b"
)
_WEEKDAYS = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")
_WINTER_ONLY = {"est": "America/New_York", "mst": "America/Denver"}
_BOTH_DAYS = " +"  # a `+` before the day of the week: a day must fit both day fields, where cron asks for either
_YEAR_2000 = 946_684_800  # any fixed time will do for testing whether an expression ever matches
_FIELDS = {  # for each field: how many values it has, and a description of them for errors
    "second": (60, "0-59"),
    "minute": (60, "0-59"),
    "hour": (24, "0-23"),
    "day-of-month": (31, "1-31, or L for the last"),
    "month": (12, "1-12, or jan-dec"),
    "day-of-week": (7, "0-7, or mon-sun; 0 and 7 are Sunday. For a range over the weekend, write fri-sun,mon"),
}


@functools.cache
def _zones() -> set[str]:
    import zoneinfo

    return zoneinfo.available_timezones() - {"localtime"}  # "localtime" would differ from host to host


def _load_zone(name: str) -> tzinfo:
    import zoneinfo

    return zoneinfo.ZoneInfo(name)


def zone(name: object) -> tzinfo:
    """Finds the time zone that `tz=` names, ignoring case and spaces."""
    if isinstance(name, tzinfo):
        return name
    wanted = re.sub(r"\s+", "_", re.sub(r"\s*/\s*", "/", str(name).strip())).casefold()
    if wanted in ("utc", "z"):
        return UTC
    if wanted in _WINTER_ONLY:
        raise UsageError(
            f"tz={name!r} would keep winter time all year. Give a place, such as {_WINTER_ONLY[wanted]!r}."
        )
    for candidate in _zones():
        if candidate.casefold() == wanted:
            return _load_zone(candidate)
    # Suggest only place names. Abbreviations that look alike can be hours apart, and Etc/GMT+2 is two hours west.
    places = sorted(candidate for candidate in _zones() if "/" in candidate and not candidate.startswith("Etc/"))
    by_city = [place for place in places if place.casefold().endswith(f"/{wanted}")]
    hint = f"Did you mean {by_city[0]!r}?" if by_city else "/" in wanted and did_you_mean(wanted[:60], places)
    raise UsageError(f"tz={name!r:.60} is not a time zone. {hint or 'Give a name such as Europe/Berlin, or UTC.'}")


def name_to_store(tz: tzinfo) -> str:
    """The name under which to store a time zone, so that `stored_zone` finds the same zone on any host."""
    if isinstance(tz, timezone):
        return str(timezone(tz.utcoffset(None)))  # such as UTC+02:00, whatever the user has called it
    if str(tz) not in _zones():
        raise UsageError(
            f"tz={tz!r:.60} cannot be stored, since it has no name in the time zone database. Give a name such as"
            " 'Europe/Berlin', a ZoneInfo, or a datetime.timezone."
        )
    return str(tz)


def stored_zone(name: str) -> tzinfo:
    if name.startswith(("UTC+", "UTC-")):
        return datetime.strptime(name, "UTC%z").tzinfo or UTC
    if name == "UTC":
        return UTC
    if name not in _zones():
        raise UsageError(f"this host does not know the time zone {name!r:.60}. Upgrade its tzdata package.")
    return _load_zone(name)


def clean(line: object) -> str:
    """Checks a cron expression, and returns it in the form that cronsim takes."""
    text = " ".join(str(line).lower().split())
    if f"@{text}" in _SHORTHANDS:
        text = f"@{text}"
    if text.startswith("@"):
        if text not in _SHORTHANDS:
            raise UsageError(f"cron={line!r:.60} is not a schedule. {did_you_mean(text[:60], _SHORTHANDS)}")
        return _SHORTHANDS[text]
    text = _LONG_NAMES.sub(lambda name: name[0][:3], re.sub(r" ?([,-]) ?", r"\1", text.replace("\N{EN DASH}", "-")))
    fields = text.split()
    if len(fields) not in (5, 6) or len(text) > 1000:
        raise UsageError(
            f"cron={line!r:.60} has {len(fields)} fields. Give five, and no command:"
            " minute, hour, day-of-month, month, day-of-week."
        )
    if any(field.startswith("+") for field in fields[:-1]):
        raise UsageError(f"cron={line!r:.60} has a `+` in the wrong field. Only the day of the week takes one.")
    _refuse_quartz_weekdays(fields, line)
    # The two day fields may be `?`. Anywhere else, a `?` means another dialect of cron, which has the year last.
    for day in -3, -1:
        fields[day] = "*" if fields[day] == "?" else fields[day]
    fields[-1] = re.sub(r"(?<!sun)-sun\b", "-7", fields[-1])
    _check_fields(fields, line)
    if len(fields) == 6 and fields[0] == "0":
        del fields[0]  # drop the seconds, since cronsim handles daylight saving only with five fields
    if next(times(" ".join(fields), UTC, _YEAR_2000), None) is None:
        raise UsageError(f"cron={line!r:.60} never comes: no such day falls in that month. Use L for its last day.")
    return " ".join(fields)


def _refuse_quartz_weekdays(fields: list[str], line: object) -> None:
    """Raises `UsageError` if weekdays are given by number beside a `?`.

    A `?` suggests Quartz or AWS, where Sunday is 1. But Spring also has `?`, and there Monday is 1, as in cron.
    """
    numbers = [int(number) for number in re.findall(r"(?<![#/0-9])[0-9]+", fields[-1])]
    if fields[-3] == "?" and numbers and all(1 <= number <= 7 for number in numbers):
        ours = _WEEKDAYS[numbers[0] % 7]
        theirs = _WEEKDAYS[numbers[0] - 1]
        raise UsageError(
            f"cron={line!r:.60} is ambiguous: day {numbers[0]} of the week is {ours} in cron, but {theirs} in Quartz,"
            f" where the `?` comes from. Write days by name, such as {theirs[:3].lower()}, or keep cron's numbers and"
            " put `*` for the `?`."
        )


def _check_fields(fields: list[str], line: object) -> None:
    """Checks each field by itself, so that an error can name the field."""
    names = list(_FIELDS)[-len(fields) :]
    for index, (name, field) in enumerate(zip(names, fields, strict=True)):
        alone = ["*"] * index + [field] + ["*"] * (len(fields) - index - 1)
        (size, values) = _FIELDS[name]
        if next(times(" ".join(alone), UTC, _YEAR_2000), None) is None:
            six = " Of six fields the first is the second; give no year and no command." if len(fields) == 6 else ""
            raise UsageError(f"cron={line!r:.60} has a bad {name} field, {field!r:.30}. It takes {values}.{six}")
        if any(int(step) > size for step in re.findall(r"/([0-9]+)", field)):
            raise UsageError(
                f"cron={line!r:.60} has a step that is longer than its {name} field, so it would start over too soon."
                " For such a period, use every=, as in every='90m'."
            )


def times(line: str, tz: tzinfo, after: float) -> Iterator[float]:
    """Yields the expression's times after `after`, in order. Yields nothing if cronsim refuses the expression."""
    from cronsim import CronSim, CronSimError

    try:
        moments = CronSim(line.replace(_BOTH_DAYS, " "), datetime.fromtimestamp(after, tz))
    except (CronSimError, TypeError, AssertionError):  # cronsim raises the last two for steps on `L` and `#`
        return
    if _BOTH_DAYS in line:
        moments.day_and = True
    for moment in moments:
        # At a daylight saving change, cronsim can go back in time or give one time twice.
        if moment.timestamp() > after:
            after = moment.timestamp()
            yield after
