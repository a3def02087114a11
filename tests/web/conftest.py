"""A shop with its web view, and a real browser."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from supervisor.private_broker.ports import Port

TOKEN = "a-token-for-the-tests"
SECRET = "sk-8675309-secret"
HUGE_ORDER = 2**63 + 3  # its last digit is 1, so it fails
ODD_NAME = "a/b #1.. <b>x</b>"


def open_shop(site, *options, **constants):
    """Starts a supervisor with `--web`, and sends it work. Returns the web view's URL."""
    site.install("web/shop", **constants)
    site.env["WEB_TOKEN"] = TOKEN
    site.web_port = Port()
    host = site.start("--web", str(site.web_port.number), *options)
    site.python(f"""
        send_receipt.send_many({{"order_id": order}} for order in range(4700, 4733))
        send_receipt.send({HUGE_ORDER}, MARKUP + "x" * 3_000_000, {SECRET!r})
        export.send(7)
        refund.send(4711)
        refund.schedule({ODD_NAME!r}, cron="0 4 29 2 *", arguments={{"order_id": 8}})
    """)
    host.says("serving http")
    site.wait_for("exporting")
    site.letters(9)
    return f"http://127.0.0.1:{site.web_port.number}"


@contextlib.contextmanager
def browser_tab(**options):
    """Fails if a page logs an error, breaks its security policy, opens a dialog, or loads from another site."""
    expect.set_options(timeout=30_000)
    faults = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(**options)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
        browser.close()
    assert faults == []


@pytest.fixture
def stored(site):
    site.env["STORE_URL"] = str(site.folder / "store.sqlite3")
    return site
