"""One limit, by its name. The release that was loaded last sets its terms, and they hold on every host."""

from math import inf

from tests.reference.model.run import MOMENT, Disagreement


class LimitModel:
    def __init__(self, terms):
        self.terms = terms
        self.changed = -inf
        self.starts = []  # the calls under these terms
        self.holds = []  # of (since, until, call)

    def set_terms(self, terms, now):
        if terms != self.terms:
            self.terms = terms
            self.changed = now
            self.starts = []

    def _share_a_key(self, run, other):
        """`other` may also be a call."""
        return run.key(self.terms.per) == other.key(self.terms.per)

    def _covers(self, options):
        return options.limit is not None and options.limit.name == self.terms.name

    def _running_beside(self, run, runs):
        calls = (other.call for other in runs if other.call and self._share_a_key(run, other))
        return [call.run for call in calls if self._covers(call.options)]

    def _next_by_rate(self, run, *, spent_at=-inf):
        """When the key's next start is allowed. At `spent_at`, its whole burst counts as spent."""
        interval = self.terms.interval
        if not interval:
            return -inf
        burst = (self.terms.burst - 1) * interval
        evenly = spent_at + burst + interval
        for call in self.starts:
            if self._share_a_key(run, call):
                evenly = max(evenly, call.started) + interval
        return evenly - burst

    def start(self, call, runs, queued):
        """Judges a call. `queued` are the runs that surely wait for their turn under this limit."""
        terms, run, now = self.terms, call.run, call.started
        if terms.places and len(beside := self._running_beside(run, runs)) >= terms.places:
            raise Disagreement("over running=", f"starts beside {beside}, under {terms}", run, beside[0])
        if (early := self._next_by_rate(run) - now) > MOMENT:
            raise Disagreement("over rate=", f"starts {early:.2f} s too soon for {terms}", run, self.starts[-1].run)
        for since, until, asker in self.holds:
            is_for_its_key = asker.options.limit.per == terms.per and self._share_a_key(run, asker)
            if is_for_its_key and since + MOMENT < now < until - MOMENT:
                raise Disagreement("held back", f"starts although {asker.run} has held its key back", run, asker.run)
        for other in queued if terms.ordered else ():
            if other is not run and self._share_a_key(run, other) and other.is_surely_before(run):
                raise Disagreement("out of order", f"starts before {other}", run, other)
        self.starts.append(call)

    def hold_back(self, call, seconds, now):
        self.holds.append((now, now + seconds, call))

    def must_admit_at(self, run, runs, now, jobs):
        """As far as places, the rate and holds go. A run that is claimed may have a place without being called.

        `jobs` are those of the latest release.
        """
        claimed = [
            other
            for other in runs
            if other is not run
            and (other.call or other.is_claimed or other.lost_until > now)
            and (self._may_count_against(run, other, jobs) or self._may_count_by_old_arguments(run, other))
            and any(map(self._covers, other.options))
        ]
        if self.terms.places and len(claimed) >= self.terms.places:
            return min((other.lost_until for other in claimed if other.lost_until > now), default=inf)
        held = [
            until
            for _, until, asker in self.holds
            if asker.options.limit.per != self.terms.per or self._share_a_key(run, asker)
        ]
        return max([self._next_by_rate(run, spent_at=self.changed), *held])

    def _may_count_against(self, run, other, jobs):
        """Nobody can make a new key for a run whose task has left the limit, so it may count against every key."""
        has_left = other.job not in jobs or not self._covers(jobs[other.job])
        return self._share_a_key(run, other) or (has_left and self._may_lack_its_key(other))

    def _may_lack_its_key(self, run):
        """Only a send makes its own key. An actor makes that of other work, and of a run that is moved or retried."""
        is_still_to_key = not run.was_called and (run.kind != "send" or run.is_replay)
        return is_still_to_key or self._has_had_other_keys(run) or run.job != run.sent_to

    def _has_had_other_keys(self, run):
        return any(not each.limit or each.limit.per != self.terms.per for each in run.options)

    def _may_count_by_old_arguments(self, run, other):
        """A call keeps its key when its schedule changes. Nobody can make that key anew for another `per=`."""
        call = other.call or other.lost_call
        if not (call and other.was_changed_while_held):
            return False
        return self._share_a_key(run, call) or self._has_had_other_keys(other)

    def may_go_first(self, run, waiting, jobs):
        """Those of the waiting runs that the order may make this one wait for."""
        if not self.terms.ordered:
            return []
        return [
            other
            for other in waiting
            if other is not run
            and self._may_count_against(run, other, jobs)
            and any(map(self._covers, other.options))
            and not run.is_surely_before(other)
        ]
