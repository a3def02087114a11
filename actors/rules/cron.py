"""Cron lines and time zones as people write them, and the times that they name."""

import functools
import re
import zoneinfo
from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo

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
_FIELDS = {
    "second": "0-59",
    "minute": "0-59",
    "hour": "0-23",
    "day-of-month": "1-31, or L for the last",
    "month": "1-12, or jan-dec",
    "day-of-week": "0-7, or mon-sun; 0 and 7 are Sunday",
}


@functools.cache
def _zones() -> set[str]:
    return zoneinfo.available_timezones() - {"localtime"}  # which would differ from host to host


def zone(name: object) -> tzinfo:
    if isinstance(name, tzinfo):
        return name
    wanted = re.sub(r"\s+", "_", re.sub(r"\s*/\s*", "/", str(name).strip())).casefold()
    if wanted == "utc":
        return UTC
    known = _zones()
    for candidate in known:
        if candidate.casefold() == wanted:
            return zoneinfo.ZoneInfo(candidate)
    by_city = sorted(candidate for candidate in known if candidate.casefold().endswith(f"/{wanted}"))
    hint = f"Did you mean {by_city[0]!r}?" if by_city else did_you_mean(wanted[:60], known)
    raise UsageError(f"tz={name!r:.60} is not a time zone. {hint or 'Give a name such as Europe/Berlin, or UTC.'}")


def clean(line: object) -> str:
    """The line as cronsim takes it."""
    text = " ".join(str(line).lower().split())
    if text.startswith("@"):
        if text not in _SHORTHANDS:
            raise UsageError(f"cron={line!r:.60} is not a schedule. {did_you_mean(text[:60], _SHORTHANDS)}")
        return _SHORTHANDS[text]
    text = _LONG_NAMES.sub(lambda name: name[0][:3], re.sub(r" ?([,-]) ?", r"\1", text.replace("\N{EN DASH}", "-")))
    fields = ["*" if field == "?" else field for field in text.split()]
    if len(fields) not in (5, 6) or len(text) > 1000:
        raise UsageError(
            f"cron={line!r:.60} has {len(fields)} fields. Give five, and no command:"
            " minute, hour, day-of-month, month, day-of-week."
        )
    fields[-1] = re.sub(r"(?<!sun)-sun\b", "-7", fields[-1])
    _check_fields(fields, line)
    if len(fields) == 6 and fields[0] == "0":
        del fields[0]  # cronsim applies cron's rules for daylight saving to five fields only
    if next(times(" ".join(fields), UTC, 946_684_800), None) is None:
        raise UsageError(f"cron={line!r:.60} never comes: no such day falls in that month. Use L for its last day.")
    return " ".join(fields)


def _check_fields(fields: list[str], line: object) -> None:
    names = list(_FIELDS)[-len(fields) :]
    for index, (name, field) in enumerate(zip(names, fields, strict=True)):
        alone = ["*"] * index + [field] + ["*"] * (len(fields) - index - 1)
        if next(times(" ".join(alone), UTC, 946_684_800), None) is None:
            seconds_first = " Of six fields the first is the second; give no command." if len(fields) == 6 else ""
            raise UsageError(
                f"cron={line!r:.60} has a bad {name} field, {field!r:.30}. It takes {_FIELDS[name]}.{seconds_first}"
            )


def times(line: str, tz: tzinfo, after: float) -> Iterator[float]:
    """The times later than `after`, in order. A line that cronsim refuses has none."""
    from cronsim import CronSim, CronSimError

    try:
        moments = CronSim(line, datetime.fromtimestamp(after, tz))
    except (CronSimError, TypeError, AssertionError):  # it trips over steps on `L` and `#`
        return
    for moment in moments:
        # In an hour that the clocks repeat, cronsim can step back; around a gap it can name one time twice.
        if moment.timestamp() > after:
            after = moment.timestamp()
            yield after
