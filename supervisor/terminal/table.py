"""Lays out rows in columns, for the live view and for commands."""

import shutil
import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from supervisor.text import safe

_LONGEST_REMARK = 200
_LEAST_ROOM_FOR_REMARK = 30


def row(cells: Iterable[str | Text], widths: Iterable[int]) -> Text:
    """Joins the cells into one line. A negative width aligns its column to the left. A long cell is truncated."""
    line = Text()
    for index, (cell, width) in enumerate(zip(cells, widths, strict=True)):
        room = abs(width) - cell_len(str(cell))
        if room < 0:
            cell = Text.assemble(cell)
            cell.truncate(abs(width), overflow="ellipsis")
        if index:
            line.append(" ")
        line.append(" " * (room if width > 0 else 0))
        line.append(cell)
        line.append(" " * (room if width < 0 else 0))
    return line


def heading(title: str, width: int) -> Text:
    return Text(f"── {title} ".ljust(width, "─"), "dim")


def print_table(rows: Iterable[Sequence[object]], *, widths: Sequence[int] | None = None, cut: bool = False) -> None:
    """Prints the rows in aligned columns. With `cut`, the last column is truncated to fit.

    Every other column is as wide as its longest cell. To print rows without holding them all in memory, give those
    columns' `widths`.
    """
    lines: Iterable[list[str]] = ([safe(str(cell)) for cell in each] for each in rows)
    if widths is None:
        lines = list(lines)
        widths = [max(map(cell_len, column)) for column in list(zip(*lines, strict=True))[:-1]]
    for *cells, last in lines:
        head = "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(cells, widths, strict=True))
        print((_with_remark(head, last) if cut else f"{head}  {last}").rstrip())


def _with_remark(head: str, remark: str) -> str:
    """Appends a row's last cell, `remark`, truncated to fit.

    On a terminal, the remark gets a line of its own if little of it would fit beside `head`.
    """
    room = _LONGEST_REMARK
    if sys.stdout.isatty():
        width = max(40, shutil.get_terminal_size().columns)
        room = width - cell_len(head) - 2
        if room < min(_LEAST_ROOM_FOR_REMARK, cell_len(remark)):
            head = f"{head.rstrip()}\n"
            room = width - 2
    if cell_len(remark) > room:
        remark = set_cell_size(remark, max(0, room - 1)) + "…"
    return f"{head}  {remark}"
