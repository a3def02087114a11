"""Lays out rows in columns, for the live view and for commands."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.text import Text

from supervisor.text import safe


def row(cells: Iterable[str | Text], widths: Iterable[int], gap: str = " ") -> Text:
    """A negative width aligns its column to the left. A cell that is too long is cut short."""
    line = Text()
    for index, (cell, width) in enumerate(zip(cells, widths, strict=True)):
        room = abs(width) - cell_len(str(cell))
        if room < 0:
            cell = Text.assemble(cell)
            cell.truncate(abs(width), overflow="ellipsis")
        line.append(gap * bool(index) + " " * (room if width > 0 else 0))
        line.append(cell)
        line.append(" " * (room if width < 0 else 0))
    return line


def print_table(rows: Iterable[Sequence[object]]) -> None:
    """Each column is as wide as its longest cell, but for the last, which may be very long."""
    cells = [[safe(str(cell)) for cell in each] for each in rows]
    widths = [-max(map(cell_len, column)) for column in list(zip(*cells, strict=True))[:-1]]
    for *first, last in cells:
        print(f"{row(first, widths, '  ')}  {last}".rstrip())
