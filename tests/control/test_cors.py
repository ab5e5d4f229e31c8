"""CORS, by its headers and from a page in Chromium."""

import json
import os
import shutil
from contextlib import closing, suppress

import pytest
from control_client import http, rules_of, serving
from support import HEADERS, body, post

import replay
from replay.protocol.http import HttpReply
from replay.transport.server import Server

ACCESS = "anthropic-dangerous-direct-browser-access"
ORIGIN = {"origin": "http://localhost:5173"}
CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
FETCH = """async ([url, options]) => {
  const response = await fetch(url, options).catch(() => null);
  return response && { status: response.status, id: response.headers.get("request-id"), text: await response.text() };
}"""


@pytest.fixture(scope="module")
def server():
    with serving() as client:
        yield client


def preflight(url, *names):
    asked = {"access-control-request-method": "POST", "access-control-request-headers": ", ".join(names)}
    return http.options(url, headers=ORIGIN | asked)


@pytest.mark.parametrize(
    ("path", "names", "options", "is_allowed"),
    [
        ("/v1/messages", [*HEADERS, ACCESS.title()], {}, True),
        ("/v1/messages", [*HEADERS], {}, False),
        ("/v1/models", [*HEADERS], {}, False),
        ("/v1/messages", [*HEADERS], {"ignore": "browser-access-missing"}, True),
        ("/model/anthropic.claude-sonnet-5/invoke", ["authorization"], {}, True),
    ],
)
def test_a_preflight_has_to_name_the_header_for_browser_access(server, path, names, options, is_allowed):
    fake = server.create(**options)
    response = preflight(fake["url"] + path, *names)
    allowed = response.status_code, response.headers.get("access-control-allow-origin")
    assert allowed == ((200, "*") if is_allowed else (400, None))
    assert response.headers["access-control-allow-headers"] == ", ".join(names)
    verdict = server.end(fake)
    assert (rules_of(verdict), verdict["checked"]["requests"]) == ([] if is_allowed else ["browser-access-missing"], 0)


def test_every_fake_answers_pages_and_only_pages_get_the_headers():
    with suppress(replay.FindingsError), replay.MessagesAPI() as api:
        api.reply("One").reply("Two")
        sent = [ORIGIN | {ACCESS: "true"}, {}, ORIGIN]
        responses = [post(api.url, body(str(number)), **headers) for number, headers in enumerate(sent)]
    found = [(each.status_code, each.headers.get("access-control-allow-origin")) for each in responses]
    assert found == [(200, "*"), (200, None), (401, None)]
    assert [finding.rule for finding in api.findings] == ["browser-access-missing"]


@pytest.fixture(scope="module")
def fetch():
    """From a page that has another origin than the fake."""
    sync_api = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH, and CHROMIUM names no other")
    site = Server(lambda _: HttpReply(200, {"content-type": "text/html"}, b"<title>An app</title>"))
    with closing(site), sync_api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=OFFLINE).new_page()
        page.goto(site.url)
        yield lambda url, **options: page.evaluate(FETCH, [url, options])


def from_page(fetch, url, request, headers=HEADERS | {ACCESS: "true"}):
    content = json.dumps(request)
    return fetch(
        f"{url}/v1/messages", method="POST", headers=headers | {"content-type": "application/json"}, body=content
    )


@pytest.mark.slow
def test_a_page_reads_answers_streams_errors_and_headers(server, fetch):
    fake = server.create({"faults": ["overloaded"], "response": "Plain"}, "Streamed", default=True)
    error, plain = (from_page(fetch, fake["url"], body("a")) for _ in range(2))
    stream = from_page(fetch, server.url, body("b", stream=True))
    assert error["status"] == 529 and "Plain" in plain["text"] and "event: message_stop" in stream["text"]
    assert plain["id"].startswith("req_") and server.end(fake)["passed"]
    assert "has ended" in from_page(fetch, fake["url"], body())["text"]


@pytest.mark.slow
def test_a_page_without_the_header_is_blocked_and_the_verdict_says_why(server, fetch):
    fake = server.create("Never")
    assert from_page(fetch, fake["url"], body(), HEADERS) is None
    assert rules_of(server.end(fake)) == ["browser-access-missing"]


@pytest.mark.slow
def test_a_page_can_neither_read_nor_change_a_fake(server, fetch):
    fake = server.create()
    own, turns = f"{server.url}/_replay/fakes/{fake['id']}", '{"turns": [{"response": "From the page"}]}'
    assert [fetch(own), fetch(own, method="DELETE")] == [None, None]
    # Such a request has no preflight, so it does arrive.
    assert fetch(f"{own}/turns", method="POST", mode="no-cors", body=turns)["status"] == 0
    assert server.append(fake).json() == {"turns": 0}
