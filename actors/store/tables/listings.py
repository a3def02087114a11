"""The statements with which commands look for runs and schedules. They only read the table of runs."""

from actors.store.sql import Statement
from actors.store.tables.runs import STATUS

_IS_A_RUN = "kind in ('run', 'spare')"
# With `:untouched_since`, it leaves out what has been sent or has ended since then, or has been cancelled or dropped.
_CHOSEN = f"""
    select {STATUS}, keep from $runs
    where app = :app and {_IS_A_RUN} and (:job is null or job = :job) and not (job $among(:left_out))
        and sent <= :sent_by and sent >= :sent_since
        and (:untouched_since is null
            or ended is null and cancelled = 0 and sent <= :untouched_since
            or ended <= :untouched_since and (keep is null or keep > $now))"""
_ENDED = "ended is not null and pinned = 0"

RUNNING = Statement(f"{_CHOSEN} and owner is not null and state = 'running' order by job, started limit :most")
WAITING = Statement(f"{_CHOSEN} and state = 'waiting' order by job, keyed_by, limit_key, place, seq limit :most")
PARKED = Statement(f"{_CHOSEN} and state = 'parked' order by job, seq limit :most")
DEAD = Statement(f"{_CHOSEN} and {_ENDED} and keep is null and state = 'dead' order by ended desc limit :most")
ENDED = Statement(f"""
    {_CHOSEN} and {_ENDED} and keep > $now and keep <= :keep and state || '' $among(:states)
    order by keep desc limit :most""")
NAMED = Statement(f"""
    select {STATUS} from $runs
    where id >= :id and id <= :last and substr(id, 1, :length) = :id and app || '' = :app and {_IS_A_RUN}
    order by id, job limit 5001""")
INPUTS = Statement("select body, details, limit_key, cancelled from $runs where id = :id and job = :job and app = :app")
COUNT_WAITING = Statement(f"""
    select (select count(*) from $runs where app = :app and job = :job and state = 'waiting' and {_IS_A_RUN})
        + (select count(*) from $runs where app = :app and job = :job and state = 'parked' and {_IS_A_RUN})""")

_SCHEDULES = "from $runs where app = :app and kind = 'schedule'"
NEXT_JOB_WITH_SCHEDULES = Statement(f"select job {_SCHEDULES} and job > :after order by job limit 1")
SCHEDULE_NAMED = Statement(f"select id {_SCHEDULES} and job = :job and id = :id")
SCHEDULES_NAMED_IN_ANY_CASE = Statement(f"select id {_SCHEDULES} and job = :job and lower(id) = lower(:id)")
SCHEDULE_BEFORE = Statement(f"select id {_SCHEDULES} and job = :job and id < :id order by id desc limit 1")
