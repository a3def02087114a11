"""Lists the spare lines of all hosts, so that a host whose code lacks a line does not prune what that line needs."""

from actors.store.sql import Statement

NOTE = Statement(
    """
    insert into $lines (app, line, job, seen) select :app, line, job, $now from $batch as batch where true
    on conflict (app, line) do update set job = excluded.job, seen = excluded.seen""",
    batch="line text, job text",
)
FORGET = Statement("delete from $lines where app = :app and seen < $now - :seconds")
# For each task that spare lines feed: the time before which its lines have finished with the user's rows, and will not
# read them again. It is 0 if one of the lines has no cursor yet.
HORIZONS = Statement("""
    select job, min(coalesce((select horizon from $cursors where app = :app and line = lines.line), 0))
    from $lines as lines where app = :app group by job""")
