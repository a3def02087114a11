"""The dead letters.

A tracked run's letter has a null `body`, since the run's row keeps the arguments. If they are short, `short_body` is a
copy, so that a search need not look up each run. `cause` is the id of the letter's `Cause`, by which it is grouped.
"""

from actors.store.sql import LONGEST_LISTED, Statement

_ITS_RUN = "from $runs where id = message_id and job = letters.job and app = :app"

SELECT = f"""
    select letters.id, letters.job, letters.kind, message_id, letters.error, traceback, attempts, letters.sent, died,
        host, letters.details, coalesce(letters.body, (select body {_ITS_RUN}))
    from $letters as letters"""
# Inserts dead letters. Work that fails again gets a letter with the same id, which replaces the earlier letter.
ADD = Statement(
    """
    insert into $letters as stored (
        app, id, job, kind, message_id, error, traceback, attempts, sent, died, host, details, cause, announced,
        body, short_body)
    select :app, id, job, kind, message_id, error, traceback, attempts, sent, died, host, details, cause, :announced,
        case when has_row = 0 then $body end,
        case when has_row = 1 then (
            select body from $runs
            where id = batch.message_id and job = batch.job and app = :app and length(body) <= 2000) end
    from $batch as batch where true
    on conflict (id, app) do update set
        error = excluded.error, traceback = excluded.traceback, attempts = excluded.attempts, sent = excluded.sent,
        died = excluded.died, host = excluded.host, details = excluded.details, cause = excluded.cause,
        announced = excluded.announced, body = excluded.body, short_body = excluded.short_body
    where excluded.died > stored.died + 0.001""",
    batch="id text, job text, kind text, message_id text, error text, traceback text, attempts bigint, sent float8,"
    " died float8, host text, details text, cause text, has_row integer, start integer, size integer",
)
DELETE_OF_RUNS = Statement(
    "delete from $letters where message_id $among(:ids) and job || '' = :job and app || '' = :app and body is null"
)
# Deletes letters that have no body and whose run's row is missing. That happens only if someone has deleted the row.
DELETE_WITHOUT_RUNS = Statement("""
    delete from $letters as letters
    where message_id $among(:ids) and job || '' = :job and app || '' = :app and body is null
        and (select 1 from $runs where id = letters.message_id and job = :job and app = :app) is null""")
# Locks the oldest letters of which the `on_dead` jobs have not been told, and gives the size of each body.
UNANNOUNCED = Statement("""
    select id, coalesce(
        length(body), (select length(body) from $runs where id = message_id and job = letters.job and app = :app), 0)
    from $letters as letters where app = :app and announced = 0 order by died limit :most $skip_locked""")
FIND = Statement(f"{SELECT} where letters.id $among(:ids) and letters.app || '' = :app")
MARK_ANNOUNCED = Statement("update $letters set announced = 1 where id $among(:ids) and app || '' = :app")
HAS_UNANNOUNCED = "select 1 from $letters where app = :app and announced = 0 order by died limit 1"

# Commands and supervisors

BODY = f"cast(coalesce(letters.body, short_body, (select body {_ITS_RUN})) as $searchable)"
_SIZE = f"coalesce(length(letters.body), length(short_body), (select length(body) {_ITS_RUN}), 0)"
# The columns of `SELECT`, but with no traceback, and with no long body. The body's size and the cause follow.
_OUTLINE = f"""
    select id, job, kind, message_id, error, '', attempts, sent, died, host, details,
        case when {_SIZE} <= {LONGEST_LISTED} then coalesce(letters.body, short_body, (select body {_ITS_RUN})) end,
        {_SIZE}, cause
    from $letters as letters"""
# The letters whose own id, or whose message's id, is in the list.
NAMED = Statement(f"""
    {_OUTLINE} where id $among(:ids) and app || '' = :app
    union all {_OUTLINE} where message_id $among(:ids) and app || '' = :app""")
# A few of the letters' ids, and of their messages' ids, that begin with `:id`. `:last` ends the range to search.
IDS_BEGINNING = Statement(
    " union ".join(
        f"""select found from (
            select distinct {column} as found from $letters
            where {column} >= :id and {column} <= :last and substr({column}, 1, :length) = :id and app || '' = :app
                and (cast(:job as text) is null or job || '' = :job)
            order by {column} limit 2) as few"""
        for column in ("id", "message_id")
    )
)
TRACEBACK = Statement("select traceback from $letters where id = :id and app || '' = :app")
_FIRST_GROUP = "select job, cause from $letters where app = :app and {} order by job, cause limit 1"
# These two step from group to group through the index. One comparison of both columns would, in SQLite, pass over each
# letter of the group.
NEXT_CAUSE = Statement(_FIRST_GROUP.format("job = :job and cause > :cause"))
NEXT_JOB = Statement(_FIRST_GROUP.format("job > :job"))


def oldest(test: str) -> Statement:
    """The letters that pass the test, from the oldest, after a given one. The test must rule out earlier times.

    Comparing `(died, id)` as a pair would make SQLite ignore the index of jobs.
    """
    return Statement(f"{_OUTLINE} where {test} and (died > :died or id > :id) order by died, id limit :most")


def newest(test: str) -> Statement:
    """The letters that pass the test, from the newest, before a given one. The test must rule out later times."""
    return Statement(f"{_OUTLINE} where {test} and (died < :died or id < :id) order by died desc, id desc limit :most")


def summary(test: str) -> Statement:
    """How many letters of one group pass the test, and their first and last time. It reads only the index of causes."""
    passing = f"from $letters as letters where {test}"
    first = f"select died {passing} order by job, cause, died limit 1"
    last = f"select died {passing} order by job desc, cause desc, died desc limit 1"
    return Statement(f"select (select count(*) {passing}), ({first}), ({last})")


def groups(test: str) -> Statement:
    """The job, the cause and the `summary` of each group, for a test that has to read the letters' rows.

    `|| ''` keeps the planner from the index of causes, which would visit the rows in a slow order.
    """
    return Statement(f"""
        select job || '', cause || '', count(*), min(died), max(died) from $letters as letters where {test}
        group by 1, 2""")


LATEST = Statement("select died from $letters where app = :app order by died desc limit 1")
# The last column says whether the letter belongs to a tracked run's row.
LOCATE = Statement("select id, job, message_id, body is null from $letters where id $among(:ids) and app || '' = :app")
DELETE = Statement("delete from $letters where id $among(:ids) and app || '' = :app")
# Gives these tracked runs' letters to the job `:to`.
MOVE_OF_RUNS = Statement("""
    update $letters set job = :to
    where message_id $among(:ids) and job || '' = :job and app || '' = :app and body is null""")
# Counting goes by pages. `COUNT` counts the page after a given letter, and `END_OF_PAGE` gives that page's last letter.
_NEXT = "from $letters where app = :app and (died, id) > (:died, :id) order by died, id"
COUNT = Statement(f"select count(*) from (select 1 {_NEXT} limit :most) as page")
END_OF_PAGE = Statement(f"select died, id {_NEXT} limit 1 offset :most - 1")

# Releases with store format 2 or earlier sent a tracked run's dead letter to the broker, where some may remain. When
# such a run is retried or dropped, a row (a "mark") in the inbox table says that its letter is obsolete. The mark is
# kept longer than the run's row.

OBSOLETE = "revived letter "  # the prefix of a mark, which the run's id follows
# The runs with these ids. Each comes with whether it has a time to be pruned (`keep`), and with the id of its dead
# letter in the store, if any.
RUNS_OF_LETTERS = Statement("""
    select job, id, state, keep is not null, details, length(body),
        (select id from $letters where message_id = runs.id and job = runs.job and app = :app and body is null limit 1)
    from $runs as runs where id $among(:ids) and app || '' = :app and kind || '' = 'run'""")
FIND_OBSOLETE = Statement("select job, mark from $inbox where mark $among(:marks) and app || '' = :app")
# Adds a mark for each of these dead runs whose letter is not in the store, and so may still be in the broker.
MARK_OBSOLETE = Statement(f"""
    insert into $inbox (app, job, mark, run, keep)
    select app, job, '{OBSOLETE}' || id, id, $now + :keep from $runs as runs
    where id $among(:ids) and job || '' = :job and app || '' = :app and state || '' = 'dead'
        and blocked = 0 and keep is null
        and not exists (select 1 from $letters where message_id = runs.id and job = runs.job and app = :app)
    on conflict do nothing""")
EXPIRE_OBSOLETE = Statement(
    "update $inbox set keep = $now + :keep where mark $among(:marks) and job || '' = :job and app || '' = :app"
)
DELETE_OBSOLETE = Statement("delete from $inbox where mark $among(:marks) and job || '' = :job and app || '' = :app")
