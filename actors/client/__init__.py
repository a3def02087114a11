"""What senders, handlers and commands do to the store: add runs, change schedules, read a run's status, wait for it."""

from typing import TYPE_CHECKING

from actors.lazy import modules_on_first_use

if TYPE_CHECKING:
    from actors.client import access as access
    from actors.client import gathering as gathering
    from actors.client import runs as runs
    from actors.client import signals as signals
    from actors.client import tracking as tracking
    from actors.client import transactions as transactions
    from actors.client import writing as writing
else:
    __getattr__ = modules_on_first_use(
        __name__, "access", "gathering", "runs", "signals", "tracking", "transactions", "writing"
    )
