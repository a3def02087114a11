"""Arguments come back as they were sent, or are refused with advice."""

import contextlib
import dataclasses
import functools
import json
import random
import socket
import subprocess
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pydantic
import pytest
from django.utils.safestring import SafeString
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from actors import App, BadArguments, Event, UsageError
from actors.testing import Sandbox

if TYPE_CHECKING:
    from sqlalchemy.orm import Session

BERLIN = ZoneInfo("Europe/Berlin")
NOON = datetime(2027, 3, 27, 12, tzinfo=BERLIN)
ID = UUID(int=7)
seeded = settings(max_examples=150, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


class Order(pydantic.BaseModel, strict=True):
    id: UUID = pydantic.Field(alias="orderId")
    at: datetime | None = None
    notes: dict[str, Any] = {}


class Connected(pydantic.BaseModel, arbitrary_types_allowed=True):
    to: socket.socket


@dataclasses.dataclass(frozen=True)
class Visit:
    at: datetime
    file: Path | None = None


@dataclasses.dataclass
class Holder:
    sockets: list[socket.socket]


class Note(msgspec.Struct, rename="camel"):
    written_at: datetime
    file: Path
    share: Fraction


class Pair(NamedTuple):
    left: int
    right: int


class UserId(int): ...


class Tags(list[UUID]): ...


def task_for(annotation, **options):
    def handler(value): ...

    handler.__annotations__ = {"value": annotation}
    app = App("shop")
    task = app.task(handler, **options)
    app.register_type(Fraction, to_json=str, from_json=Fraction)
    app.spec()
    return task


def carry(annotation, value):
    """What the handler gets, and the `types` header."""
    signature = task_for(annotation).signature
    payload = signature.encode((value,), {})
    assert list(json.loads(payload.body)) == ["value"]
    return signature.decode(*payload)["value"], payload.types


@pytest.mark.parametrize("annotation", [datetime, Any])
@pytest.mark.parametrize("fold", [0, 1])
@pytest.mark.parametrize("day", [(2027, 10, 31), (2027, 3, 28), (1800, 1, 1)], ids=["repeated", "skipped", "old"])
def test_a_time_comes_back_in_its_zone_on_any_night(annotation, fold, day):
    sent = datetime(*day, 2, 30, tzinfo=BERLIN, fold=fold)
    got, _ = carry(annotation, sent)
    assert (got, got.tzinfo, got.utcoffset()) == (sent, BERLIN, sent.utcoffset())


def test_a_model_keeps_a_zone_whose_offset_has_seconds():
    at = datetime(1935, 1, 1, tzinfo=ZoneInfo("America/St_Johns"))
    assert repr(carry(Order, Order(orderId=ID, at=at))[0].at) == repr(at)


def test_a_day_after_noon_is_noon_when_the_clocks_change():
    assert (carry(datetime, NOON)[0] + timedelta(days=1)).astimezone(BERLIN).hour == 12


@pytest.mark.parametrize(
    ("annotation", "value", "needs_types"),
    [
        (Order, Order(orderId=ID, at=None, notes={}), False),
        (Order | None, Order(orderId=ID, at=NOON, notes={"total": Decimal("1.50")}), True),
        (Order | None, None, False),
        (Path, Path("/tmp/a"), False),
        (Iterable[int], [1, 2], False),
        (Iterable[int], (1, 2), True),
        (deque[UUID], deque([ID]), False),
        (OrderedDict[str, date], OrderedDict(a=date.max), False),
        (UserId, UserId(7), False),
        (Tags, Tags([ID]), False),
        (Fraction, Fraction(1, 3), False),
        (datetime, datetime(2027, 1, 1, tzinfo=UTC), False),
        (set[Visit], {Visit(NOON, Path("a"))}, True),
        (Note, Note(NOON, Path("a"), Fraction(1, 3)), True),
        (dict[UUID, datetime], {ID: NOON}, True),
        *[
            (annotation, wrap(value), True)
            for value in (ID, Decimal("1.50"), date.max, NOON, time(1, tzinfo=BERLIN), Fraction(1, 3), (1, {b"2"}))
            for annotation, wrap in [(Any, lambda it: it), (dict[str, Any], lambda it: {"a": [it, None, str(it)]})]
        ],
    ],
)
def test_a_value_comes_back_as_it_was_with_a_header_only_if_needed(annotation, value, needs_types):
    got, types = carry(annotation, value)
    assert (type(got), repr(got), bool(types)) == (type(value), repr(value), needs_types)


@pytest.mark.parametrize(
    ("annotation", "value", "expected"),
    [
        (str, SafeString("<b>"), "<b>"),
        (dict[str, str], {SafeString("a"): SafeString("b")}, {"a": "b"}),
        (list[int], (1, 2), [1, 2]),
        (tuple[int, UserId], Pair(1, 2), (1, 2)),
        (Sequence[int], range(2), [0, 1]),
        (Iterable[int], iter([1, 2]), [1, 2]),
    ],
)
def test_a_value_is_sent_as_the_annotation_says(annotation, value, expected):
    got, types = carry(annotation, value)
    assert (type(got), got, types) == (type(expected), expected, None)


@pytest.mark.parametrize(
    ("annotation", "value"), [(Any, Pair(1, 2)), (Any, Path("a")), (Any, Order(orderId=ID)), (str, ID), (Path, "a")]
)
def test_a_value_that_would_change_is_refused_with_advice_that_works(annotation, value):
    with pytest.raises(BadArguments, match="annotate value with the type that you send"):
        carry(annotation, value)
    assert carry(type(value), value)[0] == value


def test_a_whole_float_from_another_language_is_an_int():
    decode = task_for(tuple[int, Any, list[int | None]]).signature.decode
    assert repr(decode(b'{"value": [3.0, 3.0, [1e2]]}')["value"]) == "(3, 3.0, [100])"
    for wrong in (b"[3.5, 0, []]", b'[3.0, 0, ["1"]]', b"[1e300, 0, []]"):
        with pytest.raises(BadArguments, match="do not fit"):
            decode(b'{"value": %b}' % wrong)


@pytest.mark.parametrize(
    "annotation",
    [list[socket.socket], socket.socket | None, Iterable[socket.socket], Holder, Connected, Callable[[], int] | None],
)
def test_an_annotation_that_cannot_be_carried_is_refused_at_load_wherever_it_is(annotation):
    with pytest.raises(UsageError, match=r"cannot carry.*register_type.*supplied='value'"):
        task_for(annotation)


def test_partials_callable_objects_and_names_for_type_checkers_load_and_run():
    app, ran = App("shop"), []

    def handler(first, id: "UUID", session: "Session") -> "Session":
        ran.append(id)

    class Plain:
        def __call__(self, id: "UUID") -> "Session":
            ran.append(id)

    class Async:
        async def __call__(self, id: "UUID"):
            ran.append(id)

    handlers = [functools.partial(handler, 1, session=object()), Plain(), Async(), functools.partial(Async())]
    tasks = [app.task(each, name=f"job{number}") for number, each in enumerate(handlers)]
    with Sandbox(app) as sandbox:
        for task in tasks:
            task.send(ID)
        sandbox.drain()
    assert (ran, [task.is_async for task in tasks]) == ([ID] * 4, [False, False, True, True])


def test_a_decorator_can_supply_an_argument_and_the_error_says_how():
    def archive(session, order: int):
        ran.append((session, order))

    app, ran = App("shop"), []
    wrapper = functools.wraps(archive)(lambda **arguments: archive("ours", **arguments))
    unaware, aware = app.task(wrapper, name="unaware"), app.task(wrapper, supplied="session")
    with Sandbox(app) as sandbox:
        with pytest.raises(BadArguments, match="supplied='session'"):
            unaware.send(order=7)
        with pytest.raises(BadArguments, match="Do not send it"):
            aware.send(order=7, session="theirs")
        aware.send(7)
        sandbox.drain()
    assert ran == [("ours", 7)]
    with pytest.raises(UsageError, match="Did you mean 'session'"):
        app.task(wrapper, name="typo", supplied=["sesion"])


def test_each_subscriber_gets_an_events_fields_by_its_own_annotations():
    shop, other, event, got = App("shop"), App("other"), Event("paid"), {}
    shop.register_type(Fraction, to_json=str, from_json=Fraction)
    shop.on(event, name="untyped")(lambda **fields: got.update(shop=fields))

    @other.on(event)
    def typed(id: str, share):
        got["other"] = id, share

    with Sandbox(shop, other) as sandbox:
        shop.publish(event, id=ID, at=NOON, share=Fraction(1, 3))
        sandbox.drain()
    assert got == {"shop": {"id": ID, "at": NOON, "share": Fraction(1, 3)}, "other": (str(ID), "1/3")}


@pytest.mark.parametrize(("kind", "error"), [(Fraction, "registered already"), (Visit, "annotate"), (3, "a class")])
def test_a_wrong_registration_is_refused(kind, error):
    with pytest.raises(UsageError, match=error):
        task_for(int).app.register_type(kind, to_json=str, from_json=str)


def test_the_header_grows_with_variety_and_has_a_limit():
    draw = random.Random(1)
    rows = [{"id": draw.choice([ID, None]), "pair": (NOON, ID)} for _ in range(10_000)]
    for value in ([ID] * 10_000, [NOON] * 10_000, rows, {str(n): ID for n in range(10_000)}):
        got, types = carry(Any, value)
        assert got == value
        assert len(types) < 200
    with pytest.raises(BadArguments, match="limit is 32 KiB"):
        carry(Any, draw.choices([ID, "text", date.max], k=30_000))


@pytest.mark.parametrize(
    "shape",
    [
        "os.system",
        "@Missing",
        "@Fraction",
        "uuid",
        "datetime[../x]",
        "datetime[Europe]",
        3,
        {"tags": ["uuid"], "order": "9"},
    ],
)
def test_a_bad_header_is_bad_arguments(shape):
    with pytest.raises(BadArguments, match="`types` header"):
        task_for(Any).signature.decode(b'{"value": "2027-01-01T00:00:00Z"}', json.dumps({"value": shape}))


def test_new_kinds_of_value_are_keys_and_old_keys_keep_their_text():
    key_of = functools.partial(task_for(Any, once_per="value").key_of, headers=None)
    for new, old in [(Path("a"), "a"), (SafeString("a"), "a"), (UserId(7), 7), (Fraction(1, 3), "1/3")]:
        assert key_of({"value": new}) == key_of({"value": old})
    assert str(ID) in key_of({"value": Order(orderId=ID)})
    assert key_of({"value": [NOON, Visit(NOON)]}) == (
        '["2027-03-27T11:00:00Z",{"at":"2027-03-27T12:00:00+01:00","file":null}]'
    )


def test_pydantic_is_not_imported_for_an_app_without_it():
    program = (
        "import actors, sys, uuid\n"
        "signature = actors.App('shop').task(lambda id: 0, name='job').signature\n"
        "signature.decode(*signature.encode((uuid.uuid4(),), {}))\n"
        "assert 'pydantic' not in sys.modules\n"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


TIMES = st.datetimes(timezones=st.sampled_from([None, UTC, BERLIN, ZoneInfo("America/St_Johns")]))
LEAVES = {
    int: st.integers(-(2**63), 2**63),
    str: st.text(max_size=3),
    float: st.floats(allow_nan=False, allow_infinity=False),
    bytes: st.binary(max_size=3),
    UUID: st.uuids(),
    Decimal: st.decimals(allow_nan=False),
    date: st.dates(),
    timedelta: st.timedeltas(),
    datetime: TIMES,
    Fraction: st.fractions(),
}
UNTYPED = st.recursive(
    st.one_of(st.none(), *LEAVES.values()),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=8,
)
LEAVES |= {
    Any: UNTYPED,
    Path: st.sampled_from([Path("a"), Path("/b c")]),
    UserId: st.integers(0, 9).map(UserId),
    Visit: st.builds(Visit, TIMES),
    Order: st.builds(lambda id, at: Order(orderId=id, at=at, notes={"at": at}), st.uuids(), TIMES),
}


def containers(case):
    kind, values = case
    lists, dicts = st.lists(values, max_size=3), st.dictionaries(st.text(max_size=2), values, max_size=3)
    return st.sampled_from(
        [
            (list[kind], lists),
            (Iterable[kind], lists),
            (tuple[kind, ...], lists.map(tuple)),
            (Mapping[str, kind], dicts),
            (kind | None, values | st.none()),
        ]
    )


CASES = st.recursive(st.sampled_from(list(LEAVES.items())), lambda inner: inner.flatmap(containers), max_leaves=3)


def exactly(value):
    """Shows types and zones. A fold that makes no difference to the time is not carried."""
    return repr(value).replace(", fold=1", ""), msgspec.json.encode(
        value, enc_hook=lambda it: dict(it) if isinstance(it, Order) else str(it)
    )


@seeded
@given(CASES, st.data())
def test_a_value_of_the_annotated_type_arrives_as_it_was(case, data):
    value = data.draw(case[1])
    assert exactly(carry(case[0], value)[0]) == exactly(value)


@seeded
@given(CASES, CASES, st.data())
def test_any_other_value_is_refused_or_arrives_equal_and_of_the_annotated_type(case, other, data):
    def listed(value):
        return [listed(item) for item in value] if isinstance(value, list | tuple) else value

    value = data.draw(other[1])
    with contextlib.suppress(BadArguments):
        got, _ = carry(case[0], value)
        assert listed(got) == listed(value)
        assert case[0] is Any or case[0] not in LEAVES or isinstance(got, case[0])


TAGS = st.sampled_from(["", "uuid", "set", "tuple", "decimal", "bytes", "datetime[UTC]", "time[", "@Fraction", "x"])
SHAPES = st.recursive(
    TAGS,
    lambda inner: st.fixed_dictionaries(
        {},
        optional={
            "tags": st.lists(TAGS),
            "order": st.text("01* ", max_size=5),
            "items": inner,
            "values": inner,
            "fields": st.dictionaries(st.sampled_from("ab"), inner),
        },
    ),
    max_leaves=4,
)


@seeded
@given(CASES, UNTYPED, SHAPES)
def test_no_header_crashes_the_reader(case, value, shape):
    with contextlib.suppress(BadArguments):
        body = msgspec.json.encode({"value": value}, enc_hook=str)
        task_for(case[0]).signature.decode(body, json.dumps({"value": shape}))


def _depth(value):
    if isinstance(value, dict | list):
        return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


_CONFUSING = st.text('[]{}"\\a', max_size=6)


@seeded
@given(levels=st.lists(st.tuples(st.booleans(), _CONFUSING), min_size=97, max_size=102))
def test_brackets_and_quotes_in_text_do_not_count_towards_the_depth(levels):
    value = None
    for is_dict, text in levels:
        value = {text: value, f"{text}!": text} if is_dict else [text, value]
    if _depth({"value": value}) <= 100:
        assert carry(Any, value)[0] == value
    else:
        with pytest.raises(BadArguments, match="nested more than 100 deep"):
            carry(Any, value)


class Reading(pydantic.BaseModel):
    level: float | None = None
    secret: str = pydantic.Field("", exclude=True)


class Lenient(pydantic.BaseModel):
    secret: str = pydantic.Field("", exclude=True)

    def __eq__(self, other):
        return True

    __hash__ = None


class Report(pydantic.BaseModel):
    readings: list[Reading] = []
    lenient: Lenient | None = None
    orders: list[Order] = []


@pytest.mark.parametrize("number", [float("nan"), -float("nan"), float("inf"), -float("inf")])
def test_nan_is_refused_wherever_it_is(number):
    for annotation, value in [
        (Any, [None, {"a": (number,)}]),
        (Any, [2**70, number]),
        (Reading, Reading(level=number)),
    ]:
        with pytest.raises(BadArguments, match="NaN or infinity"):
            carry(annotation, value)


@pytest.mark.parametrize("value", [Report(readings=[Reading(secret="x")]), Report(lenient=Lenient(secret="x"))])
def test_a_field_that_a_nested_model_would_lose_is_noticed(value):
    with pytest.raises(BadArguments, match="would get"):
        carry(Report, value)


def test_a_zone_deep_in_a_model_is_kept():
    got, _ = carry(list[Report], [Report(orders=[Order(orderId=ID, at=NOON)])])
    assert got[0].orders[0].at.tzinfo == BERLIN
