"""Each rule of work in the store, taken out of the product. The simulation must then find what it prevents."""

import math
from unittest import mock

from actors.client import signals as sending_signals
from actors.spare_line import cursor
from actors.store import lease, outbox, readers, rows, schedule_rules, tables
from actors.store.key_claims import KeyClaims
from actors.store.lease import Lease, Watch
from actors.tracked import admission, join_rules, recording, release, signals, terms
from actors.tracked.admission import _Admission
from actors.tracked.attempt import RowAttempt
from actors.tracked.claimer import Claimer
from actors.tracked.endings import _Transaction
from actors.tracked.passes import Pass
from actors.tracked.runner import RowRunner
from tests.proof.edits import InFunction, InStatements
from tests.proof.mutations import Mutation

_CLAIMS = [tables.runs, tables.checks, tables.keys]
_NO_ANSWER = ("lose answers",)
_UNSTORED = ("kill without the store",)


def _edit(kind, function, old, new, faults=()):
    return Mutation(kind, [InFunction(function, old, new)], faults)


def _in_sql(kind, modules, old, new, faults=()):
    return Mutation(kind, [InStatements(modules, old, new)], faults)


def _replace(kind, target, **replacements):
    return Mutation(kind, [mock.patch.multiple(target, **replacements)])


def _nothing(*_, **__):
    return None


_OUTBOX = {
    "a row leaves the outbox only after its confirm": _replace("lost task", outbox, put_back=outbox.remove),
    "a row that a dead host took is relayed again": _replace("lost task", readers, TERM=1e9),
    "once: a record is added only once": _in_sql(
        "repeated effect", [tables.inbox], "on conflict do nothing", "on conflict do update set keep = null"
    ),
}
_LEASES = {
    "a live holder is respected": _edit("task run twice at once", Watch.has_lapsed, "holder.lease + MARGIN", "0"),
    "a vanished holder's lease lapses": _replace("lost task", Watch, has_lapsed=lambda *_: False),
    "the kernel timer": _replace("task run twice at once", Lease, enforce=_nothing),
    "a claim that comes after its actor's death takes nothing": _in_sql(
        "lost task", _CLAIMS, tables.holders.HAS_LEASE, "true", ("kill amid a write",)
    ),
    "a claim whose answer was lost is put back": _edit(
        "lost loop", RowRunner._give_back_unknown_rows, "if row.id not in ours", "if False", _NO_ANSWER
    ),
    "a row that is running is not put back": _edit(
        "task run twice at once",
        RowRunner._give_back_unknown_rows,
        "if row.id not in ours",
        "",
        (*_NO_ANSWER, "lose store", "store down", "delay writes"),
    ),
    "a death repeats no run that had returned": _edit(
        "returned task run again", rows.after_death, "token in known.finished or", "", _UNSTORED
    ),
    "a result outlasts its actor": _edit(
        "returned task run again", release._release_rows, "death.results.get(row.token)", "None", _UNSTORED
    ),
    "a failure outlasts its actor": _edit(
        "more runs than attempts", rows.after_death, "if token in known.ended:", "if False:", _UNSTORED
    ),
    "a cancel reaches a run that is under way": _replace("cancel ignored", RowRunner, _stop_where_needed=_nothing),
}
_JOINS = {
    "a join waits for all its parts": _edit("early join", join_rules.judge, "and not waiter.has_open_waits", ""),
    "a join needs its parts to succeed": _edit("early join", join_rules.judge, "waiter.failed is not None", "False"),
    "a join with always= does not": _edit("innocent letter", join_rules.judge, "and not waiter.always", ""),
    "a dead part's letter stands for its joins": _edit(
        "two letters", join_rules.judge, "else not is_covered", "else True"
    ),
    "a join whose part was cancelled has a letter": _edit(
        "lost letter", join_rules.judge, "else not is_covered", "else False"
    ),
    "a dead join goes on when its part is retried": _edit(
        "innocent letter", join_rules.judge, "(is_blocked or waiter.state ==", "(waiter.state =="
    ),
    "a join that goes on waits for its parts again": _edit(
        "early join", join_rules.judge, 'Verdict("parked")', 'Verdict("waiting")'
    ),
    "a join stays dead while any part is": _edit(
        "early join", join_rules.judge, "not waiter.always", 'not waiter.always and waiter.state != "dead"'
    ),
}
_SCHEDULES = {
    "an interrupted slot runs again": _edit(
        "interrupted slot not rerun", schedule_rules.begin, "if record.over == Over.NO:", "if False:"
    ),
    "a slot waits for the store's clock": _edit("early start", schedule_rules.begin, "now + 0.001", "now + 5"),
    "a change leaves a running schedule with its holder": Mutation(
        "overlap",
        [
            InStatements([tables.runs], "case when runs.owner is null then", "case when true then"),
            InStatements([tables.runs], "body = excluded.body,", "body = excluded.body, owner = null,"),
        ],
    ),
}
STORED = _OUTBOX | _LEASES | _JOINS | _SCHEDULES

LIMITS = {
    "a limit counts the runs under way": _edit(
        "limit exceeded", Claimer._load, "queues[key].running = count", "queues[key].running = 0"
    ),
    "a limit counts the runs that the same claim starts": _edit(
        "limit exceeded", _Admission._start_or_postpone, "queue.running += 1", "pass"
    ),
    "a run under other terms counts against every key, until it has one": _edit(
        "limit exceeded", _Admission._wait_for_others, "+ self._batch.running_without_keys >=", ">="
    ),
    "a run under other terms counts against its new key": _edit(
        "limit exceeded", Claimer._count_runs_under_other_terms, "queues[new_key].running += 1", "pass"
    ),
    "a host with other terms claims nothing": Mutation(
        "limit exceeded",
        [InStatements(_CLAIMS, tables.terms.ARE_OURS, "true"), mock.patch.object(terms, "refusal", lambda *_: "")],
        ("reload",),
    ),
    "a key that must wait is looked at again": _replace("lost task", _Admission, _check_at=_nothing),
    "a run that waits again has its key looked at": _edit(
        "lost task", _Transaction._add_checks, "db.queue(tables.checks.ADD, batch=checks)", "return None"
    ),
    "a rate's last start is stored": _edit(
        "rate exceeded", _Admission._book, "self.decisions.last_starts[queue.key] = ", ""
    ),
    "a retry holds its key up": _edit(
        "out of order", RowAttempt._plan_again, "not (self.job.is_ordered or self.job.debounce)", "True"
    ),
    "no run passes one that must wait": _edit(
        "out of order", _Admission._look_in_order, "is_stuck or not self._start", "not self._start"
    ),
    "order holds among jobs": _edit("out of order", _Admission._wait_for_others, "older and self._is_ordered", "False"),
    "a run whose key is not known holds up every key": _edit(
        "out of order", _Admission._wait_for_others, "run.place >= self._batch.first_without_key", "False", ("reload",)
    ),
    "a debounce waits for a pause": _edit(
        "not debounced", _Admission._look_at_debounced, "last.due if last.turn else", "last.due if True else"
    ),
    "a debounce supersedes the earlier sends": _edit(
        "out of order", _Admission._look_at_debounced, "if run.id != last.id", "if False"
    ),
    "a debounced key has one run at a time": _edit(
        "limit exceeded", _Admission.__init__, "1 if self._debounce else", "2 if self._debounce else"
    ),
    "a start takes its once key": _edit(
        "key run twice at once", _Admission._start_or_postpone, "self.decisions.once_keys.add(run.once_key)", "pass"
    ),
    "a success completes its once key": _edit(
        "repeated key", _Transaction._let_go_of_keys, "tables.keys.COMPLETE", "tables.keys.FREE"
    ),
}

KEYS = {
    "a key that is taken is respected": _edit(
        "key run twice at once", KeyClaims._exchange, "dict.fromkeys(wanted, POSTPONED)", "dict.fromkeys(wanted)"
    ),
    "a dead actor's keys are freed": _replace("missed row", release, _release_keys=lambda *_: True),
    "a key whose handler had returned is completed after a death": _edit(
        "repeated key", release._release_keys, "if digest(job, key) in returned", "if False"
    ),
    "the lease is renewed": _replace("missed row", lease, RENEWAL=1e9),
    "the kernel timer": _replace("key run twice at once", Lease, enforce=_nothing),
    "a key is completed only if its run succeeds": _edit(
        "missed row", KeyClaims._exchange, "done if each.is_complete else free", "done"
    ),
    "a key whose claim got no answer is let go": _edit(
        "missed row", KeyClaims.on_store_away, "if self._has_tried:", "if False:", _NO_ANSWER
    ),
    "a row and its message have one letter": _in_sql(
        "two letters", [tables.keys], "keys.failed <= batch.since", "true"
    ),
    "the second pass": _replace("missed row", cursor, second_pass=lambda at, *_: cursor.Step([], at, False)),
}

_KEY_IS_TAKEN = "or run.once_key in self.decisions.once_keys"
ADMISSION = {
    "a claim fits the actor's room": _edit(
        "more than the actor has room for", _Admission._take, "self._room -= 1", "pass"
    ),
    "a claim's bodies are bounded": _edit("too many bytes", _Admission._take, "self._bytes_left -= run.size", "pass"),
    "a run waits for its time": _edit("early start", _Admission._wait_for_others, "due > now", "False"),
    "a hold is kept": _edit("hold ignored", _Admission._next_start, "queue.held_until", "0"),
    "a rate spaces the starts of one claim": _edit(
        "rate exceeded", _Admission._book, "queue.last_start = self", "self"
    ),
    "a burst may start together": _replace("idle actor", admission, _slack=lambda _: 0),
    "a slower rate's last start is forgotten": _edit(
        "looked at too late", _Admission.look_at, "self._forget_slower_rate(queue)", "pass"
    ),
    "also by the next claim": _edit(
        "old rate kept", _Admission._forget_slower_rate, "self.decisions.last_starts[queue.key] = ", ""
    ),
    "a start is booked only a moment ahead": _edit(
        "claimed long before its start", _Admission._start_or_postpone, "at > self._now + AHEAD", "False"
    ),
    "a start is not booked past the expiry": _edit(
        "expired work ran", _Admission._start_or_postpone, "or at > start_by", ""
    ),
    "a run that has an ending spends no start": _edit(
        "start spent without a call",
        _Admission._start_or_postpone,
        "None if run.has_ending else self._book",
        "self._book",
    ),
    "a schedule with no slot due spends no start": _edit(
        "start spent without a call", _Admission._slot_deadline, "self._batch.slot_deadlines", "{}"
    ),
    "a schedule that a user holds is passed over": _edit(
        "waits for a user's lock", _Admission._look_in_order, "run.id in self._batch.locked", "False"
    ),
    "expired runs are dropped": _edit("void run kept", _Admission._reason_to_drop, "expires < self._now", "False"),
    "also behind a run that must wait": _edit(
        "void run kept", _Admission._look_in_order, "drop := self._", "drop := not is_stuck and self._"
    ),
    "a run that waits is looked at when it expires": _edit(
        "expiry missed", _Admission._look_in_order, "if expires and not run.has_ending:", "if False:"
    ),
    "a debounced run's lifetime counts from the pause's end": _edit(
        "wrongly dropped", _Admission._look_at_debounced, "_deadline(last, start)", "_deadline(last, last.due)"
    ),
    "a schedule does not expire": _edit("wrongly dropped", _Admission._deadline, 'run.kind == "schedule"', "False"),
    "a run that has an ending is not dropped": _edit(
        "ending lost", _Admission._reason_to_drop, "if run.has_ending:", "if False:"
    ),
    "a duplicate is dropped": _edit("repeated key", _Admission._reason_to_drop, 'key.state == "done"', "False"),
    "so is a spare row whose key has failed": _edit("repeated key", _Admission._reason_to_drop, "key.failed", "False"),
    "but not a send whose key has failed": _edit(
        "wrongly dropped", _Admission._reason_to_drop, 'run.kind == "spare"', "True"
    ),
    "a run waits for its once key": _edit(
        "key run twice at once", _Admission._once_key_is_busy, "return is_running or", "return"
    ),
    "also if the same claim takes it": _edit("key run twice at once", _Admission._once_key_is_busy, _KEY_IS_TAKEN, ""),
    "others pass a run that waits for its once key": _edit(
        "held up by a duplicate", _Admission._start_or_postpone, "if self._is_ordered or self._debounce:", "if True:"
    ),
    "a full key is looked at again, in case an ending missed a send": _replace(
        "key forgotten", _Admission, _recheck_time=lambda *_: math.inf
    ),
    "a key with more runs than were loaded is looked at again": _edit(
        "key forgotten", _Admission._look_in_order, "not (queue.is_whole or is_stuck)", "False"
    ),
    "keys share a claim": _edit("key starved", _Admission._has_room, " and self._taken < self._share", ""),
    "a key that gets nothing keeps its turn": _edit(
        "key loses its turn", _Admission._start_or_postpone, "self._now if self._taken else queue.ready", "self._now"
    ),
    "another job's older run goes first": _edit(
        "job starved", _Admission._wait_for_others, "other.check is not None and", "False and"
    ),
    "unless that job is slow to take its turn": _edit(
        "held up by a paused job", _Admission._wait_for_others, "now - SOON <= other.check", "other.check"
    ),
    "other jobs are told of a dropped run": _edit(
        "job not told", _Admission.look_at, "self._wake_other_job(other, queue)", "pass"
    ),
    "only the job that is next in an order is told": _edit(
        "jobs wake one another",
        _Admission._wait_for_others,
        "self._wake_other_job(first, queue)",
        "[self._wake_other_job(other, queue) for other in queue.other_jobs]",
    ),
    "a debounce runs the last send": _edit(
        "not the last send", _Admission._look_at_debounced, "else queue.first[-1]", "else queue.first[0]"
    ),
    "but not one that is newer than the others that were read": _edit(
        "sends left behind", _Admission._look_at_debounced, "queue.last and not queue.is_whole", "queue.last"
    ),
    "a debounced run that someone has locked is left": _edit(
        "waits for a user's lock", _Admission._look_at_debounced, "last.id in self._batch.locked", "False"
    ),
    "a locked run holds up an order": _edit("out of order", _Admission._look_in_order, "is_stuck |=", "_ ="),
    "a debounce waits for sends whose keys are not known": _edit(
        "pause not known", _Admission._look_at_debounced, "start == last.due + debounce.wait", "False"
    ),
    "longest= counts from the first send": _edit(
        "idle actor", _Admission._look_at_debounced, "min(run.due for run in queue.first)", "last.due"
    ),
    "so that send is superseded last": _edit(
        "longest wait forgotten", _Admission._look_at_debounced, "queue.first[1:]", "queue.first"
    ),
    "a debounced retry does not wait for another pause": _edit(
        "idle actor", _Admission._look_at_debounced, "if last.turn", "if False"
    ),
}

JOIN_RULES = {
    "only a join that waits can die by a part": _edit(
        "join changed after its start or its end",
        join_rules.judge,
        '(waiter.state == "parked" or is_blocked) and',
        "",
    ),
    "a join that was dropped stays dead": _edit(
        "dropped join goes on", join_rules.judge, " and not waiter.is_dropped", ""
    ),
    "so does one that has failed by itself": _edit(
        "dead letter goes on by itself", join_rules.judge, " and waiter.is_blocked", ""
    ),
    "a dead join gets a letter once no dead part stands for it": _edit(
        "dead join with no letter", join_rules.judge, "lacks_letter if is_blocked", "False if is_blocked"
    ),
    "but only once": _edit("two letters", join_rules.judge, " and not waiter.has_letter", ""),
    "a join whose dead part was dropped has a letter": _edit(
        "dead join with no letter", join_rules.judge, " and not cause.is_dropped", ""
    ),
    "a dead join names the part that keeps it so": _edit(
        "cause not named", join_rules.judge, "error != waiter.error", "False"
    ),
    "a join whose part was pruned has a letter": _edit(
        "pruned part not named", join_rules.judge, "is_covered = cause is not None and", "is_covered = cause is None or"
    ),
}

FENCES = {
    "a claim that comes after a renewal takes nothing": _in_sql(
        "row held by an actor that does not know", _CLAIMS, "beat = :beat and", ""
    ),
    "a holder that has renewed its lease after all keeps its rows": _in_sql(
        "row taken from its holder", [tables.holders], "and beat = :beat returning", "returning"
    ),
    "a change names the claim that it ends": _edit(
        "row taken from its holder", _Transaction._lock, "write.row.claims", "dict(held).get(write.row.id)"
    ),
}

_RUN_AGAIN = "recorded step run again"
STEPS = {
    "a later pass loads what was recorded": _edit(_RUN_AGAIN, Pass.__init__, "row.claims == 1", "True"),
    "a step is stored before the handler goes on": _edit(
        _RUN_AGAIN,
        Pass._play,
        "_result_of(self._ask(need))",
        "_result_of(self._ask(need)) if need.load or need.signal else (self._ask(need) and [])",
        _UNSTORED,
    ),
    "only the run's holder stores a step": Mutation(
        "wrong step result",
        [
            InStatements([tables.steps], f"where {tables.holders.HAS_LEASE}", "where true"),
            InStatements([tables.steps], "owner = :owner and claims = batch.claim", "true"),
            InStatements([tables.steps], "coalesce(owner, '') = :owner and claims = :claim", "true"),
        ],
        ("kill amid a write", "delay writes"),
    ),
    "a cursor is stored": _edit("cursor went back", recording._serve_batch, "in requests}", "in ()}"),
    "a signal wakes the run that waits for it": _in_sql("lost signal", [tables.runs], "and due > $now", "and false"),
    "under a limit, its key is looked at too": _edit("lost signal", signals._deliver_to, "if keyed_by}", "if False}"),
    "a signal counts while an actor holds the run": _edit("lost signal", signals._deliver_to, "*running, ", ""),
    "a suspension heeds that count": _edit("lost signal", rows.reconciled, "write.awaits_signal or ", ""),
    "the first signal of a name stays": Mutation(
        "wrong signal",
        [
            InFunction(sending_signals.add, "if signal or wait", "if wait"),
            InStatements([tables.steps], "do nothing returning 1", "do update set value = excluded.value"),
        ],
    ),
}
