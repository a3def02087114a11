"""What the web view refuses, what it says of bad input and outages, and what its readers cost."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from supervisor import Admin
from supervisor.admin.fleet import Fleet
from supervisor.private_broker.ports import Port
from supervisor.web import questions
from supervisor.web.options import WebOptions
from supervisor.web.site import make_site
from supervisor.web.token_login import TokenLogin
from supervisor.web.tokens import Token
from tests.lab.relay import Relay
from tests.lab.waiting import until
from tests.test_bad_input import refused
from tests.web.conftest import SECRET, TOKEN, open_shop

SCRIPT = {"Authorization": f"Bearer {TOKEN}"}
PAGES = ("/", "/failures", "/failures/letters", "/runs", "/runs/running", "/runs/tracked", "/schedules")


def site_for(admin, *, read_only=False):
    login = TokenLogin(Token(TOKEN, "the test"), WebOptions("127.0.0.1", 8080, read_only))
    web = make_site(admin, login, is_https=False)
    web.register_blueprint(login.routes)
    return web


def get(url, **headers):
    try:
        with urlopen(Request(url, headers=SCRIPT | headers)) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        with error:
            return error.code, error.read().decode()


def test_one_check_guards_every_route(tmp_path):
    web = site_for(Admin("shop", state_dir=tmp_path))
    read_only = site_for(Admin("shop", state_dir=tmp_path), read_only=True)
    browser = web.test_client()
    own_page = {"Sec-Fetch-Site": "same-origin"}
    assert browser.post("/login", data={"token": "wrong"}, headers=own_page).status_code == 401
    signed_in = browser.post("/login?next=//elsewhere.example", data={"token": TOKEN}, headers=own_page)
    assert signed_in.location == "/"
    rules = [rule for rule in web.url_map.iter_rules() if rule.endpoint != "static" and "login." not in rule.endpoint]
    assert len(rules) >= 15
    for rule in rules:
        path = re.sub("<.*?>", "x", re.sub(r"<any\((\w+).*?>", r"\1", rule.rule))
        method = "POST" if "POST" in rule.methods else "GET"
        assert (method == "POST") == (rule.endpoint.rpartition(".")[2] in ("change", "order", "purge", "signal"))

        def status(client, headers, path=path, method=method):
            return client.open(path, method=method, headers=headers).status_code

        assert status(web.test_client(), own_page) == 401
        assert status(web.test_client(), {"Authorization": "Bearer wrong"}) == 401
        assert status(web.test_client(), SCRIPT | {"Host": "other.example"}) == 400
        if method == "POST":
            for headers in {"Sec-Fetch-Site": "cross-site"}, {"Origin": "http://localhost:1"}, {}:
                assert status(browser, headers) == 403
            assert status(read_only.test_client(), SCRIPT) == 403


def test_a_link_signs_in_only_for_a_while():
    token = Token(TOKEN, "the test")
    code = token.link("", 1000).partition("#")[2]
    assert [token.matches_link(code, now) for now in (1000, 1300, 1600)] == [True, True, False]
    assert not token.matches(code)


def test_wrong_settings_are_refused_at_the_start(stored):
    stored.install("web/shop")
    refused(stored.run("--web", "eighty"), 2, "--web 'eighty' is not a port")
    refused(stored.run("--read-only"), 2, "Add --web")
    refused(stored.run("web", "--listen", str(Port().number), WEB_TOKEN="short"), 2, "at least 16 characters")
    assert "--web=8080 --read-only" in stored.ok("unit", "--web", "8080", "--read-only")


def test_behind_a_proxy_with_bad_input_many_tabs_and_outages(site, postgres, broker, monkeypatch):
    site.env |= {"STORE_URL": postgres.database(), "WEB_URL": "https://ops.example/jobs"}
    url = open_shop(site) + "/jobs"
    host = site.hosts[0]

    # Every link keeps the prefix, and leads to a page.
    found = {"/jobs/": ""}
    pending = ["/jobs/"]
    while pending:
        path = pending.pop()
        status, text = get(url.removesuffix("/jobs") + path, Host="ops.example")
        assert (status, SECRET in text) == (200, False), (path, found[path])
        for link in re.findall(r'(?:href|src)="([^"#]+)', text):
            link = link.replace("&amp;", "&")
            kind = re.sub(r"[0-9a-f]{10,}|=[^&]*", "", link)  # one of each kind is enough
            if kind not in found:
                found |= {kind: path, link: path}
                pending.append(link)
        assert all(action.startswith("/jobs/") for action in re.findall(r'action="([^"]*)', text))
    assert len(found) > 30

    for path, expected, words in [
        ("/jobs/send_reciept", 404, "Did you mean"),
        ("/failures/letters/nothing", 404, "no dead letter"),
        ("/failures/letters?group=ffff", 404, "no group"),
        ("/failures/letters?after=7", 400, "no place in this list"),
        ("/failures?newer_than=soon", 400, "newer-than"),
        ("/runs/id/0123456789", 404, "Nothing is known"),
        ("/runs?q=orderid=1", 400, "Did you mean"),
        ("/runs?q=api_token=1", 400, "is a secret"),
        ('/runs?q=a="b', 400, "not closed"),
        ("/runs?until=yesterday", 400, "is not a time"),
        ("/runs?outcome=%00", 400, "NUL"),
        ("/runs/tracked?state=ded", 400, "Did you mean"),
        ("/schedules?job=%ff", 400, "has no job"),
        ("/?period=1y", 400, "Choose from"),
        ("/?q=" + "x" * 9000, 414, "at most"),
        ("/nowhere", 404, "no page"),
    ]:
        status, text = get(url + path)
        assert (status, words in text) == (expected, True), path
    assert len(json.loads(get(f"{url}/failures", Accept="application/json")[1])["groups"]["items"]) == 2

    # The supervisor brings its web view back.
    (child,) = host.titled(f"perennial web {site.name}")
    child.kill()
    host.says("serving http", 2)

    with Relay(broker.port) as relay:
        admin = Admin(site.name, broker=relay.url(broker.url), store=site.env["STORE_URL"], state_dir=site.folder)
        monkeypatch.setattr(questions, "REFRESH", 3600)
        asked = []
        collect = Fleet._collect
        monkeypatch.setattr(Fleet, "_collect", lambda *given: asked.append(1) or collect(*given))

        def cost_of(tabs):
            web = site_for(admin)
            admin.status()
            asked.clear()
            with ThreadPoolExecutor(tabs) as pool:
                assert set(pool.map(lambda _: web.test_client().get("/", headers=SCRIPT).status_code, range(tabs))) == {
                    200
                }
            return len(asked)

        assert cost_of(10) == cost_of(1) > 0

        def page(path):
            return site_for(admin).test_client().get(path, headers=SCRIPT)

        purge = site_for(admin).test_client().post("/jobs/send_receipt/purge", headers=SCRIPT)
        assert (purge.status_code, "Nothing waits" in purge.json["text"]) == (409, True)
        postgres.stop()
        assert ("is unavailable" in page("/").text, "send_receipt" in page("/").text) == (True, True)
        assert {page(path).status_code for path in ("/failures", "/runs", "/schedules")} == {503}
        postgres.start()
    until(lambda: "Start the broker" in page("/").text)
    assert "ConnectionError" in page("/failures").text
    assert page("/jobs/export").status_code == 200
    admin.close()


@pytest.mark.slow
def test_an_app_with_no_store_has_every_page(site):
    site.install("tasks/always_failing")
    site.env["WEB_TOKEN"] = TOKEN
    port = Port()
    site.start("--web", str(port.number)).says("serving http")
    site.healthy()
    pages = {path: get(f"http://127.0.0.1:{port.number}{path}") for path in PAGES}
    assert {status for status, _ in pages.values()} == {200}
    assert "track=True" in pages["/runs/tracked"][1]
    assert 'data-refresh=""' in pages["/failures"][1]
