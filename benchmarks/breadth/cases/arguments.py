"""Sends of arguments that are more than a number: nested dicts and pydantic models, small and large."""

import random
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import pydantic

from actors import App
from benchmarks.breadth import APP_NAME, case, side_by_side
from benchmarks.breadth.bare import publisher

app = App(APP_NAME)
SMALL, LARGE = 4, 900  # lines of an order, which give about 0.5 kB and 100 kB


class Line(pydantic.BaseModel):
    sku: str
    title: str
    count: int
    price: float
    tags: list[str]
    note: str | None = None


class Order(pydantic.BaseModel):
    id: int
    placed: datetime
    lines: list[Line]


class DatedLine(Line):
    shipped: datetime


@app.task
def with_dict(order: dict[str, Any]):
    pass


@app.task
def with_model(order: Order):
    pass


@app.task
def with_dated_models(lines: list[DatedLine]):
    pass


def _order(lines):
    draw = random.Random(lines)
    return {
        "id": 4711,
        "placed": "2026-03-01T12:00:00Z",
        "lines": [
            {
                "sku": f"SKU-{draw.randrange(10**6)}",
                "title": draw.choice(["Mug [large]", 'A 12" pan', "Tea towel, blue"]),
                "count": draw.randrange(9),
                "price": round(draw.uniform(1, 99), 2),
                "tags": draw.sample(["new", "sale", "gift", "eco"], 2),
                "note": None,
            }
            for _ in range(lines)
        ],
    }


def _dict_and_back(order):
    body = msgspec.json.encode(order)
    return body if msgspec.json.decode(body) == order else None


def _models_and_back(adapter, value):
    body = adapter.dump_json(value)
    return body if adapter.validate_json(body) == value else None


def _task_value_and_limit(kind, lines):
    """The limit encodes the value, and checks that it comes back the same, as every send of ours does."""
    order = _order(lines)
    if kind == "dict":
        return with_dict, order, lambda: _dict_and_back(order)
    task, adapter = with_model, pydantic.TypeAdapter(Order)
    if kind == "dated":
        task, adapter = with_dated_models, pydantic.TypeAdapter(list[DatedLine])
        start = datetime(2026, 3, 1, tzinfo=UTC)
        order = [line | {"shipped": start + timedelta(hours=hours)} for hours, line in enumerate(order["lines"])]
    value = adapter.validate_python(order)
    return task, value, lambda: _models_and_back(adapter, value)


_SENT, _ENCODED = "encode, compare, and pika's confirmed publish", "encode, decode and compare"


@case("`send` of nested dicts, 0.5 kB", limit=_SENT, aim=3, kind="dict", lines=SMALL)
@case("`send` of nested dicts, 100 kB", limit=_SENT, aim=3, kind="dict", lines=LARGE)
@case("`send` of a pydantic model, 0.5 kB", limit=_SENT, aim=3, kind="model", lines=SMALL)
@case("`send` of a pydantic model, 100 kB", limit=_SENT, aim=3, kind="model", lines=LARGE)
@case("`send` of 900 models with a time each", limit=_SENT, kind="dated", lines=LARGE)
def send(bench, kind, lines):
    task, value, encode = _task_value_and_limit(kind, lines)
    publish = publisher(bench)
    return side_by_side(lambda: task.send(value), lambda: publish(encode()))


@case("only encoding nested dicts, 0.5 kB", limit=_ENCODED, kind="dict", lines=SMALL)
@case("only encoding nested dicts, 100 kB", limit=_ENCODED, kind="dict", lines=LARGE)
@case("only encoding a pydantic model, 0.5 kB", limit=_ENCODED, kind="model", lines=SMALL)
@case("only encoding a pydantic model, 100 kB", limit=_ENCODED, kind="model", lines=LARGE)
def encode(bench, kind, lines):
    task, value, limit = _task_value_and_limit(kind, lines)
    return side_by_side(lambda: task.signature.encode((value,), {}), limit)
