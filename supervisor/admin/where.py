"""The filter `--where NAME=VALUE`, which chooses work by the values of its arguments."""

import contextlib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple
from uuid import UUID

import msgspec

from actors.errors import UsageError, did_you_mean
from actors.formats import Unreadable, decode
from actors.masking import Mask
from actors.protocol.specs import JobSpec

WhereGiven = Mapping[str, object] | Iterable[str] | None  # a mapping, or texts such as "order_id=4711"
MOST_CONDITIONS = 10
LONGEST_VALUE = 1000
_DECODER = msgspec.json.Decoder(float_hook=str)
_LITERALS = {"true": "true", "false": "false", "null": "null", "none": "null"}
_NUMBER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})(\.[0-9]{1,30})?")
_ESCAPABLE = re.compile(r"[^A-Za-z0-9_.@: -]+")  # a JSON encoder may write these characters in several ways


class Condition(NamedTuple):
    """One argument, or one field inside it, must have one value."""

    path: tuple[str, ...]  # `customer.id` is ("customer", "id")
    spellings: tuple[str, ...]  # the ways in which JSON may write the value, without any quotes

    def holds(self, value: object) -> bool:
        for name in self.path:
            if not isinstance(value, dict) or name not in value:
                return False
            value = value[name]
        return not isinstance(value, dict | list) and _as_text(value) in self.spellings

    def in_sql(self, column: str, prefix: str) -> tuple[str, dict[str, str]]:
        """A test of a column of JSON text, and its parameters, whose names begin with `prefix`.

        It passes every row that `holds`, and a few others. It does not parse the JSON, since that would be slow, and
        would fail at a damaged row.
        """
        name = _ESCAPABLE.sub("%", self.path[-1])
        values = [_ESCAPABLE.sub("%", spelling) for spelling in self.spellings]
        anywhere = [f"%{value}%" for value in values]  # this quick test rules out most rows
        in_place = [f'%"{name}":{form}%' for value in values for form in (f"{value},", f"{value}}}", f'"{value}"')]
        with_spaces = [f'%"{name}"{colon}{space}%' for colon in (":", "") for space in " \t\r\n"]
        tests = []
        parameters: dict[str, str] = {}
        for patterns in anywhere, in_place + with_spaces:
            named = {f"{prefix}_{len(parameters) + index}": pattern for index, pattern in enumerate(patterns)}
            tests.append(" or ".join(f"{column} like :{each}" for each in named))
            parameters |= named
        return f"({tests[0]}) and ({tests[1]})", parameters


class Where:
    """Conditions that must all hold. With none, it is false as a truth value, and matches everything."""

    def __init__(self, conditions: Sequence[Condition] = ()) -> None:
        self._conditions = conditions

    def __bool__(self) -> bool:
        return bool(self._conditions)

    @staticmethod
    def read(given: WhereGiven, jobs: Sequence[JobSpec] = ()) -> "Where":
        """Reads the filter. It refuses a secret of these jobs, since searches would let someone guess its value."""
        if isinstance(given, Mapping):
            pairs = [(str(name), _given_text(name, value)) for name, value in given.items()]
        else:
            pairs = [_split(text) for text in ([given] if isinstance(given, str) else given or ())]
        if len(pairs) > MOST_CONDITIONS or any(len(name + value) > LONGEST_VALUE for name, value in pairs):
            raise UsageError(f"--where takes up to {MOST_CONDITIONS} conditions, of {LONGEST_VALUE:,} characters each.")
        conditions = [Condition(tuple(name.strip().split(".")), _spellings(value)) for name, value in pairs]
        mask = Mask(names={name for job in jobs for name in job.secret})
        for name in (name for condition in conditions for name in condition.path):
            if mask.is_secret(name):
                raise UsageError(f"{name!r:.60} is a secret, so it cannot be searched for. Choose another argument.")
        return Where(conditions)

    def matches(self, arguments: bytes | str) -> bool:
        """Whether arguments, written as JSON, meet every condition."""
        if not self._conditions:
            return True
        try:
            parsed = decode(_DECODER, arguments)
        except Unreadable:
            return False
        return all(condition.holds(parsed) for condition in self._conditions)

    def condition(self, column: str) -> tuple[str, dict[str, str]]:
        """A test in SQL of a text column, and its parameters. Confirm each row that it passes with `matches`."""
        parts = [condition.in_sql(column, f"where_{index}") for index, condition in enumerate(self._conditions)]
        parameters = {name: pattern for _, some in parts for name, pattern in some.items()}
        return " and ".join(test for test, _ in parts) or "true", parameters

    def check_names(self, jobs: Sequence[JobSpec]) -> None:
        """Raises if a condition names an argument that none of these jobs has.

        Call it only if nothing has matched, since old work may have arguments that its handler no longer takes.
        """
        tasks = [job for job in jobs if job.kind in ("task", "subscriber")]
        known = {name for job in tasks for name in job.parameters}
        for name in (condition.path[0] for condition in self._conditions if condition.path[0] not in known):
            hint = did_you_mean(name, known)
            if hint.startswith("Did you mean") or (jobs and not any(job.takes_other_arguments for job in tasks)):
                owner = f"{jobs[0].name} has no" if len(jobs) == 1 else "No task has an"
                raise UsageError(f"{owner} argument {name!r:.60}. {hint}".rstrip())


def _split(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (equals and name.strip()):
        raise UsageError(f"--where {text!r:.60} must be an argument's name, =, and its value, as in order_id=4711.")
    return name, value


def _given_text(name: object, value: object) -> str:
    with contextlib.suppress(TypeError, ValueError):
        plain = msgspec.to_builtins(value)
        if not isinstance(plain, dict | list | tuple):
            return _as_text(plain)
    raise UsageError(f"where= takes one text, number, id or time for {name!r:.60}. For a field inside it, use a dot.")


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _spellings(given: str) -> tuple[str, ...]:
    """All that someone may mean by a typed value. For example, 10 is also 10.0, and True is also true."""
    text = given.strip()
    found = [given, text]
    if len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"":
        found.append(text := text[1:-1])
    if text.lower() in _LITERALS:
        found.append(_LITERALS[text.lower()])
    if _NUMBER.fullmatch(text):
        whole, _, fraction = text.removeprefix("+").partition(".")
        fraction = fraction.rstrip("0")
        found += [f"{whole}.{fraction}"] if fraction else [whole, f"{whole}.0"]
    with contextlib.suppress(ValueError):
        found += [str(UUID(text)), UUID(text).hex]
    return tuple(dict.fromkeys(found))
