"""The errors for a user's connection that cannot take our write. Each says what to change."""

import contextlib
from collections.abc import Iterator

from actors.connections.transaction import Transaction
from actors.errors import UsageError

FAILED = "Nothing was written, since an earlier statement of this transaction has failed. Roll it back first."
_READ_ONLY = (
    "Nothing was written, since this connection or its transaction is read-only. Roll back, and give one that can"
    " write to the primary database."
)
_NO_RIGHT = (
    "Nothing was written, since this connection's role may not use the store's tables. Roll back. Then grant that role"
    " `usage` on the store's schema, and `select, insert, update, delete` on its tables, which are named perennial_*."
)


def other_vendor(name: str) -> UsageError:
    return UsageError(f"The connection is to {name}, and the store must be PostgreSQL or SQLite.")


@contextlib.contextmanager
def explained(transaction: Transaction) -> Iterator[None]:
    """Turns the database errors that have a known fix into a `UsageError`.

    Other errors keep their type, since the user's code may catch them, for example to retry after a deadlock. That
    includes a read-only database, which may only be failing over, so that error gets its fix as a note.
    """
    try:
        yield
    except Exception as error:
        match _code_of(error):
            case "25006" | "SQLITE_READONLY":  # read_only_sql_transaction
                error.add_note(_READ_ONLY + transaction.how_to_choose)
            case "25P02":  # in_failed_sql_transaction
                raise UsageError(FAILED) from error
            case "42501":  # insufficient_privilege
                raise UsageError(_NO_RIGHT) from error
        raise


def _code_of(error: BaseException | None) -> object:
    """The database's error code. Each driver has its own attribute for it, and SQLAlchemy and Django wrap the error."""
    while error:
        for name in ("sqlstate", "pgcode", "sqlite_errorname"):
            if code := getattr(error, name, None):
                return code
        error = error.__cause__
    return None
