"""Compares the engine with the reference model over random stories. It exits with 1 if they disagree."""

import argparse
import contextlib
import multiprocessing
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from tests.reference.engine import Store
from tests.reference.generate import LONG_WORK
from tests.reference.search import report, search_in

_MOST_REPORTS = 5


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.reference", description=__doc__)
    parser.add_argument("--stories", type=_positive, default=1000, metavar="N", help="how many (1000)")
    parser.add_argument(
        "--seed",
        type=int,
        default=0,
        metavar="S",
        help="of the first story; the next has S + 1. Those below 0 have tenants and give_up_after=, and"
        f" those from {LONG_WORK} have long work (0)",
    )
    parser.add_argument(
        "--postgres", action="store_true", help="start a PostgreSQL server, and use it in place of SQLite"
    )
    parser.add_argument("--processes", type=_positive, default=1, metavar="N", help="how many play stories (1)")
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.stories)
    shares = [seeds[first :: options.processes] for first in range(options.processes)]
    began = time.monotonic()
    with _databases(options.postgres) as new_database:
        with ProcessPoolExecutor(len(shares), multiprocessing.get_context("spawn")) as pool:
            futures = [pool.submit(search_in, new_database(), share) for share in shares]
            parts = [future.result() for future in futures]
        failures = sorted(each for part in parts for each in part.failures)
        _summarise(parts, failures, time.monotonic() - began)
        first_seeds = {rule: seed for seed, rule in reversed(failures)}
        with Store(new_database()) as store:
            for rule in sorted(first_seeds, key=first_seeds.get)[:_MOST_REPORTS]:
                print(f"\n{report(store, first_seeds[rule], rule)}")
    return 1 if failures else 0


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


def _summarise(parts, failures, seconds):
    stories = sum(part.stories for part in parts)
    print(f"{stories:,} stories, with {sum(part.calls for part in parts):,} calls of handlers, in {seconds:.0f} s.")
    print(f"The engine and the model disagree in {len({seed for seed, _ in failures}):,} of them.")
    for rule, count in Counter(rule for _, rule in failures).most_common():
        seeds = [str(seed) for seed, each in failures if each == rule]
        print(f"{count:8,}  {rule} (seeds {', '.join(seeds[:8])})")


if __name__ == "__main__":
    sys.exit(main())
