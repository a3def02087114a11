"""Reads `monitor=`: the outside service that is told when each of a loop's slots starts and ends."""

import math
import re
from typing import Any, Literal
from urllib.parse import quote, urlsplit

from msgspec import Struct

from actors.errors import UsageError
from actors.messages.envelope import short_id
from actors.retry import RetryPolicy
from actors.scheduling.schedules import Between, Cron, Every, Schedule

SlotEvent = Literal["start", "success", "failure"]

_LONGEST_URL = 2000
_PATH_ENDINGS = {"start": "/start", "success": "", "failure": "/fail"}
_LONGEST_SLUG = 50  # Sentry's limit
_LONGEST_RUNTIME = 28 * 24 * 60  # minutes; Sentry's limit
_MOST_ATTEMPTS_ADDED = 1000  # a slot that can have more attempts is given that limit


class UrlMonitor(Struct, frozen=True):
    """A service that is told by a GET request, such as Healthchecks.io."""

    url: str

    def url_for(self, event: SlotEvent) -> str:
        parts = urlsplit(self.url)
        if ending := _PATH_ENDINGS[event]:
            parts = parts._replace(path=parts.path.rstrip("/") + ending)
        return parts.geturl()

    def __repr__(self) -> str:
        return f"UrlMonitor(at {urlsplit(self.url).hostname})"  # the rest of the URL is a secret


class SentryMonitor(Struct, frozen=True):
    """One of Sentry's cron monitors. Sentry makes it, or updates it, from the `config` in each check-in."""

    slug: str
    config: dict[str, Any]


def read(
    value: object, name: str, schedule: Schedule, timeout: float | None, retry: RetryPolicy
) -> UrlMonitor | SentryMonitor | None:
    """Checks the option's value. `name` is made of the app's and the loop's names."""
    if value is None:
        return None
    text = value.strip() if isinstance(value, str) else ""
    if text.lower() == "sentry":
        return SentryMonitor(_slug(name), _sentry_config(schedule, _longest_slot(timeout, retry)))
    return UrlMonitor(_checked_url(text))


def _checked_url(text: str) -> str:
    """The errors do not quote the URL, since whoever has it can report to the monitor."""
    try:
        parts = urlsplit(text)
        is_usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_usable = False
    if not is_usable or len(text) > _LONGEST_URL or re.search(r"[\s\x00-\x1f\x7f]", text):
        raise UsageError(
            f"monitor= takes 'sentry', or a URL of up to {_LONGEST_URL:,} characters that starts with https:// or "
            "http:// and has no spaces. For no monitor, give None."
        )
    if parts.username is not None:
        raise UsageError("The URL in monitor= cannot hold a user or a password. Put the secret in its path or query.")
    path, query = (quote(part, safe="%/:=&?~+!$,;'@()*[]") for part in (parts.path, parts.query))
    return parts._replace(path=path, query=query, fragment="").geturl()


def _slug(name: str) -> str:
    slug = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")
    if len(slug) <= _LONGEST_SLUG and name.isascii():
        return slug
    digest = short_id(name)[:8]  # keeps apart the names that differ only in what the slug leaves out
    return f"{slug[: _LONGEST_SLUG - len(digest) - 1]}-{digest}"


def _longest_slot(timeout: float | None, retry: RetryPolicy) -> int:
    """Minutes from a slot's start to its end, if every attempt times out and every wait is the longest."""
    if timeout is None:
        return _LONGEST_RUNTIME
    total = timeout
    for attempt in range(1, _MOST_ATTEMPTS_ADDED):
        wait = retry.wait_after(attempt, draw=1, failing_for=total - timeout)
        if wait is None:
            return min(_LONGEST_RUNTIME, _minutes(total))
        total += wait + timeout
    return _LONGEST_RUNTIME


def _sentry_config(schedule: Schedule, longest_slot: int) -> dict[str, Any]:
    margin = 1 + _minutes(schedule.jitter)
    match schedule.slots:
        case Cron(line, tz):
            if len(line.split()) != 5:
                raise UsageError("Sentry's monitors cannot count seconds. Give cron= five fields, or monitor= a URL.")
            if not getattr(tz, "key", None) and str(tz) != "UTC":
                raise UsageError("Sentry's monitors need a named zone. Give tz= a place, such as 'Europe/Berlin'.")
            rule = {"schedule": {"type": "crontab", "value": line}, "timezone": str(tz)}
        case Every(period):
            rule = _interval(period)
        case Between(gap):
            rule = _interval(gap)
            margin = min(_LONGEST_RUNTIME, margin + longest_slot)  # Sentry counts from a start, and we from an end
    return rule | {"checkin_margin": margin, "max_runtime": longest_slot}


def _interval(period: float) -> dict[str, Any]:
    if period < 60:
        raise UsageError(
            "Sentry's monitors take at most one run a minute. Give the loop a longer period, or monitor= a URL."
        )
    return {"schedule": {"type": "interval", "value": _minutes(period), "unit": "minute"}}


def _minutes(seconds: float) -> int:
    return math.ceil(seconds / 60)
