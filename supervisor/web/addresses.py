"""The web view's URLs: names inside them, links to the same page with other filters, and where to go back to."""

import re
from urllib.parse import quote, urlencode

from flask import request, url_for
from werkzeug.routing import BaseConverter

_ESCAPES = {"~": "~7E", "/": "~2F", "\\": "~5C"}


class NameConverter(BaseConverter):
    """Puts any name into one part of a path.

    Percent-encoding is not enough: servers and proxies decode `%2F` to `/`, and browsers resolve `%2E%2E` as `..`.
    """

    def to_url(self, value: str) -> str:
        escaped = value.translate(str.maketrans(_ESCAPES)) if value.strip(".") else "~2E" * len(value)
        return quote(escaped, safe="")

    def to_python(self, value: str) -> str:
        return re.sub("~(7E|2F|5C|2E)", lambda found: chr(int(found[1], 16)), value)


def here(**changes: object) -> str:
    """This page's path, with these changes to its query. An empty value removes a parameter."""
    query = urlencode({name: value for name, value in (request.args.to_dict() | changes).items() if value})
    return quote(request.script_root + request.path) + "?" * bool(query) + query


def own_path(given: str | None) -> str:
    """The given path if it leads to one of our pages, and otherwise the front page's."""
    front = url_for("overview.page")
    is_ours = given and given.startswith(front) and re.fullmatch(r"/(?![/\\])[!-~]*", given)
    return given if given and is_ours else front
