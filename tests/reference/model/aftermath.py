"""What the store must keep and must prune once work has ended, and when `status` may warn."""

from math import inf

from tests.reference.model.endings import is_dead_by_a_part
from tests.reference.model.run import FAILURES, MOMENT, Disagreement
from tests.reference.story import DAY


def _keeps(run):
    """For how long it may be kept once it has ended, under each of its options."""
    if run.state == "waiting":
        return [inf]
    # The spare line of a task that has become plain runs its rows, and keeps none.
    untracked = [0 for options in run.options if options.plain and options.spare_line]
    if run.state == "succeeded" or run.is_superseded:
        return [*untracked, *(options.keep_runs for options in run.options)]
    return [*untracked, inf if run.state == "dead" else 7 * DAY]


def is_kept_as_dead(run):
    return run.state == "dead" and min(_keeps(run)) == inf


def _joins_of(model, run):
    return [other for other in model.runs.values() if run in other.parts and not other.is_pruned]


def _is_named_by_a_row_left_behind(model, run):
    """Nothing shows when such a row is pruned."""
    return any(run in row.parts for row in model.rows_left_behind)


def see_pruned(model, run):
    if model.now < run.ended + min(_keeps(run)) - MOMENT:
        raise Disagreement("pruned too soon", f"is unknown to `status`, though it was {run.state}", run)
    run.is_pruned = True


def _must_be_pruned(model, run, before):
    is_old = run.ended + max(_keeps(run)) < before and not _is_named_by_a_row_left_behind(model, run)
    return is_old and all(_must_be_pruned(model, join, before) for join in _joins_of(model, run))


def after_pruning(model, before):
    """Gives each disagreement. Every status has just been read, and the store was pruned from `before` on."""
    for run in model.runs.values():
        if run.is_pruned and (joins := _joins_of(model, run)):
            yield Disagreement("pruned too soon", f"is gone, though {joins[0]} is kept", run, joins[0])
        if run.is_stored and not run.is_pruned and _must_be_pruned(model, run, before):
            joins = [other for other in model.runs.values() if run in other.parts]
            yield Disagreement("not pruned", "is still kept", run, joins[0] if joins else None)


def after_all_is_old(model, records):
    """Gives each disagreement. `records` counts the keys and `once` records that the store still has, by job."""
    for job, count in records["once"].items():
        marks = [[run for run, _ in writers] for (name, _), writers in model.once_records.items() if name == job]
        needed = [runs for runs in marks if any(_may_be_retried(model, run) for run in runs)]
        if count > len(needed):
            runs = [run for each in marks if each not in needed for run in each]
            run = min(runs, key=lambda run: run.history == {"return"}, default=None)
            yield Disagreement("once record not pruned", f"leaves {count} records of `once` in {job}", run)
    for job, count in records["keys"].items():
        runs = [run for run in model.runs.values() if run.job == job]
        if not (job in model.latest and model.latest[job].spare_line):
            yield Disagreement("key not pruned", f"leaves {count} keys of {job}", runs[0] if runs else None)


def _may_be_retried(model, run):
    if run.kind == "slot":  # the end of a story removes its schedule
        return False
    is_kept_for_a_join = run.is_stored and not run.is_pruned and _joins_of(model, run)
    if "dead" in run.history or is_kept_for_a_join:
        return True
    is_held_up = run.state == "waiting" and any(other.job not in model.latest for other in model.unended)
    return run.state == "dead" or "dead" in run.endings or is_held_up


def letters(model, counts):
    """Gives each disagreement. `counts` has the number of dead letters by label. One failure makes one letter."""
    for run in model.runs.values():
        if not run.is_stored:
            continue
        failed = {part.state for part in run.parts if part.state in FAILURES} if is_dead_by_a_part(run) else set()
        may_share_one = "dead" in failed or any(options.spare_line for options in run.options)
        if counts[run.label] > (run.state == "dead"):
            yield Disagreement("letter too many", f"is {run.state}, and has {counts[run.label]} letters", run)
        elif counts[run.label] and failed == {"dead"} and all(map(_has_kept_its_row, run.parts)):
            yield Disagreement("letter too many", "has a letter beside that of its part", run)
        elif run.state == "dead" and not (counts[run.label] or may_share_one):
            yield Disagreement("letter missing", "is dead, and no letter stands for it", run)


def _has_kept_its_row(part):
    """A part's letter stands for its joins only if a replay of that letter would revive them."""
    return not part.is_replay and (part.state != "dead" or is_kept_as_dead(part))


def health(model, warnings):
    """Gives each disagreement. The only reasons to warn are work that has lost its task, or had no host to relay it."""
    is_any_untracked = any(_lacks_its_task(model, run) for run in model.unended)
    warnings = [each for each in warnings if not (model.was_outbox_stuck and "outbox" in each)]
    if warnings and not is_any_untracked:
        later = [run for run in model.runs.values() if run.by_outbox and run.due > run.sent]
        yield Disagreement("unhealthy", f"comes with the warning {warnings[0]!r}", later[0] if later else None)


def _lacks_its_task(model, run):
    is_in_store = run.is_stored or run.kind in ("slot", "row")
    return is_in_store and any(run.job not in jobs or jobs[run.job].plain for jobs in model.hosts.values())
