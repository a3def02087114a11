"""Someone on call uses the web view, in headless Chromium."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.web.conftest import HUGE_ORDER, ODD_NAME, SECRET, TOKEN, browser_tab, open_shop

ZONE = "Asia/Kolkata"


def press(within, name):
    within.get_by_role("button", name=name).first.click()


def follow(within, name):
    within.get_by_role("link", name=name).first.click()


def says(page, text):
    expect(page.locator(".toasts")).to_contain_text(text)


def sign_in(page, url):
    page.goto(url)
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#sections")).to_be_visible()


def test_the_questions_of_someone_on_call(stored):
    site = stored
    url = open_shop(site)
    with browser_tab(timezone_id=ZONE, locale="en-GB") as page:
        seen = []
        page.on("load", lambda: seen.append(page.url))
        sign_in(page, f"{url}/runs/running")
        main = page.locator("main")

        # What is running, and where is it stuck?
        expect(main).to_contain_text("in wait_for_the_warehouse")

        # What became of order 4711?
        page.locator("#search").fill("order_id=4711")
        page.keyboard.press("Enter")
        expect(page.locator("#results .badge")).to_contain_text(["retried"])
        expect(page.locator("#unfinished")).to_contain_text("refund")
        ended = page.locator("#results time").first
        local = datetime.fromisoformat(ended.get_attribute("datetime")).astimezone(ZoneInfo(ZONE))
        assert f"{local:%H:%M:%S}" in ended.inner_text()
        follow(page.locator("#results"), "send_receipt")
        expect(main).to_contain_text("sending the receipt of order 4711")
        page.go_back()
        follow(page.locator("#unfinished"), "refund")
        expect(page.locator("#steps")).to_contain_text("reserve")
        expect(main).to_contain_text("Why it waits")
        expect(main.locator("code")).to_contain_text("runs signal")
        page.get_by_role("button", name="Send the signal").click()  # with no value, nothing is sent
        expect(page.get_by_label("Value")).to_be_focused()
        page.get_by_label("Value").fill("true")
        press(page, "Send the signal")
        says(page, "Sent the signal 'approved'.")
        page.wait_for_load_state()
        assert site.wait_for("refunded")[0]["approved"] is True

        # Did the nightly job run?
        page.keyboard.type("go")
        follow(page, "reports/nightly")
        expect(page.locator(".slots .coming")).to_have_count(5)
        press(page, "Trigger")
        says(page, "was triggered")
        expect(page.locator(".slots a.good")).to_have_count(1)

        # What failed? Replay one kind, and drop the other.
        follow(page.locator("#sections"), "Failures")
        follow(page, "ConnectionError")
        expect(page.locator("#results")).to_contain_text("3,000,")
        follow(page.locator("#results tr", has_text=str(HUGE_ORDER)), "send_receipt")
        expect(main).to_contain_text("<img src=x onerror=alert(1)>")
        assert f'"order_id":{HUGE_ORDER},' in (source := page.content())
        assert (SECRET in source, "x" * 3_000_000 in source) == (False, True)
        follow(page, "Others like it")
        site.open("mended")
        press(page.locator("#group"), "Replay 5")
        says(page, "Replayed 5 dead letters.")
        assert site.wait_for("sent", order_id=HUGE_ORDER)[0]["size"] > 3_000_000
        press(page.locator("tr", has_text="KeyError"), "Drop")
        expect(page.get_by_role("heading")).to_have_text("Drop 4 dead letters?")
        press(page, "Drop")
        expect(main).to_contain_text("Nothing has failed for good")

        # Which loop has stopped working? The page shows it by itself, and keeps what the reader is typing.
        follow(page.locator("#sections"), "Overview")
        expect(main).to_contain_text("All is well")
        page.keyboard.press("/")
        page.keyboard.type("loop")
        expect(page.locator("#jobs tbody tr")).to_have_count(2)
        loads = len(seen)
        site.open("partner-down")
        expect(page.locator("#trouble")).to_contain_text("sync_prices: its last")
        expect(page.get_by_label("Filter the jobs")).to_be_focused()
        assert (page.get_by_label("Filter the jobs").input_value(), len(seen)) == ("loop", loads)
        assert page.url == f"{url}/?q=loop"
        press(page, "Pause sync_prices")
        says(page, "sync_prices is paused")

        follow(page.locator("#sections"), "Schedules")
        press(page, f"Pause {ODD_NAME}")
        says(page, "Paused 1 schedule.")
        press(page, f"Remove {ODD_NAME}")
        press(page, "Remove")
        expect(main).to_contain_text("No stored schedules")

        page.goto(f"{url}/runs/tracked?job=export")
        page.get_by_label(re.compile("Select [0-9a-f]{12}")).check()
        press(page, "Cancel")
        press(page, "Cancel it")
        says(page, "Asked 1 run under way to stop.")
    log = site.hosts[0].log
    assert ("asks to pause sync_prices" in log, TOKEN in log) == (True, False)


@pytest.mark.slow
def test_no_page_is_wider_than_a_phone_with_a_hundred_jobs(stored):
    url = open_shop(stored, MORE_JOBS=95)
    (letter, *_) = stored.letters(1)
    paths = ["/", "/jobs/send_receipt", "/jobs/sync_prices", "/failures", "/failures/letters", "/schedules"]
    paths += [f"/failures/letters/{letter['id']}", f"/runs/id/{letter['message_id']}"]
    paths += ["/runs", "/runs/running", "/runs/tracked"]
    with browser_tab(viewport={"width": 360, "height": 740}, color_scheme="dark") as page:
        sign_in(page, url)
        for path in paths:
            page.goto(url + path)
            assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
