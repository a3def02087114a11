"""Judges the runs and dead letters of one message: no repeat, no overlap, its own attempts and one letter."""

from collections import deque
from itertools import zip_longest

from tests.proof.history_stored_windows import outbox_copies
from tests.proof.history_windows import BROKERS_COPY, DIED_ON_RETURN, SUPERVISOR_AWAY

_MOST_REMEMBERED = 10  # failed runs of one message, which keeps the check linear however often it ran


def check_message(message, attempts, windows, findings):
    # A kill just before a handler's first line spends an attempt and leaves no mark, but hardly does so twice.
    if message.letters and attempts > 1 and all(run.ended for run in message.runs):
        findings.add("innocent letter", f"{message} is a dead letter, and no run of it failed")
    if len(message.runs) > 1 or message.letters > 1:
        copies = windows.brokers_copies(message) + outbox_copies(message, windows)
        _check_repeats(message, copies, windows, findings)
        _check_attempts(message, attempts, copies, windows, findings)
        _check_letters(message, copies, windows, findings)


def _check_repeats(message, copies, windows, findings):
    """Each run is judged by the one before it, so the retries of a repeat are not further repeats."""
    failed, longest, before = deque(maxlen=_MOST_REMEMBERED), None, None
    for run in message.runs:
        if longest and run.start < longest.last:
            kind, first = "task run twice at once", longest
        else:
            kind, first = "returned task run again", before if before and before.ended else None
        if first:
            if first.last <= run.start and windows.died_on_return(first):
                findings.excused[DIED_ON_RETURN] += 1
            elif windows.supervisor_away(first, run, message) or _take_forked(failed, run, message, windows):
                findings.excused[SUPERVISOR_AWAY] += 1
            elif copies:
                copies -= 1
                findings.excused[BROKERS_COPY] += 1
            else:
                findings.add(kind, f"{message.job}: {run} after {first}")
        if run.raised:
            failed.append(run)
        longest, before = run if not longest or run.last > longest.last else longest, run


def _take_forked(failed, run, message, windows):
    """A run that failed while its supervisor was away can leave both its retry and its message: one more run."""
    for earlier in failed:
        if windows.supervisor_away(earlier, run, message):
            failed.remove(earlier)
            return True
    return False


def _forks(message, windows):
    """The runs that can have repeated a failed one, whose supervisor could not say so."""
    failed, forks = deque(maxlen=_MOST_REMEMBERED), 0
    for run in message.runs:
        forks += _take_forked(failed, run, message, windows)
        if run.raised or run.failure:
            failed.append(run)
    return forks


def _check_attempts(message, attempts, copies, windows, findings):
    failures, charged = 0, -_forks(message, windows)
    for run, following in zip_longest(message.runs, message.runs[1:]):
        if not run.failure or (run.failure != "crash" and windows.was_bystander(run)):
            continue
        failures += 1
        charged += not (following and (windows.was_hit(run) or (run.raised and windows.died_on_return(run))))
    # A crash beside other runs has no known culprit, so even a task with one attempt is tried again alone.
    allowed = max(attempts, 2) if any(run.failure == "crash" for run in message.runs) else attempts
    if charged > allowed * (1 + copies):
        findings.add("more runs than attempts", f"{message} failed {failures} times, and has {attempts} attempts")
    elif failures > allowed:
        findings.excused[BROKERS_COPY if charged > allowed else "failure not noted"] += failures - allowed


def _check_letters(message, copies, windows, findings):
    extra = message.letters - 1
    forks = _forks(message, windows)
    if extra > (by_broker := copies + windows.lost_letter_confirms(message)) + forks:
        findings.add("two letters", f"{message} has {message.letters} dead letters")
    elif extra > 0:
        findings.excused[BROKERS_COPY if extra <= by_broker else SUPERVISOR_AWAY] += extra
