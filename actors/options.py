"""The options that jobs take, including `Limit` and `Debounce`, and the functions that validate and convert them."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import tzinfo
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, get_args

from actors.arguments import Signature, signature_of
from actors.durations import Duration, seconds, show
from actors.errors import UsageError, did_you_mean
from actors.retry import RetryPolicy
from actors.scheduling import cron
from actors.scheduling.schedules import Between, Cron, Every, Missed, Schedule

if TYPE_CHECKING:
    from uuid import UUID


SHORTEST_PERIOD = 0.01
ScheduleName: TypeAlias = "str | int | UUID"
Per = str | Sequence[str] | Callable[..., object] | None
_MOST = 1_000_000
_MOST_SECRETS = 30
_UNITS = {"sec": "s", "second": "s", "min": "m", "minute": "m", "hr": "h", "hour": "h", "day": "d"}


class JobOptions(TypedDict, total=False):
    name: str
    timeout: Duration | None
    memory: int | str | None
    group: str | None
    history: bool


class TimingOptions(TypedDict, total=False):
    every: Duration
    between: Duration
    cron: str
    tz: str | tzinfo
    missed: Missed
    jitter: Duration
    immediately: bool


class LoopOptions(JobOptions, TimingOptions, total=False):
    lease: Duration
    monitor: str | None
    retry: RetryPolicy


class HookOptions(JobOptions, total=False):
    retry: RetryPolicy


class TaskOptions(HookOptions, total=False):
    processes: int | tuple[int, int]
    concurrency: int
    once_per: str | Sequence[str] | Callable[..., object] | None
    keep_keys: Duration
    expires: Duration | None
    supplied: str | Sequence[str]
    secret: str | Sequence[str]
    track: bool
    keep_runs: Duration
    limit: "Limit | None"
    debounce: "Debounce | None"


class ScheduleOptions(TimingOptions, total=False):
    arguments: Mapping[str, Any]


class SpareLineOptions(JobOptions, total=False):
    start: Any
    every: Duration
    batch: int
    lag: Duration
    trail: Duration
    concurrency: int


class Defaults(TypedDict, total=False):
    """The options of `App(defaults=)`. Each applies to every job that takes the option and does not set it."""

    timeout: Duration | None
    memory: int | str | None
    history: bool
    retry: RetryPolicy
    processes: int | tuple[int, int]
    concurrency: int
    keep_keys: Duration
    track: bool
    keep_runs: Duration
    expires: Duration | None
    tz: str | tzinfo
    missed: Missed
    jitter: Duration
    lease: Duration


def defaults(given: object) -> dict[str, Any]:
    if not isinstance(given, Mapping):
        raise UsageError("App(defaults=) must be a dict of options, such as {'timeout': '5m'}.")
    refuse_unknown(given, Defaults, "App(defaults=)")
    return dict(given)


def with_defaults(options: Mapping[str, Any], defaults: Mapping[str, Any], known: type) -> Mapping[str, Any]:
    """Adds the app's defaults to a job's options.

    It skips a default that would be an error for this job, such as `tz` without `cron=`. `known` is the TypedDict of
    the options that this kind of job takes.
    """
    has_limit_or_debounce = options.get("limit") or options.get("debounce")
    unfit = set() if has_limit_or_debounce or options.get("track", defaults.get("track")) else {"keep_runs"}
    unfit |= {"track"} if has_limit_or_debounce else set()
    unfit |= set() if "cron" in options else {"tz"}
    unfit |= {"missed", "jitter"} if "between" in options else set()
    unfit |= {"concurrency"} if known is SpareLineOptions else set()  # a spare line takes its handler's concurrency
    return {**{k: v for k, v in defaults.items() if k in known.__annotations__ and k not in unfit}, **options}


def refuse_unknown(options: Mapping[str, object], known: type, what: str) -> None:
    names = known.__annotations__
    for option in options:
        if option not in names:
            raise UsageError(f"{what} has no option {option!r}. {did_you_mean(option, names)}")


def name(value: object, what: str) -> str:
    """Validates a job's, a group's or a limit's name, which must fit in a queue's name and in `--only`."""
    if (
        not isinstance(value, str)
        or not value.isprintable()
        or "," in value
        or not 0 < len(value.strip().encode()) <= 100
    ):
        raise UsageError(
            f"{what}={value!r:.60} cannot be a name. Give up to 100 bytes of printable text, with no comma."
        )
    return value.strip()


def word(value: object, what: str, most: int) -> str:
    """Validates an app's or an event's name, of at most `most` bytes."""
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w.:/-]*", value.strip()) or len(value.encode()) > most:
        raise UsageError(f"{value!r:.60} cannot be the name of {what}. Use up to {most} letters, digits and _ . : / -")
    if value.strip().partition(".")[0] == "amq":
        raise UsageError(f"{value!r} cannot be the name of {what}: RabbitMQ keeps 'amq' for itself.")
    return value.strip()


def whole(value: object, what: str, most: int, least: int = 1) -> int:
    """Validates a whole number from `least` to `most`."""
    if type(value) is not int or not least <= value <= most:
        raise UsageError(f"{what}={value!r:.60} must be a whole number from {least} to {most:,}.")
    return value


def flag(value: object, what: str) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{what}={value!r:.60} must be True or False.")
    return value


def secret(value: Any, signature: Signature, job: str) -> tuple[str, ...]:
    """Validates `secret=`, and returns its names.

    A misspelt name would mask nothing. So each must be an argument, unless it says what else it is: `card.number` is a
    field inside the argument `card`, and `header:x-signature` is a header.
    """
    given = value.replace(",", " ").split() if isinstance(value, str) else value
    is_list = isinstance(given, list | tuple | set | frozenset) and len(given) <= _MOST_SECRETS
    if not is_list or not all(isinstance(each, str) and re.fullmatch(r"[^\s,]{1,100}", each) for each in given):
        raise UsageError(f"secret={value!r:.60} must be an argument's name, or a list of up to {_MOST_SECRETS} names.")
    names = set()
    for each in given:
        argument, *fields = each.split(".")
        if each.startswith("header:"):
            names.add(each.removeprefix("header:"))
        elif argument in signature.parameters or signature.takes_any:
            is_item = bool(fields) and fields[-1].isdigit()
            names.add(".".join([argument, *fields][-2 if is_item else -1 :]))
        else:
            raise UsageError(
                f"secret= has {argument!r}, which is not an argument of {job}. Write a field as 'argument.field', and a"
                f" header as 'header:name'. {did_you_mean(argument, signature.parameters)}"
            )
    return tuple(sorted(names - {""}))


def processes(value: object) -> tuple[int, int]:
    """Validates `processes=`, and returns the least and the most actors."""
    pair = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    if type(value) is int and not value:
        raise UsageError("processes=0 would never run. For a job that sleeps while it is idle, give (0, 1).")
    least = whole(pair[0], "processes", 256, least=0)
    most = whole(pair[1], "processes", 256)
    if least > most:
        raise UsageError(f"processes={value!r} is the wrong way round. Give (least, most).")
    return least, most


def refuse_grouped_digits(value: object, what: str) -> None:
    """Raises `UsageError` for an ambiguous number such as `1.000`, which is 1 in some countries and 1000 in others."""
    if isinstance(value, str) and (found := re.match(r"\s*([1-9][0-9]{0,2})([.,])([0-9]{3})(?![0-9])", value)):
        whole_part, mark, rest = found.groups()
        decimal = f"{float(f'{whole_part}.{rest}'):g}" if rest.endswith("0") else f"{whole_part}.{rest}0"
        raise UsageError(
            f"{what}={value!r:.60} is ambiguous: the {mark!r} may separate thousands or decimals. Write the number as"
            f" {whole_part}{rest} or as {decimal}."
        )


def memory(value: object) -> int | None:
    """Converts `memory=` to bytes."""
    if value is None:
        return None
    refuse_grouped_digits(value, "memory")
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?)\s*(?:([kmgt])i?)?b?", str(value).strip().lower())
    size = int(float(found[1]) * 1024 ** " kmgt".index(found[2] or " ")) if found else 0
    if size < 2**20:
        raise UsageError(f"memory={value!r:.60} is not a size of 1 MB or more. Give bytes, or text such as '512MB'.")
    return size


def retry(value: object) -> RetryPolicy:
    if not isinstance(value, RetryPolicy):
        raise UsageError(f"retry={value!r:.60} must be a RetryPolicy, such as RetryPolicy(attempts=1) for no retry.")
    return value


def schedule(options: Mapping[str, Any], seed: str, what: str = "A loop") -> Schedule:
    """Builds a `Schedule` from the timing options. `seed` determines its jitter, and `what` names it in errors."""
    kinds = [kind for kind in ("every", "between", "cron") if kind in options]
    if len(kinds) != 1:
        raise UsageError(f"{what} takes exactly one of every=, between= and cron=, as in every='30s'.")
    goes_with = {"tz": ["cron"], "missed": ["every", "cron"], "jitter": ["every", "cron"], "immediately": ["every"]}
    for option, fits in goes_with.items():
        if option in options and kinds[0] not in fits:
            raise UsageError(f"{option}= goes with {'= or '.join(fits)}=, not with {kinds[0]}=. Remove it.")
    missed: Any = str(options.get("missed", "once")).strip().lower()
    if missed not in get_args(Missed):
        raise UsageError(f"missed={options['missed']!r:.60} is not a choice. {did_you_mean(missed, get_args(Missed))}")
    jitter = seconds(options.get("jitter", 0), "jitter", least=0)
    if kinds == ["cron"]:
        return Schedule(Cron(cron.clean(options["cron"]), cron.zone(options.get("tz", "UTC"))), missed, jitter, seed)
    period = seconds(options[kinds[0]], kinds[0], least=SHORTEST_PERIOD)
    if jitter > period:
        raise UsageError(
            f"jitter={options['jitter']!r} is longer than the period, so slots would be missed. Shorten it."
        )
    immediately = flag(options.get("immediately", True), "immediately")
    return Schedule(Every(period) if kinds == ["every"] else Between(period), missed, jitter, seed, immediately)


def key_function(per: Any, signature: Signature, job: str, option: str) -> Callable[[Mapping[str, Any]], object]:
    """Turns a `per=` or `once_per=` option into a function from a run's arguments to its key."""
    parameters = signature.parameters
    defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
    if callable(per):
        wanted = signature_of(per).parameters.values()
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in wanted):
            return lambda given: per(**defaults | dict(given))
        names = [p.name for p in wanted if p.name in parameters or p.default is p.empty]
    elif isinstance(per, str):
        names = per.replace(",", " ").split()
    else:
        names = list(per) if isinstance(per, list | tuple) else []
    if not names and not callable(per):
        raise UsageError(f"{option}={per!r:.60} must be an argument's name, a list of names, or a function.")
    for name in names:
        if name not in parameters and not signature.takes_any:
            raise UsageError(
                f"{option}= uses {name!r}, which is not an argument of {job}. {did_you_mean(str(name), parameters)}"
            )

    def key(given: Mapping[str, Any]) -> object:
        values = {name: given[name] if name in given else defaults[name] for name in names}
        if callable(per):
            return per(**values)
        return values[names[0]] if len(names) == 1 else [values[name] for name in sorted(names)]

    return key


class Limit:
    """How many runs there may be at once, how fast they start and in what order, over all hosts.

    Jobs whose limits have the same name share that limit. With `per=` it applies to each key separately, and otherwise
    to all runs together.
    """

    def __init__(
        self,
        name: str,
        *,
        running: int | None = None,
        rate: str | None = None,
        burst: int | None = None,
        per: Per = None,
        ordered: bool = False,
        **unknown: None,
    ) -> None:
        for option in unknown:
            known = ("running", "rate", "burst", "per", "ordered")
            raise UsageError(f"Limit has no option {option!r}. {did_you_mean(option, known)}")
        self.name = _limit_name(name)
        self.per = per
        self.ordered = flag(ordered, "ordered")
        running = 1 if running is None and ordered else running
        self.running = None if running is None else whole(running, "running", _MOST)
        self.interval = 0.0 if rate is None else _interval(rate)  # seconds between two starts, or 0 if there is no rate
        self.burst = 1 if burst is None else whole(burst, "burst", _MOST)
        if running is None and rate is None:
            raise UsageError(f"The limit {self.name} limits nothing. Give it running=, rate= or ordered=True.")
        if burst is not None and rate is None:
            raise UsageError("burst= goes with rate=. Add that, or remove this.")
        if ordered and running != 1:
            raise UsageError("Runs that overlap have no order, so ordered=True needs running=1.")

    @property
    def terms(self) -> str:
        """The limit's options as text, such as "2 at once, per user". Limits of one name must have the same text."""
        per = self.per.replace(",", " ").split() if isinstance(self.per, str) else self.per
        parts = {
            f"{self.running} at once": self.running,
            f"one every {self.interval:.6g}s": self.interval,
            f"bursts of {self.burst}": self.burst > 1,
            "in order": self.ordered,
            f"per {'a function' if callable(per) else ' and '.join(sorted(map(str, per or ())))}": per,
        }
        return ", ".join(text for text, applies in parts.items() if applies)

    @staticmethod
    def example(given: object) -> str:
        """Suggests code for an error message. For `limit=3`, it returns `Limit("NAME", running=3)`."""
        if type(given) is int:
            return f'Limit("NAME", running={given})'
        rate = given if isinstance(given, str) and "/" in given else "100/m"
        return f'Limit("NAME", rate="{rate:.60}")'

    def __repr__(self) -> str:
        return f"<limit {self.name}: {self.terms}>"


def _limit_name(given: object) -> str:
    """Validates a limit's name. `Limit.__init__` cannot call the function `name`, since its parameter hides that."""
    return name(given, "name")


def _interval(rate: object) -> float:
    """Converts a rate such as `100/m` to the seconds between two starts."""
    refuse_grouped_digits(rate, "rate")
    if re.search(r"(?:[/0-9]|per\s)\s*M\s*$", str(rate)):
        raise UsageError(f"rate={rate!r:.60} is ambiguous: M may mean a minute or a month. Write m, or 30d.")
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)\s*(?:/|per\s)\s*([0-9.]*)\s*([a-z]+)", str(rate).strip().lower())
    if found and float(found[1]):
        unit = _UNITS.get(found[3].removesuffix("s"), _UNITS.get(found[3], found[3]))
        try:
            return seconds(f"{found[2] or 1}{unit}", "rate") / float(found[1])
        except UsageError:
            pass
    raise UsageError(f"rate={rate!r:.60} is not a rate. Give starts in a time, such as '100/m', '5/s' or '30/15m'.")


class Debounce:
    """Merges a burst of sends into one run, which gets the last send's arguments. `per=` does so for each key.

    The run starts once there has been no send for `wait`, or `longest` after the first send if that is sooner.
    """

    def __init__(self, wait: Duration, *, per: Per = None, longest: Duration | None = None, **unknown: None) -> None:
        for option in unknown:
            raise UsageError(f"Debounce has no option {option!r}. {did_you_mean(option, ('per', 'longest'))}")
        self.wait = seconds(wait, "Debounce's wait")
        self.per = per
        self.longest = math.inf if longest is None else seconds(longest, "longest")
        if self.longest < self.wait:
            raise UsageError(
                f"longest={longest!r} is shorter than the wait of {wait!r}. Raise it, or shorten the wait."
            )

    @property
    def terms(self) -> str:
        """The debounce's options as text, which the store keeps."""
        return f"after a pause of {show(self.wait)}" + (
            "" if self.longest == math.inf else f", or {show(self.longest)}"
        )

    def start(self, first: float, last: float) -> float:
        """Returns when the run should start, given the due times of a key's first and last waiting sends."""
        return max(last, min(last + self.wait, first + self.longest))

    @staticmethod
    def example(given: object) -> str:
        """Suggests code for an error message. For `debounce="5s"`, it returns `Debounce("5s")`."""
        wait = given if isinstance(given, str) else "30s"
        return f'Debounce("{wait:.60}")'

    def __repr__(self) -> str:
        return f"<debounce: {self.terms}>"
