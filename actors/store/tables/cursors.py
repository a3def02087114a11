"""Each spare line's cursor, which says how far the line has read in the user's table."""

from actors.store.sql import Statement

FIND = Statement("select position, trail, horizon, revision from $cursors where app = :app and line = :line")
# Compare and swap: stores the cursor and returns a row, unless someone has changed it since `:revision` was read.
MOVE = Statement("""
    insert into $cursors as cursors (app, line, position, trail, horizon, revision)
    values (:app, :line, :position, :trail, :horizon, 1)
    on conflict (app, line) do update set
        position = excluded.position, trail = excluded.trail, horizon = excluded.horizon,
        revision = cursors.revision + 1
    where cursors.revision = :revision
    returning 1""")
