"""Our events obey the options that the app gave to Sentry."""

import json

import pytest
import sentry_sdk

from actors import App, RetryPolicy
from actors.testing import Sandbox


@pytest.mark.parametrize("include", [False, True])
def test_arguments_are_in_an_event_only_with_local_variables(include):
    events = []

    class ToList(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            events.extend(filter(None, [envelope.get_event()]))

    app = App("shop")

    @app.task(retry=RetryPolicy(attempts=1))
    def charge(card: str):
        raise ValueError("declined")

    in_version_2, later = {"include_local_variables": include}, {"data_collection": {"stack_frame_variables": include}}
    options = in_version_2 if sentry_sdk.VERSION.startswith("2.") else later
    client = sentry_sdk.Client(transport=ToList(), default_integrations=False, **options)
    with sentry_sdk.isolation_scope() as scope, Sandbox(app) as sandbox:
        scope.set_client(client)
        charge.send("4242" * 4)
        sandbox.drain()
    (event,) = events
    assert ("4242" * 4 in json.dumps(event, default=str)) == include
    assert event["exception"]["values"][-1]["mechanism"]["handled"] is False
