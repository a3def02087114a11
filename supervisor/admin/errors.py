"""The errors that only `Admin` raises."""

from actors.errors import PerennialError, UsageError


class NotFound(PerennialError, LookupError):
    """There is no such dead letter, group or schedule."""


class UnknownApp(UsageError):
    """No supervisor has told us of the app's jobs, and the state folder has no record of them."""


class NoStore(PerennialError):
    """The settings lead to no store that has ever had tracked runs."""


class OtherStore(PerennialError):
    """Supervisors have answered, and none uses the store that the settings lead to."""
