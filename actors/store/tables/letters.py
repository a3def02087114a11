"""The dead letters. A tracked run's letter has a null `body`, since the run's row keeps the arguments."""

from actors.store.sql import Statement

SELECT = """
    select letters.id, letters.job, letters.kind, message_id, letters.error, traceback, attempts, letters.sent, died,
        host, letters.details,
        coalesce(letters.body, (select body from $runs where id = message_id and job = letters.job and app = :app))
    from $letters as letters"""

# Inserts dead letters. Work that fails again gets a letter with the same id, which replaces the earlier letter.
ADD = Statement(
    """
    insert into $letters as letters
        (app, id, job, kind, message_id, error, traceback, attempts, sent, died, host, details, body, announced)
    select :app, id, job, kind, message_id, error, traceback, attempts, sent, died, host, details,
        case when has_row = 0 then $body end, :announced
    from $batch as batch where true
    on conflict (id, app) do update set
        error = excluded.error, traceback = excluded.traceback, attempts = excluded.attempts, sent = excluded.sent,
        died = excluded.died, host = excluded.host, details = excluded.details, body = excluded.body,
        announced = excluded.announced
    where excluded.died > letters.died + 0.001""",
    batch="id text, job text, kind text, message_id text, error text, traceback text, attempts bigint, sent float8,"
    " died float8, host text, details text, has_row integer, start integer, size integer",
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

# The columns of `SELECT`, but with no traceback, details or body. The size of the body follows them.
_OUTLINE = """
    select id, job, kind, message_id, error, '', attempts, sent, died, host, null, null,
        coalesce(
            length(body), (select length(body) from $runs where id = message_id and job = letters.job and app = :app))
    from $letters as letters"""
# The next letters after a given one, from the oldest, of one job or of all.
PAGE = Statement(f"""
    {_OUTLINE} where app = :app and (:job is null or job = :job) and (died, id) > (:died, :id) and died <= :until
    order by died, id limit :most""")
# The letters whose own id, or whose message's id, is in the list.
NAMED = Statement(f"""
    {_OUTLINE} where id $among(:ids) and app || '' = :app
    union all {_OUTLINE} where message_id $among(:ids) and app || '' = :app""")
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
