"""Compares the engine with the reference model over random stories. It exits with 1 if they disagree in a new way."""

import argparse
import contextlib
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.reference.engine import Store
from tests.reference.search import report, search_in

_MOST_REPORTS = 5


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.reference", description=__doc__)
    parser.add_argument("--stories", type=_positive, default=1000, metavar="N", help="how many (1000)")
    parser.add_argument("--seed", type=int, default=0, metavar="S", help="of the first story; the next has S + 1 (0)")
    parser.add_argument(
        "--postgres", action="store_true", help="start a PostgreSQL server, and use it in place of SQLite"
    )
    parser.add_argument("--processes", type=_positive, default=1, metavar="N", help="how many play stories (1)")
    parser.add_argument("--strict", action="store_true", help="report the known disagreements too")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.stories)
    shares = [seeds[first :: options.processes] for first in range(options.processes)]
    began = time.monotonic()
    with _databases(options.postgres) as new_database:
        with ProcessPoolExecutor(len(shares), multiprocessing.get_context("spawn")) as pool:
            futures = [pool.submit(search_in, new_database(), share, not options.strict) for share in shares]
            parts = [future.result() for future in futures]
        new = sorted(each for part in parts for each in part.new)
        _summarise(parts, new, time.monotonic() - began)
        first_seeds = {rule: seed for seed, rule in reversed(new)}
        with Store(new_database()) as store:
            for rule in sorted(first_seeds, key=first_seeds.get)[:_MOST_REPORTS]:
                print(f"\n{report(store, first_seeds[rule], rule, allow_known=not options.strict)}")
    return 1 if new else 0


def _positive(text):
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


@contextlib.contextmanager
def _databases(is_postgres):
    """Gives a function that makes a database, and gives its location."""
    if not is_postgres:
        yield lambda: ":memory:"
        return
    from tests.lab.postgres import Postgres

    with tempfile.TemporaryDirectory() as folder, Postgres(folder) as server:
        yield server.database


def _summarise(parts, new, seconds):
    stories = sum(part.stories for part in parts)
    print(f"{stories:,} stories, with {sum(part.calls for part in parts):,} calls of handlers, in {seconds:.0f} s.")
    print(f"A disagreement cut {sum(part.cut_short for part in parts):,} of them short.")
    for name, count in sum((part.known for part in parts), Counter()).most_common():
        print(f"{count:8,}  known: {name}")
    for rule, count in Counter(rule for _, rule in new).most_common():
        seeds = [str(seed) for seed, each in new if each == rule]
        print(f"{count:8,}  NEW: {rule} (seeds {', '.join(seeds[:8])})")


if __name__ == "__main__":
    sys.exit(main())
