"""Runs seeded stories through the simulations. python -m tests.proof.simulate --help"""

import argparse
import contextlib
import itertools
import math
import sys
from typing import NamedTuple

from tests.proof import (
    admission_cases,
    fence_cases,
    join_cases,
    key_world,
    limit_world,
    loop_world,
    mutations,
    sleep_world,
    steps_world,
    stored_mutations,
    stored_world,
    task_world,
)
from tests.proof.stories import shrink

WORLDS = {
    "loops": (loop_world, mutations.LOOPS | mutations.LOOPS_IN_THE_MODEL),
    "tasks": (task_world, mutations.TASKS),
    "sleep": (sleep_world, mutations.SLEEP),
    "keys": (key_world, stored_mutations.KEYS),
    "stored": (stored_world, stored_mutations.STORED),
    "limits": (limit_world, stored_mutations.LIMITS),
    "steps": (steps_world, stored_mutations.STEPS),
    "admission": (admission_cases, stored_mutations.ADMISSION),
    "joins": (join_cases, stored_mutations.JOIN_RULES),
    "fences": (fence_cases, stored_mutations.FENCES),
}
# These have few distinct cases, so more steps would only repeat them.
_ENOUGH_STEPS = {"admission": 500_000, "joins": 20_000, "fences": 200_000}


class Result(NamedTuple):
    stories: int
    steps: int
    faults: int
    seed: int
    violations: list


def search(world, steps, first_seed=0, mutation=None):
    """Stops at the first broken promise. Given a mutation, it applies that and looks only for its kind of violation."""
    with without(mutation.patches if mutation else []):
        return _search(world, steps, first_seed, mutation)


def _search(world, steps, first_seed, mutation):
    done = faults = 0
    for seed in itertools.count(first_seed):
        story = world.tell(seed)
        if mutation and mutation.faults:
            story = [fault for fault in story if fault.kind in mutation.faults]
        violations, lived = world.live(seed, story)
        violations = [each for each in violations if not mutation or each.kind == mutation.kind]
        done, faults = done + lived.steps, faults + len(story)
        if violations or done >= steps:
            break
    return Result(seed - first_seed + 1, done, faults, seed, violations)


def shortest_story(world, result):
    kind = result.violations[0].kind
    return shrink(
        world.tell(result.seed), lambda story: any(each.kind == kind for each in world.live(result.seed, story)[0])
    )


@contextlib.contextmanager
def without(patches):
    with contextlib.ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", metavar="|".join(WORLDS), default=list(WORLDS))
    parser.add_argument("--steps", type=int, default=2_000_000, help="for each world")
    parser.add_argument("--seed", type=int, default=0, help="of the first story")
    parser.add_argument(
        "--mutate", action="store_true", help="take out each rule in turn, and look for what it prevents"
    )
    arguments, failed = parser.parse_args(), False
    if unknown := set(arguments.worlds) - set(WORLDS):
        parser.error(f"there is no world {unknown.pop()!r}")
    for name in arguments.worlds:
        world, rules = WORLDS[name]
        for rule, mutation in rules.items() if arguments.mutate else [(name, None)]:
            result = search(world, min(arguments.steps, _ENOUGH_STEPS.get(name, math.inf)), arguments.seed, mutation)
            wanted = mutation.kind if mutation else "broken promise"
            found = ", ".join(sorted({each.kind for each in result.violations})) or f"no {wanted}"
            counts = f"{result.stories:,} stories, {result.faults:,} faults, {result.steps:,} steps"
            print(f"{rule}: {counts}, up to seed {result.seed}: {found}", flush=True)
            if result.violations and not mutation:
                story = shortest_story(world, result)
                print(f"seed {result.seed}", *story, *world.live(result.seed, story)[0][:3], sep="\n  ")
            failed |= bool(result.violations) != arguments.mutate
    return failed


if __name__ == "__main__":
    sys.exit(main())
