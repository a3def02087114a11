"""Shortens jobs' names to fit a column, and keeps the part in which each differs from the others."""

import functools
import re
from collections import defaultdict

from rich.cells import cell_len, set_cell_size

_WORD = re.compile(r"[^._:/ -]+[._:/ -]*|[._:/ -]+")  # with the separators that follow it
_GAP = "…"


@functools.lru_cache(8)
def shortened(names: tuple[str, ...], width: int) -> dict[str, str]:
    """Maps each name to a form of at most `width` cells.

    Words are left out from the left, except those without which two names would read the same. At a width of 16,
    `shop.billing.invoices.send` is `…invoices.send`. Beside `shop.orders.invoices.send`, it is `…billing.…send`.
    """
    words = {name: _WORD.findall(name) for name in names}
    sharing = defaultdict[tuple[int, str], set[str]](set)  # the names that have a word at a place, counted from the end
    for name, its_words in words.items():
        for place, word in enumerate(its_words, -len(its_words)):
            sharing[place, word].add(name)

    def shorten(name: str) -> str:
        kept = dict(enumerate(words[name], -len(words[name])))
        text = name
        for place in list(kept):
            if cell_len(text) <= width:
                break
            rest = [sharing[each] for each in kept.items() if each[0] != place]
            if rest and set.intersection(*rest) == {name}:
                del kept[place]
                text = re.sub(f"{_GAP}+", _GAP, "".join(kept.get(at, _GAP) for at in range(-len(words[name]), 0)))
        return _without_middle(text, width)

    return {name: shorten(name) for name in names}


def _without_middle(text: str, width: int) -> str:
    if cell_len(text) <= width:
        return text
    end = set_cell_size(text[::-1], width // 2).rstrip()[::-1]
    return set_cell_size(text, width - 1 - width // 2).rstrip() + _GAP + end
