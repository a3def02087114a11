"""The statements with which commands look for runs and schedules. None of them writes."""

from typing import NamedTuple

from actors.store.sql import LONGEST_LISTED, Statement
from actors.store.tables.moves import SENT_ON
from actors.store.tables.runs import AMONG, STATUS
from actors.store.tables.waits import IS_UNMET

_IS_A_RUN = "kind in ('run', 'spare')"
# For a run that was cancelled because other work took its place: 'superseded' or 'sent on'. For any other run: ''.
_REPLACED = f"""case when state || '' <> 'cancelled' then ''
    when error like 'superseded by %' then 'superseded'
    when error like '{SENT_ON}%' then 'sent on' else '' end"""
# The runs that match a command's filters. With `:untouched_since`, it leaves out runs that were sent or ended after
# that time, runs that are being cancelled, and runs that were dropped or are due to be pruned.
_FILTERED = f"""$runs
    where app = :app and {_IS_A_RUN} and not (job $among(:left_out)) and sent <= :sent_by and sent >= :sent_since
        and (:untouched_since is null
            or ended is null and cancelled = 0 and sent <= :untouched_since
            or ended <= :untouched_since and (keep is null or keep > $now))"""
_ENDED = "ended is not null and pinned = 0"
BODY = "cast(body as $searchable)"


class Listing(NamedTuple):
    """Some of the runs, in the order of one index."""

    condition: str
    order: str

    def statement(self, test: str) -> Statement:
        """Selects those that pass the test: their status, `keep`, details and body's size, and the body if short."""
        return Statement(f"""
            select {STATUS}, keep, details, length(body), case when length(body) <= {LONGEST_LISTED} then body end
            from {_FILTERED} and {self.condition} and {test} order by {self.order} limit :most""")


RUNNING = Listing("owner is not null and state = 'running'", "job, started")
WAITING = Listing("state = 'waiting'", "job, keyed_by, limit_key, place, seq")
PARKED = Listing("state = 'parked'", "job, seq")
DEAD = Listing("state = 'dead' and keep is null and pinned + 0 = 0", "ended desc")
# Runs that have ended and are still kept. They are sorted by `keep`, since that has an index.
ENDED = Listing(
    f"""{_ENDED} and keep > $now and keep <= :keep and state || '' $among(:states)
        and (:with_replaced = 1 or {_REPLACED} = '')""",
    "keep desc",
)
COUNT_REPLACED = Statement(f"""
    select {_REPLACED}, count(*) from {_FILTERED} and (:job is null or job = :job) and {_ENDED} and keep > $now
        and {_REPLACED} <> ''
    group by 1""")
# The runs whose id begins with `:id`. `:last` is the end of the range of ids to search.
NAMED = Statement(f"""
    select {STATUS} from $runs
    where id >= :id and id <= :last and substr(id, 1, :length) = :id and app || '' = :app and {_IS_A_RUN}
    order by id, job limit 5001""")
INPUTS = Statement("select body, details, limit_key, cancelled from $runs where id = :id and job = :job and app = :app")
# What may hold a waiting run back under its limit: the limit's name and options, how many runs of its key are under
# way, until when a handler has held the key back, and how many runs of the job wait before it (up to 1,000).
LIMIT_STATE = Statement("""
    select jobs.limit_name, limits.terms,
        (select count(*) from $runs where app = :app and limit_name = jobs.limit_name and limit_key = runs.limit_key),
        coalesce((
            select held from $rates where limit_key = runs.limit_key and name = jobs.limit_name and app = :app), 0),
        (select count(*) from (
            select 1 from $runs
            where app = :app and job = runs.job and keyed_by = runs.keyed_by and limit_key = runs.limit_key
                and state = 'waiting' and (place, seq) < (runs.place, runs.seq)
            order by place, seq limit 1000) as ahead)
    from $runs as runs join $jobs as jobs on jobs.app = runs.app and jobs.job = runs.job
        join $limits as limits on limits.app = jobs.app and limits.name = jobs.limit_name
    where runs.id = :id and runs.job = :job and runs.app = :app""")
COUNT_WAITING = Statement(f"""
    select (select count(*) from $runs where app = :app and job = :job and state = 'waiting' and {_IS_A_RUN})
        + (select count(*) from $runs where app = :app and job = :job and state = 'parked' and {_IS_A_RUN})""")
# The jobs that have waiting, parked or dead rows.
JOBS_WITH_WORK = Statement(f"""
    select job from $runs where app = :app and state = 'waiting'
    union select job from $runs where app = :app and state = 'parked'
    union select job from $runs where app = :app and {_ENDED} and keep is null""")

# Which of these runs have a wait that has not succeeded.
UNMET_JOINS = Statement(f"""
    select id, details from $runs as runs where id $among(:ids) and job || '' = :job and app || '' = :app
        and {IS_UNMET}""")
# The failed runs that the runs in `:ids` wait for. The last column says whether the failed run is itself dead only
# because a run that it waited for has failed.
FAILED_PARTS = Statement("""
    select runs.job, runs.id, runs.state, runs.blocked = 1 and runs.keep is null from (
        select distinct awaited from $waits
        where waiter $among(:ids) and job = :job and app = :app and state <> 'succeeded') as waits
    $join_each (select $found from $runs where id = waits.awaited and app || '' = :app limit 1000) $as_runs
    where runs.state || '' in ('dead', 'cancelled', 'expired')""")

_SCHEDULES = "from $runs where app = :app and kind = 'schedule'"
NEXT_JOB_WITH_SCHEDULES = Statement(f"select job {_SCHEDULES} and job > :after order by job limit 1")
_SCHEDULE_COLUMNS = "id, rule, record, switch, paused, state, due, sent, body, details"
_OF_JOB = f"select {_SCHEDULE_COLUMNS} {_SCHEDULES} and job = :job"
IS_A_SCHEDULE = "kind = 'schedule'"
# For each state, a test that passes all schedules in that state, and perhaps others. `kind || ''` lets the planner use
# the index of failing schedules.
MAY_BE_IN_STATE = {
    "waiting": f"{IS_A_SCHEDULE} and paused = 0",
    "running": "kind || '' = 'schedule' and owner is not null",
    "retrying": f"""{IS_A_SCHEDULE} and record like '%"again"%'""",
    "paused": f"{IS_A_SCHEDULE} and paused = 1",
    "stopped": f"""{IS_A_SCHEDULE} and record like '%"stopped":%'""",
    "failing": "kind || '' = 'schedule' and failing = 1",
}


def schedules(test: str) -> Statement:
    """One page of a job's schedules that pass the test, by id, up to `:bytes` of bodies.

    The id of a schedule in a scope ends in a space: see `actors/scopes.py`. Given the `:suffix` of one scope, this
    leaves out the ids of the other scopes. With a plain `order by id`, PostgreSQL would read the whole primary key to
    avoid sorting the page.
    """
    return Statement(f"""
        select {_SCHEDULE_COLUMNS} from $runs where $row $one_of($rows(
            select address from (
                select address, sum(size) over (order by id rows unbounded preceding) - size as bytes_before from (
                    select $row as address, id, length(body) as size from $runs
                    where app = :app and job = :job and id > :after and {test}
                        and (id not like '% ' or substr(id, length(id) - length(:suffix) + 1) = :suffix)
                    order by id limit :most) as page) as counted
            where bytes_before < :bytes))
        order by id || ''""")


SCHEDULE_WITH_ID = Statement(f"{_OF_JOB} and id = :id")
# Finds a schedule's name in every scope and in any letter case. No index can serve that.
SCHEDULES_NAMED = Statement(f"""
    {_OF_JOB} and (lower(id) = lower(:id) or lower(substr(id, 1, length(:id) + 2)) = lower(:id) || ' (') order by id""")
# Reads schedules by id. It also finds one that was removed while running, so that a new schedule of that name reuses
# the row and cannot overlap the run.
SCHEDULE_DETAILS = Statement(f"select id, details from $runs where {AMONG}")
