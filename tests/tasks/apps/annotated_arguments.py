import os
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from uuid import UUID

from actors import App
from tests.lab.probe import mark

app = App(os.environ["APP_NAME"])


@dataclass
class Line:
    price: Decimal


GIVEN = {"id": UUID(int=7), "at": datetime(2026, 1, 2, tzinfo=UTC), "lines": [Line(Decimal("1.10"))]}


@app.task
def order(id: UUID, at: datetime, lines: list[Line], note: str = "none"):
    mark("ran", same={"id": id, "at": at, "lines": lines} == GIVEN, note=note)
