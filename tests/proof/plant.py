"""Plants violations of every kind in the history of a chaos run, and prints the share that the checker finds."""

import argparse
import gc
import sys
from pathlib import Path

from tests.lab.entries import read_entries
from tests.proof import planting, plants_deploys, plants_loops, plants_steps, plants_stored, plants_tasks

PLANTERS = [*plants_loops.PLANTERS, *plants_tasks.PLANTERS, *plants_stored.PLANTERS, *plants_deploys.PLANTERS]
PLANTERS += plants_steps.PLANTERS


def scores(entries, seed=0):
    source = planting.Source(entries)
    gc.freeze()  # or each collection would go through the whole history
    try:
        return [planting.score(source, planter, seed) for planter in PLANTERS]
    finally:
        gc.unfreeze()


def print_table(scores):
    print(f"\n{'planted':<76}{'as':<28}{'found':>14}")
    for score in scores:
        found = f"{score.found:,} of {score.planted:,}" if score.planted else "no place"
        share = f"{score.found / score.planted:>8.1%}" if score.planted else ""
        warning = "" if score.is_enough else "  too few"
        print(f"{score.planter.name:<76}{score.planter.kind:<28}{found:>14}{share}{warning}")
    if tried := [score for score in scores if score.planted]:
        found = sum(score.found for score in tried)
        planted = sum(score.planted for score in tried)
        lowest = min(score.found / score.planted for score in tried)
        print(f"{found:,} of {planted:,} planted faults found; the lowest share of {len(tried)} kinds is {lowest:.1%}")


def main(words=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("history", type=Path, help="the marks.jsonl of a chaos run")
    parser.add_argument("--seed", type=int, default=0, help="for the draw of places")
    arguments = parser.parse_args(words)
    try:
        entries = read_entries(arguments.history.read_bytes())
        has_runs = "start" in {entry["what"] for entry in entries}
    except (OSError, ValueError, KeyError, TypeError):
        has_runs = False
    if not has_runs:
        parser.error(f"{arguments.history} is missing or holds no runs: give the marks.jsonl of a chaos run")
    results = scores(entries, arguments.seed)
    print_table(results)
    return not all(score.is_enough for score in results)


if __name__ == "__main__":
    sys.exit(main())
