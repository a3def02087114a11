"""Reports sends and runs to Sentry and OpenTelemetry, if the app has set them up."""

from typing import TYPE_CHECKING

from actors.lazy import modules_on_first_use

if TYPE_CHECKING:
    from actors.telemetry import sentry as sentry
    from actors.telemetry import sentry_tracing as sentry_tracing
    from actors.telemetry import tracing as tracing
else:
    __getattr__ = modules_on_first_use(__name__, "sentry", "sentry_tracing", "tracing")
