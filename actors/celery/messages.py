"""Converts between Celery's task message and the body of ours.

The body has the task's arguments by name, so that keys, limits, masks and searches work as for any other task. All else
that Celery sends is in one more field, `CELERY_REQUEST`.
"""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kombu import serialization

from actors.arguments.body import check_size, parse
from actors.errors import BadArguments, UsageError
from actors.masking import CELERY_ENCODED, CELERY_REQUEST

TIME_LIMIT = "celery-time-limit"  # the header for a call's own `time_limit=`
_JSON = "application/json"
_START_OF_ENCODED = f'{{"{CELERY_ENCODED}"'.encode()  # how a body in another format than JSON begins

# Celery's headers and canvas fields are left out of the body while they have these values.
_USUAL_HEADERS: dict[str, Any] = {
    **dict.fromkeys(("shadow", "eta", "expires", "group", "group_index", "parent_id", "stamped_headers")),
    "lang": "py",
    "retries": 0,
    "timelimit": [None, None],
    "replaced_task_nesting": 0,
    "stamps": {},
}
_USUAL_CANVAS = dict.fromkeys(("callbacks", "errbacks", "chain", "chord"))


class Call(NamedTuple):
    """One call of a task, in the terms of version 2 of Celery's protocol."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    headers: dict[str, Any]
    canvas: dict[str, Any]
    delivery: dict[str, Any]  # the exchange and routing key that Celery chose, and the message's AMQP properties

    def by_name(self, parameters: Sequence[str]) -> dict[str, Any]:
        """The call as our arguments. `parameters` are the names of the task's positional parameters."""
        names = [
            parameters[place] if place < len(parameters) and parameters[place] not in self.kwargs else f"*{place}"
            for place in range(len(self.args))
        ]
        request = {
            "positional": names,
            "headers": _unusual(self.headers, _USUAL_HEADERS),
            "canvas": _unusual(self.canvas, _USUAL_CANVAS),
            "delivery": self.delivery,
        }
        return {**dict(zip(names, self.args, strict=True)), **self.kwargs, CELERY_REQUEST: request}

    @staticmethod
    def read(arguments: Mapping[str, Any], task: str, id: str) -> "Call":
        """Undoes `by_name`. Plain arguments, such as the `send` command's, become a call of `task` with this `id`."""
        kwargs = dict(arguments)
        try:
            request = kwargs.pop(CELERY_REQUEST, {})
            return Call(
                [kwargs.pop(name) for name in request.get("positional", ())],
                kwargs,
                {"task": task, "id": id, **_USUAL_HEADERS, "stamps": {}, **request.get("headers", {})},
                {**_USUAL_CANVAS, **request.get("canvas", {})},
                dict(request.get("delivery", {})),
            )
        except (AttributeError, KeyError, TypeError) as error:
            raise BadArguments(f"its field {CELERY_REQUEST} cannot be read: {error!r:.100}") from None


def _unusual(fields: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in usual or value != usual[name]}


def is_pickle(serializer: object) -> bool:
    """Whether this name or content type is that of a format which can run code as it is read."""
    return any(word in str(serializer).lower() for word in ("pickle", "dill", "x-python-serialize"))


def refuse_pickle(serializer: object, where: str) -> None:
    if is_pickle(serializer):
        raise UsageError(
            f"{where} is {serializer!r}, and nothing is ever unpickled here, since that can run any code. Use 'json',"
            " and send ids or plain data. kombu.utils.json.register_type adds your own classes to it."
        )


def encode(arguments: Mapping[str, Any], serializer: str) -> bytes:
    """Encodes the arguments with one of Celery's serializers, so that the task gets the same values as before."""
    refuse_pickle(serializer, "The call's serializer")
    content_type, encoding, data = serialization.dumps(arguments, serializer)
    body: bytes = data.encode() if isinstance(data, str) else data
    if content_type != _JSON:
        wrapped = {CELERY_ENCODED: [content_type, encoding, base64.b64encode(body).decode()]}
        _, _, body = serialization.dumps(wrapped, "json")
        body = body.encode() if isinstance(body, str) else body
    check_size(body)
    return body


def decode(body: bytes, accept_content: Any) -> dict[str, Any]:
    """Undoes `encode`. `accept_content` is Celery's setting of that name."""
    check_size(body)
    try:
        if body.startswith(_START_OF_ENCODED):
            content_type, encoding, data = parse(body)[CELERY_ENCODED]
            accepted = {each for each in serialization.prepare_accept_content(accept_content) if not is_pickle(each)}
            arguments = serialization.loads(base64.b64decode(data), str(content_type) or "?", encoding, accepted)
        else:
            arguments = serialization.loads(body, _JSON, "utf-8")
    except Exception as error:  # a serializer can raise anything
        raise BadArguments(f"Celery cannot decode the arguments: {error!s:.200}") from None
    if not isinstance(arguments, dict):
        raise BadArguments("the arguments are not a JSON object")
    return arguments
