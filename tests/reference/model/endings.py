"""How a run may end with no further call: as expired, superseded, a duplicate, or a join whose part has failed."""

from math import inf

from tests.reference.model.run import MOMENT


def earliest_by_debounce(model, run, debounce):
    waited_until = min(model.now, run.ended, run.ready_by if run.was_called else inf)
    group = [other for other in model.debounced_with(run, debounce) if other.ended >= waited_until - 1]
    first = min(other.sent for other in [run, *group])
    return max(run.due, min(run.due + debounce.wait, first + (debounce.longest or inf)))


def is_dead_by_a_part(run):
    return run.state == "dead" and run.has_failed_part and not run.was_called


def may_have_died_briefly(run):
    """A retry revives a chain of joins link by link. A new link may die first, and no `status` need show that."""
    return run.has_failed_part and not run.was_called and waits_for_a_replay(run)


def waits_for_a_replay(run):
    return any(part.is_replay or waits_for_a_replay(part) for part in run.parts)


def allowed_endings(model, run, at=None):
    """How it may end without another call."""
    at = model.now if at is None else at
    endings = set(run.endings)
    if run.call:
        return endings
    if run.has_failed_part and not run.was_called:
        endings.add("dead")
    if max(at, run.latest if run.was_called else 0) >= _may_expire_at(model, run) - MOMENT:
        endings.add("expired")
    if any(each.once_per and (run.job, run.key(each.once_per)) in model.completed for each in run.options):
        endings.add("succeeded")
    if _may_be_superseded(model, run, at):
        endings.add("cancelled")
    return endings


def _may_expire_at(model, run):
    """Its lifetime counts from when it may start. A message's time is in whole seconds."""
    if (lifetime := min(run.lifetimes)) == inf:
        return inf
    start = max(run.due, run.parts_settled) if run.parts else run.due
    if all(options.debounce for options in run.options):
        start = max(start, min(earliest_by_debounce(model, run, options.debounce) for options in run.options))
    return start + lifetime - 1


def _may_be_superseded(model, run, at):
    return any(
        other is not run and other.ended >= at - MOMENT and _may_count_as_later(other, run)
        for options in run.options
        if options.debounce and run.kind != "slot"
        for other in model.debounced_with(run, options.debounce)
    )


def _may_count_as_later(other, run):
    """A send from when the task was plain counts from when it is taken from the queue."""
    return other.sent > run.sent or not other.is_surely_before(run) or any(each.plain for each in other.options)


def may_have_ended_unseen(model, run):
    if run.is_stored or run.kind == "slot":
        return False
    if run.may_be_over:
        return True
    if run.kind == "row":  # a line leaves a row whose key has failed, or that it has met already
        pers = {options.once_per for options in run.options if options.once_per}
        twins = [other for per in pers for other in model.same_key(run, per) if other is not run]
        twins += [each.run for each in model.schedules.values() if each.run.job == run.job]  # whose keys can change
        if any(other.history or (other.kind == "row" and other.sent < run.sent) for other in twins):
            return True
    return bool(allowed_endings(model, run))


def may_change_unseen(model, run):
    """Whether the run's status is worth reading now."""
    if run.kind in ("slot", "row") or run.call or run.is_pruned:
        return False
    if run.state != "waiting":
        return is_dead_by_a_part(run) and any(part.is_replay for part in run.parts)
    if not run.is_stored:
        return not all(options.plain for options in run.options)
    return run.is_claimed or any(options.once_per for options in run.options) or bool(allowed_endings(model, run))
