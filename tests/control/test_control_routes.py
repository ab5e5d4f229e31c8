import gc
import json
import re
import weakref
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import anthropic
import loops
import pytest
from control_client import OPENAPI, http, refusal, rules_of, said, serving
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, body, cli, echo, post, results_for, tool

from replay.control import fakes as fakes_module
from replay.control.fakes import FAKE_KEYS
from replay.control.routes import Control

CALL = {"response": [{"name": "lookup", "input": {"n": 1}}]}
TOOLS = [tool()]


@pytest.fixture(scope="module")
def server():
    with serving() as client:
        yield client


def sdk(url):
    return anthropic.Anthropic(base_url=url, api_key="dummy", http_client=http)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("cassette", ["parallel-site-check", "cassettes/programmatic-with-pause.yaml"])
def test_a_correct_loop_passes(server, cassette, stream):
    fake = server.create(cassette=cassette)
    loops.run(sdk(fake["url"]), stream=stream)
    verdict = server.end(fake)
    assert verdict["passed"] and verdict["checked"]["requests"] > 1


def test_a_broken_loop_gets_the_json_of_findings_and_a_text(server):
    fake = server.create(cassette="parallel-site-check", ignore="request-drift")
    with pytest.raises(anthropic.BadRequestError):
        loops.run(sdk(fake["url"]), "first-call-only")
    so_far, verdict = server.show(fake), server.end(fake)
    assert [request["status"] for request in so_far["requests"]] == [200, 400]
    assert so_far["findings"] == verdict["findings"] and rules_of(verdict) == ["tool-result-missing"]
    assert verdict.pop("passed") is False
    assert "--> parallel-site-check, request 2, messages.2" in verdict.pop("text")
    assert verdict.keys() == json.loads(cli("check", "parallel-site-check", "--format=json").stdout).keys()


def test_requests_show_what_the_client_sent(server):
    fake = server.create(CALL, "Done")
    first = post(fake["url"], body("Hi", tools=TOOLS)).json()
    sent = body("Hi", echo(first), results_for(first, "Found"), tools=TOOLS)
    post(fake["url"], sent)
    post(fake["url"], b"{")
    one, two, three = server.show(fake)["requests"]
    assert (one["number"], one["text"], one["response"]["content"]) == (1, "Hi", first["content"])
    assert two["body"] == sent and three["status"] == 400
    assert [(each["name"], each["input"], each["text"]) for each in two["tool_results"]] == [
        ("lookup", {"n": 1}, "Found")
    ]


def test_appended_turns_continue_a_conversation_in_progress(server):
    fake = server.create(CALL)
    first = post(fake["url"], body("Hi", tools=TOOLS)).json()
    assert server.append(fake, {"faults": ["overloaded"], "response": "Done"}).json() == {"turns": 2}
    second = body("Hi", echo(first), results_for(first), tools=TOOLS)
    assert (post(fake["url"], second).status_code, said(post(fake["url"], second))) == (529, "Done")
    assert server.end(fake)["passed"]


def test_turns_are_appended_all_or_not_at_all(server):
    fake = server.create("One")
    status, message = refusal(server.append(fake, {"response": "Two"}, {"continues": 9, "response": "Three"}))
    assert status == 400 and message.startswith("in `turns.1`, `continues` must be")
    assert refusal(server.send("POST", f"/{fake['id']}/turns", {})) == (400, "the body needs `turns`")
    assert server.append(fake).json() == {"turns": 1}


def test_turns_follow_a_cassette_and_change_no_other_fake(server):
    longer, plain = server.create("More", cassette="parallel-site-check"), server.create(cassette="parallel-site-check")
    assert [server.append(fake).json()["turns"] for fake in (longer, plain)] == [3, 2]


def test_turns_may_have_conditions(server):
    title = {"when": {"system": {"pattern": "(?i)TITLE"}, "repeat": True}, "response": "A title"}
    fake = server.create(title, "Plain")
    requests = [body("a", system="Write a title"), body("b"), body("c", system="Title it")]
    assert [said(post(fake["url"], request)) for request in requests] == ["A title", "Plain", "A title"]
    assert server.end(fake)["passed"]


@pytest.mark.parametrize(
    ("options", "passed"),
    [
        ({}, False),
        ({"ignore": ["turns-unplayed"]}, True),
        ({"expect": "turns-unplayed"}, True),
        ({"levels": {"turns-unplayed": "advice"}}, True),
    ],
)
def test_the_markers_options_hold_for_their_own_fake(server, options, passed):
    fake, other = server.create("Never", **options), server.create("Never")
    assert (server.end(fake)["passed"], server.end(other)["passed"]) == (passed, False)


def test_match_and_the_request_cap(server):
    exact, capped = (
        server.create(cassette="parallel-site-check", match="exact"),
        server.create("a", "b", max_requests=1),
    )
    for fake in exact, capped, capped:
        post(fake["url"], body(tools=loops.tools()))
    assert "harmful[request-drift]" in server.end(exact)["text"]
    assert rules_of(server.end(capped)) == ["request-cap"]


def test_freeze_starts_the_clock_at_the_recording(tmp_path):
    header = "version: 1\norigin: scripted\nrecorded_at: '2026-06-01T12:00:00Z'\n"
    (tmp_path / "old.yaml").write_text(header + "turns: [response: Hi]")
    with serving(tmp_path) as server:
        fakes = [server.create(cassette="old", freeze=freeze) for freeze in (True, False)]
        resets = [post(fake["url"], body()).headers["anthropic-ratelimit-requests-reset"] for fake in fakes]
    assert [reset.startswith("2026-06-01T12:") for reset in resets] == [True, False]
    assert fakes[0]["recorded_at"] == "2026-06-01T12:00:00Z"


def test_a_test_that_was_cut_short_owes_no_turns(server):
    fake = server.create("Never")
    assert refusal(server.send("DELETE", f"/{fake['id']}?cutShort=1"))[0] == 400
    assert server.end(fake, "?cut_short=true")["passed"]


def test_an_error_inside_a_request_fails_the_verdict(server, monkeypatch):
    fake = server.create("Hi")
    monkeypatch.setattr("replay.responders.matching.Matcher.choose", lambda *_: 1 / 0)
    assert post(fake["url"], body()).status_code == 400
    verdict = server.end(fake)
    assert not verdict["passed"] and "ZeroDivisionError" in verdict["errors"][0]["message"]
    assert verdict["text"].startswith("error: a bug in messages-replay")


def test_a_bug_in_a_control_route_is_a_500_and_the_server_goes_on(server, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fakes_module, "replaying", lambda *_: 1 / 0)
        status, message = refusal(http.post(f"{server.url}/_replay/fakes"))
    assert status == 500 and "a bug in messages-replay" in message
    assert server.create()


def test_an_ended_fake_is_gone_and_its_url_never_falls_to_the_default(server):
    fake, default = server.create(), server.create("Mine", default=True)
    server.end(fake)
    for method, path in ("GET", ""), ("DELETE", ""), ("POST", "/turns"):
        assert refusal(server.send(method, f"/{fake['id']}{path}"))[0] == 404
    status, message = refusal(post(fake["url"], body()))
    assert status == 400 and "has ended" in message
    assert server.end(default)["checked"]["requests"] == 0


def test_the_default_fake_answers_the_bare_url_until_it_ends(server):
    for answer in "First test", "Second test":
        fake, other = server.create(answer, "Own URL", default=True), server.create()
        assert [said(post(server.url, body("a"))), said(post(fake["url"], body("b")))] == [answer, "Own URL"]
        assert server.end(fake)["passed"] and server.end(other)["passed"]
        assert '"default": true' in refusal(post(server.url, body()))[1]


def test_two_defaults_at_once_are_named_as_the_cause(server):
    earlier, later = server.create("Earlier", default=True), server.create("Later", default=True)
    assert said(post(server.url, body())) == "Later"
    assert "two fakes with `default` were open at once" in server.end(earlier)["text"]
    assert post(server.url, body("Another")).status_code == 400
    assert "two fakes with `default` were open at once" in server.end(later)["text"]
    assert "at once" not in server.end(server.create("Alone", default=True))["text"]


def test_googles_token_needs_no_fake(server):
    assert "access_token" in http.post(f"{server.url}/_replay/google-token").json()


@pytest.mark.parametrize("suffix", ["/v1/messages", "/messages", "//v1/messages", "/v1/messages?beta=true"])
def test_a_fakes_url_takes_the_paths_that_clients_add(server, suffix):
    assert said(post(server.create("Hi")["url"], body(), suffix)) == "Hi"


def test_the_url_has_the_host_that_the_test_used(server):
    assert server.send("POST", headers={"host": "localhost:9"}).json()["url"].startswith("http://localhost:9/")


@pytest.mark.parametrize(
    ("content", "status", "words"),
    [
        (b'{"turns": [', 400, "not valid JSON"),
        (b'{"turns": [],\n"turns": []}', 400, "at line 2: the key `turns` comes twice"),
        (b"[]", 400, "one JSON object"),
        (b'{"a": "\xff"}', 400, "not UTF-8"),
        (b"\xff\xfe{", 400, "cannot be read"),
        (b'{"turns":' + b"[" * 5000 + b"]" * 5000 + b"}", 400, "levels deep"),
        ({"casette": "x"}, 400, "did you mean `cassette`"),
        ({"ignoreDrift": "x"}, 400, "did you mean `ignore_drift`"),
        ({"zzz": 1}, 400, "this route takes cassette, turns"),
        ({"upstream": "http://127.0.0.1:9"}, 400, "unknown key `upstream`"),
        ({"cassette": {"turns": []}}, 400, "a script goes in `turns`"),
        ({"cassette": "paralel-site-check"}, 404, "did you mean `parallel-site-check`"),
        ({"cassette": "x" * 5000}, 404, "there is no cassette"),
        ({"cassette": "cassettes"}, 404, "there is no cassette"),
        ({"cassette": "LICENSE"}, 400, "LICENSE"),
        ({"turns": "Hello"}, 400, "`turns` must be of type array"),
        ({"turns": [{"respons": "Hi"}]}, 400, "in `turns.0`, unknown key `respons`; did you mean `response`"),
        ({"turns": [{"faults": ["overload"]}]}, 400, "did you mean `overloaded`"),
        ({"turns": [{"when": {"text": {"pattern": "("}}, "response": "a"}]}, 400, "not a regular expression"),
        ({"ignore": "tool-result-mising"}, 400, "did you mean `tool-result-missing`"),
        ({"max_requests": 0}, 400, "`max_requests` must be a whole number"),
        ({"default": "yes"}, 400, "`default` must be true or false"),
        ({"freeze": True}, 400, "needs a cassette with `recorded_at`"),
        ({"\x1b[2J\n": 1}, 400, "\\x1b[2J\\n"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_bad_body_gets_one_clear_line(server, content, status, words):
    content = content if isinstance(content, bytes) else json.dumps(content)
    found, message = refusal(server.send("POST", content=content))
    assert found == status and words in message and str(ROOT) not in message and len(message) < 700


def test_a_body_past_the_limit_is_refused(server):
    assert refusal(server.send("POST", content=b" " * (128 * 1024**2 + 1))) == (413, "the body is larger than 128 MB")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_body_as_people_type_and_save_it(server, encoding):
    content = '{"cassette": null,\r\n "max-requests": 5, "turns": [{"response": "Grüß"}]}\r\n'.encode(encoding)
    assert said(post(server.send("POST", content=content).json()["url"], body())) == "Grüß"


def test_other_paths_and_methods(server):
    wrong = server.send("GET")
    assert (wrong.status_code, wrong.headers["allow"]) == (405, "POST")
    assert "a client takes a fake's `url`" in refusal(server.send("POST", f"/{server.create()['id']}/v1/messages"))[1]


TURN_KEYS = [*OPENAPI["components"]["schemas"]["NewFake"]["properties"], "response", "when", "text", "type", "faults"]
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.sampled_from(["", "advice", "overloaded", "\0", "\ud800", *TURN_KEYS]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(TURN_KEYS), inner, max_size=2),
    max_leaves=6,
)


@settings(max_examples=150)
@given(st.sampled_from(FAKE_KEYS), VALUES)
def test_no_value_breaks_the_route(server, key, value):
    assert server.send("POST", content=json.dumps({key: value})).status_code in (201, 400, 403, 404)


def test_the_openapi_file_has_every_route_and_option():
    described = {path: {key.upper() for key in item} - {"PARAMETERS"} for path, item in OPENAPI["paths"].items()}
    assert described == {path: set(methods) for path, methods in Control(None).routes.items()}
    assert set(OPENAPI["components"]["schemas"]["NewFake"]["properties"]) == set(FAKE_KEYS)


@pytest.mark.parametrize("name", ["Request", "ToolResult", "Finding", "Verdict"])
def test_the_javascript_types_have_the_fields_of_the_openapi_file(name):
    assert declared_fields(name) == set(OPENAPI["components"]["schemas"][name]["properties"])


def declared_fields(interface):
    source = (ROOT / "js/messages-replay.d.cts").read_text("utf-8")
    return set(re.findall(r"^  (\w+)\??:", re.search(rf"interface {interface} {{(.*?)\n}}", source, re.S)[1], re.M))


def test_the_javascript_types_have_every_option_and_all_that_a_turn_may_hold():
    kinds = json.loads((ROOT / "schemas/cassette.schema.json").read_text("utf-8"))["$defs"]
    assert declared_fields("FakeOptions") == set(FAKE_KEYS)
    schemas = {"MessageTurn": "turn", "HttpTurn": "other", "HttpSide": "side", "When": "when", "Fault": "fault"}
    for interface, name in schemas.items():
        schema = kinds[name]["then"] if name == "fault" else kinds[name]
        assert declared_fields(interface) == set(schema["properties"])
    declared = re.findall(r'^  \| "(\w+)"', (ROOT / "js/messages-replay.d.cts").read_text("utf-8"), re.M)
    assert set(declared) == set(kinds["faultType"]["enum"])


def test_parallel_tests_with_equal_requests_get_no_crossed_answer(server):
    workers = 16
    all_open = Barrier(workers, timeout=60)

    def one_test(number):
        fake = server.create({"response": [{"name": "lookup", "input": {"n": number}}]}, f"Answer {number}")
        all_open.wait()
        first = post(fake["url"], body("Same", tools=TOOLS)).json()
        all_open.wait()
        last = post(fake["url"], body("Same", echo(first), results_for(first), tools=TOOLS))
        verdict = server.end(fake)
        return first["content"][0]["input"]["n"], said(last), verdict["passed"], verdict["checked"]["requests"]

    with ThreadPoolExecutor(workers) as pool:
        assert list(pool.map(one_test, range(48))) == [(n, f"Answer {n}", True, 2) for n in range(48)]


def test_nothing_holds_an_ended_fake(server, monkeypatch):
    parts, replaying = [], fakes_module.replaying

    def watched(*arguments):
        fake = replaying(*arguments)
        parts.append([weakref.ref(part) for part in (fake, fake.judge.transcript, fake.responder.cassette)])
        return fake

    monkeypatch.setattr(fakes_module, "replaying", watched)
    for number in range(4):
        fake = server.create("Hi", default=number == 0)
        post(fake["url"], body())
        assert all(part() for part in parts[-1])
        server.end(fake)
    gc.collect()
    # Some rules remember the latest request that they read.
    assert [part() for each in parts[:-1] for part in each] == [None] * 9
