"""Which spare lines some host has. So a host whose release lacks a line does not prune what that line needs."""

from actors.store.sql import Statement

NOTE = Statement(
    """
    insert into $lines (app, line, job, seen) select :app, line, job, $now from $batch as batch where true
    on conflict (app, line) do update set job = excluded.job, seen = excluded.seen""",
    batch="line text, job text",
)
FORGET = Statement("delete from $lines where app = :app and seen < $now - :seconds")
# For each handler: none of its lines will read a row again that was written before this time. A line that has no cursor
# yet counts as 0.
HORIZONS = Statement("""
    select job, min(coalesce((select horizon from $cursors where app = :app and line = lines.line), 0))
    from $lines as lines where app = :app group by job""")
