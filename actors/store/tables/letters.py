"""Dead letters. A tracked run's letter has no body: it is written and deleted with the run's row, which has that."""

from actors.store.sql import Statement

SELECT = """
    select letters.id, letters.job, letters.kind, message_id, letters.error, traceback, attempts, letters.sent, died,
        host, letters.details,
        coalesce(letters.body, (select body from $runs where id = message_id and job = letters.job and app = :app))
    from $letters as letters"""

# Work that dies again has the same id, and its later letter takes the place of the earlier.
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
UNANNOUNCED = Statement("""
    select id, coalesce(
        length(body), (select length(body) from $runs where id = message_id and job = letters.job and app = :app), 0)
    from $letters as letters where app = :app and announced = 0 order by died limit :most $skip_locked""")
FIND = Statement(f"{SELECT} where letters.id $among(:ids) and letters.app || '' = :app")
MARK_ANNOUNCED = Statement("update $letters set announced = 1 where id $among(:ids) and app || '' = :app")
HAS_UNANNOUNCED = "select 1 from $letters where app = :app and announced = 0 order by died limit 1"
