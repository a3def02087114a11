"""The disagreements that today's engine is known to have. The search reports any other.

Each names the rules that it breaks, and the circumstances in which it does. Keep those narrow, so that it cannot hide
another fault. Each has a story in `named.py`, whose test fails once the fault is mended; then delete it here.
"""

from collections.abc import Callable
from typing import NamedTuple

from tests.reference.model.model import Model
from tests.reference.model.run import Disagreement


class Known(NamedTuple):
    name: str
    rules: tuple[str, ...]
    applies: Callable[[Disagreement, Model], bool]


KNOWN: list[Known] = []


def kind_of(disagreement, model):
    """The name of the known disagreement that this is, or None."""
    fitting = (known for known in KNOWN if disagreement.rule in known.rules and known.applies(disagreement, model))
    return next((known.name for known in fitting), None)


def _breaks(*rules):
    def add(applies):
        KNOWN.append(Known(applies.__name__.replace("_", " "), rules, applies))

    return add


_LIMIT_RULES = "over running=", "over rate=", "held back", "out of order"
_DEBOUNCE_RULES = "debounced twice at once", "debounce too short", "not the last send"


def _involved(found):
    return [run for run in (found.run, found.other) if run]


def _limit_names(run):
    return {options.limit.name for options in run.options if options.limit}


def _limit_name(options):
    return options and options.limit and options.limit.name


def _sharing(run, model):
    """The runs of its job, and of the jobs that have shared a limit with it."""
    return [each for each in model.runs.values() if each.job == run.job or _limit_names(each) & _limit_names(run)]


def _has_had_two(run, what):
    return len({what(options) for options in run.options}) > 1


def _per(options):
    """What its key is made from, under a limit or a debounce."""
    gate = options.limit or options.debounce
    return gate and (gate.per or "all")


def _has(run, option):
    return any(getattr(options, option) for options in run.options)


@_breaks("out of order", "wrongly cancelled", "not the last send")
def two_hosts_store_events_out_of_order(found, model):
    events = [run for run in model.runs.values() if run.job == found.run.job and run.kind == "event"]
    return found.run in events and len(events) > 1 and model.most_hosts > 1


@_breaks(*_LIMIT_RULES, *_DEBOUNCE_RULES, "hold_back refused")
def a_spare_line_ignores_limits(found, model):
    if found.rule in ("over running=", "over rate=", "not the last send"):
        return (
            any(run.kind == "row" and run.was_called for run in _sharing(found.run, model)) or found.run.kind == "row"
        )
    return any(run.kind == "row" for run in _involved(found))


@_breaks("too early", "wrong attempt")
def a_spare_line_reruns_a_row_whose_retry_would_expire(found, model):
    return found.run.kind == "row" and found.run.was_called and _has(found.run, "expires")


@_breaks("wrongly expired")
def a_join_expires_while_it_waits(found, model):
    return bool(found.run.parts)


@_breaks("wrongly expired")
def a_debounced_run_expires_while_it_waits(found, model):
    return _has(found.run, "debounce")


@_breaks("wrongly expired")
def a_new_expires_counts_from_the_send(found, model):
    return found.run.due > found.run.sent and _has_had_two(found.run, lambda options: bool(options.expires))


@_breaks("stalled")
def a_slot_expires_during_its_jitter(found, model):
    run = found.run
    return run.kind == "slot" and min(run.lifetimes) < model.schedules[run.label].step.jitter


@_breaks("stalled", "slot not wanted", "paused schedule runs", "slot dropped")
def slots_are_taken_for_duplicates(found, model):
    return found.run.kind == "slot" and _has(found.run, "once_per")


@_breaks("not refused")
def a_task_with_schedules_gains_a_debounce(found, model):
    return True


@_breaks("stopped schedule runs")
def an_unchanged_schedule_call_revives(found, model):
    return "scheduled again" in found.run.history


@_breaks("stalled", "slot dropped")
def a_schedule_made_anew_loses_its_first_slot(found, model):
    return {"made anew", "killed"} <= found.run.history


@_breaks("stalled")
def rows_of_a_task_that_became_plain_wait(found, model):
    return found.run.is_stored and model.latest[found.run.job].plain


@_breaks("stalled")
def a_join_stays_dead_after_its_part_is_retried(found, model):
    return found.run.state == "dead" and any(part.is_replay for part in found.run.parts)


@_breaks("stalled")
def a_start_is_spent_without_a_call(found, model):
    has_rate = any(options.limit and options.limit.interval for options in found.run.options)
    uncalled = {"expired uncalled", "succeeded uncalled", "dead uncalled", "killed"}
    return has_rate and any(
        run.history & uncalled
        or (run.is_claimed and _has(run, "once_per"))
        or (run.kind == "slot" and (model.schedules[run.label].was_delayed or _has(run, "expires")))
        for run in _sharing(found.run, model)
    )


@_breaks("wrongly cancelled", *_DEBOUNCE_RULES, *_LIMIT_RULES, "stalled")
def keys_are_not_made_again_under_new_terms(found, model):
    return any(len({_per(options) for options in run.options} - {None}) > 1 for run in _sharing(found.run, model))


@_breaks(*_LIMIT_RULES)
def a_host_counts_only_the_jobs_that_it_knows(found, model):
    releases = [model.latest, *model.hosts.values()]
    return any(
        len({_limit_name(options) for options in (*run.options, *(jobs.get(run.job) for jobs in releases))}) > 1
        for run in _involved(found)
    )


@_breaks(*_LIMIT_RULES)
def a_host_keeps_its_old_terms(found, model):
    return model.most_hosts > 1 and any(_has_had_two(run, lambda each: each.limit) for run in _involved(found))


@_breaks("stalled")
def an_old_host_puts_a_key_off_by_its_old_terms(found, model):
    is_changed = any(_has_had_two(run, lambda each: each.limit or each.debounce) for run in _sharing(found.run, model))
    return is_changed and model.most_hosts > 1


@_breaks("too early")
def a_wait_is_forgotten_when_the_order_goes(found, model):
    return found.run.was_called and _has_had_two(found.run, lambda each: bool(each.limit and each.limit.ordered))


@_breaks("held back", "over rate=")
def a_duplicate_that_waited_for_its_key_starts_regardless(found, model):
    return any(
        twin is not run and twin.was_called
        for run in _involved(found)
        for options in run.options
        if options.once_per
        for twin in model.same_key(run, options.once_per)
    )


@_breaks("too early", "wrong attempt", "ended run is called")
def a_death_is_forgotten_when_a_plain_task_becomes_tracked(found, model):
    return "killed" in found.run.history and _has_had_two(found.run, lambda options: options.plain)


@_breaks("key not pruned")
def the_key_of_a_dead_actor_stays(found, model):
    return any(run.history & {"killed", "lost", "made anew"} for run in model.runs.values() if run.job == found.run.job)


@_breaks("stalled")
def a_key_outlasts_the_lease_of_a_vanished_host(found, model):
    lost = [run for run in model.runs.values() if "lost" in run.history and _has(run, "once_per")]
    return any(run in lost for run in _sharing(found.run, model))


@_breaks("stalled")
def a_run_with_no_key_yet_holds_up_all_ordered_keys(found, model):
    is_ordered = any(options.limit and options.limit.ordered and options.limit.per for options in found.run.options)
    others = [run for run in _sharing(found.run, model) if run.job != found.run.job and run.state == "waiting"]
    is_busy = {run.job for run in others if run.call}
    return is_ordered and any(
        run.job in is_busy and not run.call and (run.kind in ("event", "slot") or run.is_replay) for run in others
    )


@_breaks("stalled")
def a_removed_slot_strands_the_runs_behind_it(found, model):
    is_ordered = any(options.limit and options.limit.ordered for options in found.run.options)
    slots = [run for run in _sharing(found.run, model) if run.kind == "slot" and run.job != found.run.job]
    return is_ordered and any(model.schedules[run.label].is_removed for run in slots)


@_breaks("stalled")
def an_old_actor_does_not_wake_a_job_that_is_new_to_its_limit(found, model):
    releases = [{job.name for job in jobs if _limit_name(job) in _limit_names(found.run)} for jobs in model.releases]
    return any(sharers and found.run.job not in sharers for sharers in releases)


@_breaks("expired run is called")
def an_event_expires_from_when_it_is_stored(found, model):
    return found.run.kind == "event" and found.run.is_stored and model.up_since > found.run.sent


@_breaks("stalled")
def a_paused_schedule_ignores_a_trigger(found, model):
    schedule = model.schedules.get(found.run.label)
    if not (schedule and schedule.is_paused and schedule.owes_a_run):
        return False
    return not found.run.was_called or bool(schedule.open_slot and _has(found.run, "limit"))


@_breaks("unhealthy")
def a_send_for_later_counts_as_stuck(found, model):
    return found.run is not None and "outbox" in str(found)


@_breaks("purge misses", "purged run is called")
def purge_leaves_the_outbox(found, model):
    return found.run.by_outbox and found.run.due > found.run.sent


@_breaks("not pruned")
def a_chain_is_pruned_one_row_at_a_time(found, model):
    joins = [run for run in model.runs.values() if found.run in run.parts]
    return any(join in run.parts for join in joins for run in model.runs.values())


@_breaks("once record not pruned")
def once_records_stay_unless_the_handler_returns(found, model):
    return found.run is not None and found.run.history != {"return"}


@_breaks("key not pruned")
def keys_of_a_removed_job_stay(found, model):
    options = model.latest.get(found.run.job)
    return not (options and options.once_per)
