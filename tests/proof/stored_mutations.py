"""Each rule of work in the store, taken out of the product. The simulation must then find what it prevents."""

from unittest import mock

from actors.spare_line import cursor
from actors.store import outbox, tables
from actors.store.key_claims import KeyClaims
from actors.store.lease import Lease, Watch
from actors.tracked import join_rules, release, rows, rules
from actors.tracked.admission import _Admission
from actors.tracked.attempt import RowAttempt
from actors.tracked.claimer import Claimer
from actors.tracked.endings import _Transaction
from actors.tracked.runner import RowRunner
from tests.proof.edits import InFunction, InStatements
from tests.proof.mutations import Mutation

_CLAIMS = [tables.runs, tables.checks, tables.keys]


def _edit(kind, function, old, new):
    return Mutation(kind, [InFunction(function, old, new)])


def _in_sql(kind, modules, old, new, only=None):
    return Mutation(kind, [InStatements(modules, old, new, only=only)])


def _replace(kind, target, **replacements):
    return Mutation(kind, [mock.patch.multiple(target, **replacements)])


def _nothing(*_, **__):
    return None


_OUTBOX = {
    "a row leaves the outbox only after its confirm": _replace("lost task", outbox, put_back=outbox.remove),
    "a row that a dead host took is relayed again": _replace("lost task", outbox, TAKEN_FOR=1e9),
    "once: a record is added only once": _in_sql(
        "repeated effect", [tables.inbox], "on conflict do nothing", "on conflict do update set keep = null"
    ),
}
_LEASES = {
    "a live holder is respected": _edit("task run twice at once", Watch.lapsed, "since + lease + MARGIN", "since"),
    "a vanished holder's lease lapses": _replace("lost task", Watch, lapsed=lambda *_: []),
    "the kernel timer": _replace("task run twice at once", Lease, enforce=_nothing),
    "a claim that comes after its actor's death takes nothing": _in_sql(
        "lost task", _CLAIMS, tables.holders.HAS_LEASE, "true"
    ),
    "a claim that comes after a renewal takes nothing": _in_sql("lost task", _CLAIMS, "beat = :beat and", ""),
    "a claim whose answer was lost is put back": _edit(
        "lost task", RowRunner._give_back_strays, "if row.id not in ours", "if False"
    ),
    "a row that is running is not put back": _edit(
        "task run twice at once", RowRunner._give_back_strays, "if row.id not in ours", ""
    ),
    "only a row's holder can change it": _in_sql(
        "task run twice at once", [tables.runs], "coalesce(owner, '') = :owner", "true"
    ),
    "a death repeats no run that had returned": _edit(
        "returned task run again", rows.after_death, "token in known.finished or", ""
    ),
    "a result outlasts its actor": _edit(
        "returned task run again", release._release_rows, "death.results.get(row.token)", "None"
    ),
    "a failure outlasts its actor": _edit(
        "more runs than attempts", rows.after_death, "if token in known.ended:", "if False:"
    ),
    "a cancel reaches a run that is under way": _replace("cancel ignored", RowRunner, _stop_where_needed=_nothing),
}
_JOINS = {
    "a join waits for all its parts": _edit("early join", join_rules.judge, "and not waiter.has_open_waits", ""),
    "a join needs its parts to succeed": _edit("early join", join_rules.judge, "waiter.failed is not None", "False"),
    "a join with always= does not": _edit("innocent letter", join_rules.judge, "and not waiter.always", ""),
    "a dead part's letter stands for its joins": _edit("two letters", join_rules.judge, "not has_letter", "True"),
    "a join whose part was cancelled has a letter": _edit("lost letter", join_rules.judge, "not has_letter", "False"),
    "a dead join goes on when its part is retried": _edit(
        "innocent letter", join_rules.judge, "and waiter.is_blocked", "and False"
    ),
    "a join that goes on waits for its parts again": _edit(
        "early join", join_rules.judge, 'Verdict("parked")', 'Verdict("waiting")'
    ),
    "a join stays dead while any part is": _edit("early join", join_rules.judge, " and not must_die", ""),
}
_SCHEDULES = {
    "an interrupted slot runs again": _edit(
        "interrupted slot not rerun", rules.begin, "if record.over == Over.NO:", "if False:"
    ),
    "a slot waits for the store's clock": _edit("early start", rules.begin, "now + 0.001", "now + 5"),
    "a change leaves a running schedule with its holder": _in_sql(
        "overlap", [tables.runs], "case when runs.owner is null then", "case when true then", only="PUT_SCHEDULE"
    ),
}
_SCHEDULES["a change leaves a running schedule with its holder"].patches.append(
    InStatements([tables.runs], "body = excluded.body,", "body = excluded.body, owner = null,")
)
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
        "out of order", _Admission._look_in_order, "is_stuck = True", "is_stuck = False"
    ),
    "order holds among jobs": _edit("out of order", _Admission._wait_for_others, "older and self._is_ordered", "False"),
    "a run whose key is not known holds up every key": _edit(
        "out of order", _Admission._wait_for_others, "run.place >= self._batch.first_without_key", "False"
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
    "a duplicate of a complete key is dropped": _edit(
        "lost task", _Admission._reason_to_drop, 'key.state == "done"', "False"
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
    "the lease is renewed": _edit("missed row", Lease.keep, "asked < self.next_renewal", "self._beat"),
    "the kernel timer": _replace("key run twice at once", Lease, enforce=_nothing),
    "a key is completed only if its run succeeds": _edit(
        "missed row", KeyClaims._exchange, "done if each.is_complete else free", "done"
    ),
    "a key whose claim got no answer is let go": _edit(
        "missed row", KeyClaims.on_store_away, "if self._has_tried:", "if False:"
    ),
    "a row and its message have one letter": _in_sql(
        "two letters", [tables.keys], "keys.failed <= batch.since", "true"
    ),
    "the second pass": _replace("missed row", cursor, second_pass=lambda at, *_: cursor.Step([], at, False)),
}
