"""The entries of history, and their totals for each minute and half hour.

`trouble` is 0 for a routine outcome, such as a success, and 1 for any other. Each kind is listed and pruned by itself,
so one failure is found as quickly among a million successes as among ten.
"""

import functools

from actors.store.sql import Statement

_TYPED_COLUMNS = (
    "job text, trouble integer, at float8, key bigint, outcome text, id text, attempt bigint, duration float8,"
    " slot float8, count bigint, host text, scope text, arguments text, error text, details text, gap text,"
    " since float8"
)
_COLUMNS = ", ".join(column.split()[0] for column in _TYPED_COLUMNS.split(","))

# Only for PostgreSQL. History shares a connection with work that must not wait long for it.
BE_IMPATIENT = Statement("select set_config('statement_timeout', '1s', true), set_config('lock_timeout', '100', true)")
# Returns the keys of the entries that were not stored already.
ADD = Statement(
    f"""
    insert into $history (app, {_COLUMNS}) select :app, {_COLUMNS} from $batch as batch where true
    on conflict do nothing returning key""",
    batch=_TYPED_COLUMNS,
)
# Give the batch in sorted order, so that two hosts cannot deadlock.
ADD_TO_TOTALS = Statement(
    """
    insert into $history_totals as totals
        (app, width, start, job, succeeded, failed, missed, other, timed, seconds, longest)
    select :app, width, start, job, succeeded, failed, missed, other, timed, seconds, longest
    from $batch as batch where true
    on conflict (app, width, start, job) do update set
        succeeded = totals.succeeded + excluded.succeeded, failed = totals.failed + excluded.failed,
        missed = totals.missed + excluded.missed, other = totals.other + excluded.other,
        timed = totals.timed + excluded.timed, seconds = totals.seconds + excluded.seconds,
        longest = case when excluded.longest > totals.longest then excluded.longest else totals.longest end""",
    batch="width integer, start bigint, job text, succeeded bigint, failed bigint, missed bigint, other bigint,"
    " timed bigint, seconds float8, longest float8",
)

# Pruning

_OF_KIND = "from $history where app = :app and job = :job and trouble = :trouble"
COUNT = Statement(f"select count(*) from (select 1 {_OF_KIND} order by at desc limit :most) as newest")
OLDEST_TO_KEEP = Statement(f"select at, key {_OF_KIND} order by at desc, key desc limit 1 offset :keep - 1")
PRUNE_JOB = Statement(f"""
    delete from $history where $row $one_of($rows(
        select $row {_OF_KIND} and (at, key) < (:at, :key) order by at, key limit :most $skip_locked))
    returning 1""")
PRUNE_OLD = Statement("""
    delete from $history where $row $one_of($rows(
        select $row from $history where app = :app and trouble = :trouble and at < (select $now - :seconds)
        order by at limit :most $skip_locked))
    returning 1""")
PRUNE_TOTALS = Statement("""
    delete from $history_totals where $row $one_of($rows(
        select $row from $history_totals
        where app = :app and width = :width and start < (select cast($now - :seconds as bigint))
        order by start limit :most $skip_locked))
    returning 1""")

# Reading


@functools.cache
def page(*, of_job: bool, by_id: bool, by_outcome: bool, by_scope: bool, condition: str) -> Statement:
    """The next entries of one kind before `:at` and `:key`, from the newest. It has only the filters that are asked.

    `by_outcome` is for any outcome but a success. Those have an index of their own.
    """
    app = "app || ''" if by_id else "app"  # the expression leaves the planner only the index on ids
    filters = [f"{app} = :app and (at, key) < (:at, :key) and at >= :since and gap = ''", condition]
    if by_id:
        filters.append("id >= :id and id < :last_id")
    if by_outcome:
        filters.append("outcome = :outcome and outcome <> 'succeeded'")
    else:
        filters.append("trouble = :trouble and (cast(:outcome as text) = '' or outcome || '' = :outcome)")
    if of_job:
        filters.append("job = :job and trouble = :trouble")
    if by_scope:
        filters.append("scope = :scope")
    return Statement(
        f"select {_COLUMNS} from $history where {' and '.join(filters)} order by at desc, key desc limit :most"
    )


GAPS = Statement("""
    select job, outcome, gap, sum(count), min(since), max(at) from $history
    where app = :app and gap <> '' and at >= :since and since <= :until
        and (cast(:job as text) is null or job || '' = :job)
    group by job, outcome, gap""")
HAS_JOB = Statement("select 1 from $history where app = :app and job = :job order by trouble limit 1")
_SUMS = "sum(succeeded), sum(failed), sum(missed), sum(other), sum(timed), sum(seconds), max(longest)"
_PERIOD = "from $history_totals where app = :app and width = :width and start >= :since"
# Both give a job, the index of a bucket of `:step` seconds, and the sums.
TOTALS = Statement(f"""
    select '', (start - :since) / :step, {_SUMS} {_PERIOD} and (cast(:job as text) is null or job = :job)
    group by 2""")
TOTALS_BY_JOB = Statement(f"select job, (start - :since) / :step, {_SUMS} {_PERIOD} group by 1, 2")
