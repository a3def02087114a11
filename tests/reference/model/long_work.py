"""Promise 13: what a run has recorded, and so what each of its steps, sleeps and waits must do."""

from tests.reference.model.run import MOMENT, Disagreement


def step(run, name, result, made):
    """`made` is what the step's function has returned, or None if it was not called."""
    if name in run.steps and made is not None:
        raise Disagreement("step repeated", f"calls the function of the recorded step {name}", run)
    if name not in run.steps:
        if made is None:
            raise Disagreement("step skipped", f"does not call the function of the new step {name}", run)
        run.steps[name] = made
        run.progress = "yes"
    if result != run.steps[name]:
        raise Disagreement("wrong step result", f"gets {result} from the step {name}, not {run.steps[name]}", run)


def signal(run, name, value, answer, now, *, is_committed):
    """`answer` is what the call has returned, or None if it was refused because the run has ended."""
    key = "receive", name
    may_correct = run.state == "dead" and name in run.signals and key in run.deadlines and key not in run.outcomes
    if run.state != "waiting" and not may_correct:
        expected = None
    else:
        expected = may_correct or not (name in run.signals or key in run.outcomes)
    if answer != expected:
        raise Disagreement("wrong answer to a signal", f"answers the signal {name} with {answer}", run)
    if answer and is_committed:
        run.signals[name] = value
        if run.suspended_in == key and run.may_run:
            run.latest = min(run.latest, now)
            run.earliest = min(run.earliest, now)


def wait(run, behaviour, outcome, now):
    """`outcome` is "suspended", "over" (a sleep's end or a timeout), or the value that was received."""
    key = behaviour.then, behaviour.name
    is_new = key not in run.deadlines
    deadline = run.deadlines.setdefault(key, now + behaviour.snooze)
    if key in run.outcomes:
        allowed = [run.outcomes[key]]
    elif behaviour.then == "receive" and behaviour.name in run.signals:
        allowed = [run.signals[behaviour.name]]
    else:
        allowed = ["over"] * (now > deadline - MOMENT) + ["suspended"] * (now < deadline)
    if outcome not in allowed:
        rule = "signal lost" if isinstance(allowed[0], int) else "wrong wait"
        raise Disagreement(rule, f"has {outcome!r} from {key}, but could only have {allowed}", run)
    if is_new or (outcome != "suspended" and key not in run.outcomes):
        run.progress = "yes"
    if outcome != "suspended":
        run.outcomes[key] = outcome


def suspend(run, behaviour, attempt, now):
    run.suspended_in = behaviour.then, behaviour.name
    run.was_suspended = True
    run.attempts = {"no": {attempt}, "maybe": {1, attempt}, "yes": {1}}[run.progress]
    left = run.deadlines[run.suspended_in] - now
    # A signal of any name may cause one more pass, if a supervisor sees it while the handler runs.
    run.wait(now, 0 if behaviour.then == "receive" and run.signals else left, left)


def may_be_woken(run):
    """Whether a signal has come for a wait that some pass has left open. That cuts short a retry's wait too."""
    return any(("receive", name) in run.deadlines.keys() - run.outcomes.keys() for name in run.signals)


def forget(run):
    run.steps, run.signals, run.deadlines, run.outcomes = {}, {}, {}, {}
