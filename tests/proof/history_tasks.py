"""Judges the runs and dead letters of one message: no repeat, no overlap, its own attempts and one letter."""

from itertools import islice, pairwise

from tests.proof.history_task_windows import BROKERS_COPY, MessageWindows
from tests.proof.history_windows import DIED_ON_RETURN, SUPERVISOR_AWAY

FAILURE_NOT_NOTED = "failure not noted"
# These keep the check quick, however often a message ran. A fork beyond them is not excused.
_MOST_FORKED = 30
_MOST_COMPARED = 10


def check_message(message, attempts, windows, acks, findings):
    if len(message.runs) > 1 or message.letters > 1:
        own_windows = MessageWindows(message, windows, acks)
        forks = _forks(message, own_windows)
        _check_repeats(message, forks, windows, own_windows, findings)
        _check_attempts(message, attempts, forks, windows, findings)
        _check_letters(message, forks, own_windows, findings)


def _causes_of_repeat(first, again, own_windows):
    return {
        SUPERVISOR_AWAY: own_windows.supervisor_away(first, again) + own_windows.overtaken(again, first),
        BROKERS_COPY: own_windows.brokers_copies(first, again),
    }


def _forks(message, own_windows):
    """If an attempt that failed is repeated, then its retry and its repeat both go on: one more run for each cause.

    The repeat's own retries can then repeat the later attempts, if the same fault took away the memory of those.
    """
    forks, first_repeated = {SUPERVISOR_AWAY: [], BROKERS_COPY: []}, {}
    for index, run in enumerate(message.runs[:_MOST_FORKED]):
        if run.raised or run.failure:
            repeats = (later for later in message.runs[index + 1 :] if later.attempt == run.attempt)
            for later in islice(repeats, _MOST_COMPARED):
                for window, causes in _causes_of_repeat(run, later, own_windows).items():
                    for cause in causes:
                        is_first = first_repeated.setdefault(cause, run.attempt) == run.attempt
                        forks[window].append(cause if is_first else f"{cause}, for attempt {run.attempt}")
    return forks


def _check_repeats(message, forks, windows, own_windows, findings):
    """Each run is judged by the one before it, so the retries of a repeat are not further repeats."""
    longest = None
    for before, run in pairwise(message.runs):
        longest = before if not longest or before.last > longest.last else longest
        if run.start < longest.last and not _is_retry_of(before, run):
            kind, first, deaths = "task run twice at once", longest, []
        elif before.ended:
            kind, first, deaths = "returned task run again", before, windows.death_on_return(before)
        else:
            continue
        options = {DIED_ON_RETURN: deaths} | _causes_of_repeat(first, run, own_windows)
        if not any(findings.excuses.grant_any(str(message), each) for each in (options, forks)):
            findings.add(kind, f"{message.job}: {run} after {first}")


def _is_retry_of(before, run):
    """Whether it is the next attempt after a run that was over, and had not returned."""
    return not before.ended and before.last <= run.start and before.attempt and run.attempt == before.attempt + 1


def _check_attempts(message, attempts, forks, windows, findings):
    failures = [
        run for run in message.runs if run.failure == "crash" or (run.failure and not windows.was_bystander(run))
    ]
    # A crash beside other runs has no known culprit, so even a task with one attempt is tried again alone.
    allowed = max(attempts, 2) if any(run.failure == "crash" for run in failures) else attempts
    failed = {run.name for run in failures}
    unnoted = [
        cause
        for run, following in pairwise(message.runs[:_MOST_FORKED])
        if run.name in failed and following.attempt == run.attempt
        for cause in (windows.hits(run) if run.cut_short else windows.death_on_return(run))[:1]
    ]
    # A death beside other runs is charged only together with the next death. So a kill can make both be forgotten.
    unnoted += [
        f"the first of two deaths, forgotten at {cause}"
        for run, alone, after in zip(message.runs[:_MOST_FORKED], message.runs[1:], message.runs[2:], strict=False)
        if run.failure == alone.failure == "crash"
        and run.attempt == alone.attempt
        and windows.crashed_beside_others(run)
        for cause in (windows.supervisor_gone(alone, after.start) + windows.death_unheard_of(run, alone, after))[:1]
    ]
    for _ in failures[allowed:]:
        if not findings.excuses.grant_any(f"the attempts of {message}", {FAILURE_NOT_NOTED: unnoted} | forks):
            detail = f"{message} failed {len(failures)} times, and has {attempts} attempts"
            findings.add("more runs than attempts", detail)
            break


def _check_letters(message, forks, own_windows, findings):
    lost_confirms = {BROKERS_COPY: own_windows.lost_letter_confirms()}
    if len(message.postings) < 2:
        forks = {}
    for _ in range(message.letters - 1):
        if not any(findings.excuses.grant_any(f"the letter of {message}", each) for each in (lost_confirms, forks)):
            findings.add("two letters", f"{message} has {message.letters} dead letters")
            break
