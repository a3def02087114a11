"""Each rule of work in the store, taken out of the product. The simulation must then find a broken promise."""

from unittest import mock

from msgspec.structs import replace

from actors.loops.record import Over
from actors.protocol.queries import Findings
from actors.store import sql
from actors.store.keys import Watch
from actors.tracked import holders, joins, lanes, limits, outbox, rules
from actors.tracked.claimer import Claimer
from actors.tracked.keeper import RunKeeper
from actors.tracked.lanes import Lanes
from actors.tracked.rows import HAS_LEASE, write

_translate, _admit, _begin, _after_death = sql.translate, limits.admit, rules.begin, holders.after_death
_add, _heads, _patch = RunKeeper.add, Lanes._heads, mock.patch.multiple


def _in_sql(old, new):
    return _patch(sql, translate=lambda statement, **options: _translate(statement.replace(old, new), **options))


def _without_a_timer(self, consumer):
    self._actor.lease_timer = mock.Mock()
    _add(self, consumer)


def _pass_over_an_interrupted_slot(row, retry, now):
    return _begin(replace(row, record=write(replace(rules.read_record(row.record), over=Over.YES))), retry, now)


def _only_our_own_heads(self, job, key, most):
    return _heads(self, job, key, most) if job == self._job else []


STORED = {
    "a row leaves the outbox only after its confirm": [_patch(outbox, put_back=outbox.remove)],
    "a row that a dead host took is relayed again": [_patch(outbox, TAKEN_FOR=1e9)],
    "once: a record is added only once": [
        _in_sql("on conflict do nothing returning 1", "on conflict (mark, job, app) do update set keep = 0 returning 1")
    ],
    "a live holder is respected": [_patch(Watch, has_lapsed=lambda *_: True)],
    "a vanished holder's lease lapses": [_patch(Watch, has_lapsed=lambda *_: False)],
    "the kernel timer": [_patch(RunKeeper, add=_without_a_timer)],
    "a death repeats no run that had returned": [
        _patch(holders, after_death=lambda row, _, *more: _after_death(row, Findings(), *more))
    ],
    "a claim whose answer was lost is put back": [_patch(Claimer, review=lambda *_: [])],
    "a claim that comes after its actor's death takes nothing": [_in_sql(HAS_LEASE, "? <> ?")],
    "a join waits for all its runs": [_in_sql("and open > 0 limit 1", "and false")],
    "a join needs its runs to succeed": [_patch(joins, _failure=lambda *_: None)],
    "a limit counts the runs under way": [
        _patch(limits, admit=lambda limit, pace, _, *rest: _admit(limit, pace, 0, *rest))
    ],
    "an ending opens its lane": [_patch(lanes, reopen=lambda *_: [])],
    "a rate's last start is stored": [_patch(Lanes, _store_pace=lambda *_: None)],
    "a retry holds its key up": [
        _in_sql("again = change.again", "again = 0, due = change.due + 9 * (change.again > 0)")
    ],
    "order holds among jobs": [_patch(Lanes, _heads=_only_our_own_heads)],
    "an interrupted slot runs again": [_patch(rules, begin=_pass_over_an_interrupted_slot)],
    "a slot waits for the store's clock": [_patch(rules, begin=lambda row, retry, now: _begin(row, retry, now + 11))],
    "a change leaves a running schedule with its holder": [
        _in_sql("body = excluded.body,", "body = excluded.body, state = 'waiting', owner = null,")
    ],
}
