"""The statements with which commands look for runs and schedules. None of them writes."""

from actors.store.sql import Statement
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
    where app = :app and {_IS_A_RUN} and (:job is null or job = :job) and not (job $among(:left_out))
        and sent <= :sent_by and sent >= :sent_since
        and (:untouched_since is null
            or ended is null and cancelled = 0 and sent <= :untouched_since
            or ended <= :untouched_since and (keep is null or keep > $now))"""
_CHOSEN = f"select {STATUS}, keep from {_FILTERED}"
_ENDED = "ended is not null and pinned = 0"

RUNNING = Statement(f"{_CHOSEN} and owner is not null and state = 'running' order by job, started limit :most")
WAITING = Statement(f"{_CHOSEN} and state = 'waiting' order by job, keyed_by, limit_key, place, seq limit :most")
PARKED = Statement(f"{_CHOSEN} and state = 'parked' order by job, seq limit :most")
DEAD = Statement(f"{_CHOSEN} and {_ENDED} and keep is null and state = 'dead' order by ended desc limit :most")
# Runs that have ended and are still kept. They are sorted by `keep`, since that has an index.
ENDED = Statement(f"""
    {_CHOSEN} and {_ENDED} and keep > $now and keep <= :keep and state || '' $among(:states)
        and (:with_replaced = 1 or {_REPLACED} = '')
    order by keep desc limit :most""")
COUNT_REPLACED = Statement(f"""
    select {_REPLACED}, count(*) from {_FILTERED} and {_ENDED} and keep > $now and {_REPLACED} <> '' group by 1""")
# The runs whose id begins with `:id`. `:last` is the end of the range of ids to search.
NAMED = Statement(f"""
    select {STATUS} from $runs
    where id >= :id and id <= :last and substr(id, 1, :length) = :id and app || '' = :app and {_IS_A_RUN}
    order by id, job limit 5001""")
INPUTS = Statement("select body, details, limit_key, cancelled from $runs where id = :id and job = :job and app = :app")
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
# One page of a job's schedules, by id, up to `:bytes` of bodies. The id of a schedule in a scope ends in a space: see
# `actors/scopes.py`. Given the `:suffix` of one scope, this leaves out the ids of the other scopes.
SCHEDULES = Statement(f"""
    select {_SCHEDULE_COLUMNS} from $runs where $row $one_of($rows(
        select address from (
            select address, sum(size) over (order by id rows unbounded preceding) - size as bytes_before from (
                select $row as address, id, length(body) as size {_SCHEDULES} and job = :job and id > :after
                    and (id not like '% ' or substr(id, length(id) - length(:suffix) + 1) = :suffix)
                order by id limit :most) as page) as counted
        where bytes_before < :bytes))
    order by id""")
SCHEDULE_WITH_ID = Statement(f"{_OF_JOB} and id = :id")
# Finds a schedule's name in every scope and in any letter case. No index can serve that.
SCHEDULES_NAMED = Statement(f"""
    {_OF_JOB} and (lower(id) = lower(:id) or lower(substr(id, 1, length(:id) + 2)) = lower(:id) || ' (') order by id""")
# Reads schedules by id. It also finds one that was removed while running, so that a new schedule of that name reuses
# the row and cannot overlap the run.
SCHEDULE_DETAILS = Statement(f"select id, details from $runs where {AMONG}")

STARTING_WITH = Statement("""
    select job, id, state from $runs
    where id >= :prefix and id <= :last and substr(id, 1, :length) = :prefix and app || '' = :app""")
