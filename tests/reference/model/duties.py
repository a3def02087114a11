"""What must happen: a run that nothing keeps waiting has to start, or end, within `PATIENCE`.

While the hosts differ on a job's options, or none is up, nothing is asked of that job.
"""

from math import inf

from tests.reference.model.endings import is_dead_by_a_part, may_have_ended_unseen
from tests.reference.model.run import FAILURES, MOMENT, PATIENCE
from tests.reference.story import LINE_EVERY, LINE_LAG


def review(model):
    """Call it whenever something has happened. Gives when the engine should next look, and the overdue runs."""
    now = model.now
    waiting = [run for run in model.runs.values() if _is_waiting(model, run)]
    for run in waiting:
        if run.kind == "row":  # `status` cannot show whether it is claimed, and waits for its key
            run.is_claimed = any(each.once_per and model.running_with_key(run, each.once_per) for each in run.options)
    ready = {run: _ready_at(model, run) for run in waiting}
    alone = {run: _admitted_at(model, run) for run in waiting}
    next_look, overdue = inf, []
    for run in waiting:
        _note_ready(model, run, ready[run])
        admitted, slack = alone[run], _slack(model, run)
        if limit := _limit_of(model, run):
            for other in limit.may_go_first(run, waiting, model.latest):
                if _has_a_place(model, other, limit):
                    admitted = max(admitted, ready[other] if other.was_called else 0, alone[other])
                    slack += other.slack
        if run.kind == "slot" and admitted > max(now, model.schedules[run.label].next_slot):
            model.schedules[run.label].was_delayed = True
        at = max(ready[run], admitted)
        if may_have_ended_unseen(model, run):
            run.may_be_over = True
            at = inf
        if run.by_outbox and run.latest > now:  # its message must be relayed, whether or not it can run then
            next_look = min(next_look, run.latest)
        if run.kind == "slot":
            next_look = min(next_look, model.schedules[run.label].next_poll(now))
        if run.lost_until > now:
            next_look = min(next_look, run.lost_until)
        run.free_since = at if at > now else min(run.free_since, now)
        deadline = run.free_since + slack + PATIENCE
        if deadline <= now:
            overdue.append(run)
        times = (run.free_since + MOMENT, deadline - PATIENCE / 2, deadline)
        next_look = min([next_look, *(time for time in times if time > now)])
    return next_look, overdue


def _is_waiting(model, run):
    if run.state == "waiting":
        return not run.call and not (run.kind == "slot" and model.schedules[run.label].is_removed)
    # A join whose failed part was retried goes on.
    return is_dead_by_a_part(run) and all(part.state == "succeeded" for part in run.parts)


def _has_a_place(model, run, limit):
    """The runs of a task that is removed, or no longer tracked, keep their places. Its schedules do not."""
    has_task = run.job in model.latest and not model.latest[run.job].plain
    if has_task and _limit_of(model, run) is not limit:
        return False
    if run.kind == "slot":
        has_a_slot = model.schedules[run.label].open_slot is not None or _ready_at(model, run) < inf
        return has_a_slot and has_task
    return not run.parts or run.parts_settled < inf


def _slack(model, run):
    if run.kind == "row":  # its line may have just read the table
        return run.slack + LINE_EVERY
    return run.slack + (model.schedules[run.label].slack if run.kind == "slot" else 0)


def _note_ready(model, run, at):
    if not run.was_called:
        may_be_late = run.parts or run.kind == "row" or any(options.debounce for options in run.options)
        delay = PATIENCE + _slack(model, run) if may_be_late else 0
        run.ready_by = at + delay if at > model.now else min(run.ready_by, model.now + delay)
        if may_be_late and not _is_settled(model, run.job):
            run.ready_by = inf


def _limit_of(model, run):
    options = model.latest.get(run.job)
    return model.limits[options.limit.name] if options and options.limit else None


def _ready_at(model, run):
    """By when it has only a limit or a busy actor to wait for."""
    if run.kind == "slot":
        return max(run.lost_until, model.schedules[run.label].must_start_at())
    may_wait_its_turn = "dead" in run.endings and "killed" in run.history  # to be found dead by another actor
    if not (run.may_run or may_wait_its_turn):
        return run.lost_until
    if not run.was_called and not _are_parts_over(run):
        return inf
    at = max(run.latest, run.lost_until)
    options = model.latest.get(run.job)
    if options and options.debounce:
        at = max(at, _latest_by_debounce(model, run, options.debounce))
    return at


def _are_parts_over(run):
    states = {part.state for part in run.parts}
    return "waiting" not in states or (not run.always and bool(states.intersection(FAILURES)))


def _latest_by_debounce(model, run, debounce):
    group = [other for other in model.debounced_with(run, debounce) if other.state == "waiting"]
    if any(other.call or (other.is_claimed and other.lost_until <= model.now) for other in group if other is not run):
        return inf
    # A debounced task has no schedules, but a slot may have begun under an earlier release.
    slots = [other for other in model.same_key(run, debounce.per) if other.kind == "slot"]
    if any(other.call for other in slots):
        return inf
    slots_end = max((other.lost_until for other in slots if other.lost_call), default=0)
    dues = {
        other: max(other.latest + other.slack, other.lost_until, _seen_at(model, other))
        for other in [run, *group]
        if other is run or other.parts_settled < inf or _are_parts_over(other)  # a part may have been retried since
    }
    surely_sent = [other for other in dues if other.is_stored and other.may_run and _are_parts_over(other)]
    first = min(dues[other] for other in [run, *surely_sent])
    last = max(dues.values())
    return max(slots_end, last, min(last + debounce.wait, first + (debounce.longest or inf)))


def _seen_at(model, run):
    """By when a debounce has counted it as sent."""
    if run.kind == "row":
        return max(run.sent, model.up_since) + LINE_LAG + 2 * LINE_EVERY
    if run.parts:
        return max(model.up_since, *(part.ended if part.ended < inf else 0 for part in run.parts))
    return run.last_place if run.last_place < inf else 0


def _is_settled(model, job):
    """Whether hosts are up, and all have the latest release's options for it and for all that share its limit."""
    if job not in model.settled:
        model.settled[job] = bool(model.hosts) and job in model.latest and _do_hosts_agree(model, job)
    return model.settled[job]


def _do_hosts_agree(model, job):
    limit = model.latest[job].limit

    def relevant(jobs):
        return {each for each in jobs.values() if each.name == job or (limit and _is_under(each, limit.name))}

    return all(relevant(jobs) == relevant(model.latest) for jobs in model.hosts.values())


def _admitted_at(model, run):
    """By when a worker, its key and its limit must let it start."""
    if not _is_settled(model, run.job):
        return inf
    options = model.latest[run.job]
    if ((run.kind == "slot" or run.is_stored) and options.plain) or (run.kind == "row" and not options.spare_line):
        return inf
    calls = [other.call for other in model.unended if other.call and other.job == run.job]
    if run.kind == "row" and calls:
        return inf
    if all(sum(call.host == host for call in calls) >= options.concurrency for host in model.hosts):
        return inf
    at = 0
    if per := options.once_per:
        if any(call.key(call.options.once_per) == run.key(per) for call in calls):
            return inf
        at = model.lost_keys.get((run.job, run.key(per)), 0)
    if limit := _limit_of(model, run):
        at = max(at, limit.must_admit_at(run, model.unended, model.now, model.latest))
    return at


def lacks_a_task(model):
    """Whether work waits for a task that has been removed, or in the store for one that is plain.

    Until an operator moves it, that can hold up a join or an order.
    """
    return any(run.job not in model.latest or (run.is_stored and model.latest[run.job].plain) for run in model.unended)


def unfinished(model):
    """For the end of a story, when nothing more will happen: the runs that should have ended."""
    waiting = [run for run in model.runs.values() if _is_waiting(model, run) and run.job in model.latest]
    lacks_a_job = any(run.job not in model.latest for run in model.unended)
    # `runs move` does not send on a run that a join waits for. It tells the operator to cancel the join.
    awaited = [part for run in waiting if run.is_parked for part in run.parts if part in waiting]
    is_stranded = any(part.is_stored and model.latest[part.job].plain for part in awaited)
    return [
        run
        for run in waiting
        if not (lacks_a_job or is_stranded or may_have_ended_unseen(model, run))
        and (run.kind != "row" or model.latest[run.job].spare_line)
    ]


def _is_under(job, limit):
    return job.limit is not None and job.limit.name == limit
