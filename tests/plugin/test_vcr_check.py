"""`check-vcr`, in nested pytest runs with pytest-recording and the real SDK."""

import io
import json

import pytest
from nested import run_here
from recordings import ORPHAN, URL, cassette, entry, message, packed, vcrpy, write
from support import body, cli
from vcr.request import Request

import replay
from replay.fake.core import Fake
from replay.fake.responder import Bystander
from replay.plugin.vcr_watch import see
from replay.rules.rulebook import Rulebook
from replay.settings import Settings
from replay.transport.libraries.vcrpy import entry_of

APP = """
import anthropic, pytest

# Should vcrpy not answer, the proxy keeps the request on this machine.
OFFLINE = {"proxy": "http://127.0.0.1:9"}
client = anthropic.Anthropic(api_key="dummy", http_client=anthropic.DefaultHttpxClient(**OFFLINE), max_retries=0)
FIELDS = {"model": "claude-sonnet-5", "max_tokens": 1024}

def create(messages):
    return client.messages.create(messages=messages, **FIELDS)

def streamed(messages):
    with client.messages.stream(messages=messages, **FIELDS) as events:
        return events.get_final_message()

def following(response, answered):
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "ok"} for call in response.content]
    echo = {"role": "assistant", "content": response.content}
    return [*OPENING, echo, {"role": "user", "content": results[:answered]}]

OPENING = [{"role": "user", "content": "(any prompt)"}]

def loop(send=create, answered=2):
    assert send(following(send(OPENING), answered)).content[0].text == "Done"

async def async_loop(stream, answered):
    client = anthropic.AsyncAnthropic(api_key="dummy", http_client=anthropic.DefaultAsyncHttpxClient(**OFFLINE))

    async def send(messages):
        if not stream:
            return await client.messages.create(messages=messages, **FIELDS)
        async with client.messages.stream(messages=messages, **FIELDS) as events:
            return await events.get_final_message()

    assert (await send(following(await send(OPENING), answered))).content[0].text == "Done"
"""

TESTS = """
from app import *

@pytest.mark.parametrize("answered", [2, 1], ids=["right", "wrong"])
class TestLoops:
    @pytest.mark.vcr("json.yaml")
    def test_sync(self, answered):
        loop(create, answered)

    @pytest.mark.vcr("sse.yaml")
    def test_stream(self, answered):
        loop(streamed, answered)

    @pytest.mark.vcr("json.yaml")
    async def test_async(self, answered):
        await async_loop(False, answered)

    @pytest.mark.vcr("sse.yaml")
    async def test_async_stream(self, answered):
        await async_loop(True, answered)

    @pytest.mark.vcr("json.yaml")
    def test_opened_by_a_fixture(self, opened, answered):
        create(following(opened, answered))

    @pytest.mark.vcr("json.yaml", filter_post_data_parameters=["messages"], filter_headers=["anthropic-version"])
    def test_filtered(self, answered):
        loop(create, answered)

@pytest.fixture
def opened():
    return create(OPENING)

@pytest.mark.vcr("json.yaml")
def test_swallowed_miss_wrong():
    loop()
    with pytest.raises(anthropic.APIConnectionError):
        create([{"role": "user", "content": ""}])

@pytest.mark.vcr("pause.yaml")
def test_pause_wrong():
    create(OPENING)

@pytest.mark.vcr("pause.yaml")
def test_pause_sent_back_and_missed_right():
    paused = create(OPENING)
    with pytest.raises(anthropic.APIConnectionError):
        create([*OPENING, {"role": "assistant", "content": paused.content}])

@pytest.mark.vcr("broken.yaml")
def test_only_what_is_sent_counts_right():
    create(OPENING)

@pytest.mark.vcr("json.yaml")
@pytest.mark.messages_vcr(expect="tool-result-missing")
def test_expected_right():
    loop(answered=1)

@pytest.mark.vcr("json.yaml")
@pytest.mark.messages_vcr(ignore="tool-result-missing")
def test_ignored_right():
    loop(answered=1)

@pytest.mark.vcr("json.yaml")
@pytest.mark.messages_vcr(levels={"tool-result-missing": "advice"})
def test_advice_right():
    loop(answered=1)

@pytest.mark.vcr
def test_on_the_fake_right(messages_api):
    messages_api.reply("Hi")
    assert create(OPENING).content[0].text == "Hi"

def test_unmarked_right():
    import vcr
    with vcr.use_cassette("cassettes/test_app/json.yaml", record_mode="none"):
        loop(answered=1)
"""


@pytest.fixture
def project(pytester):
    def make(tests, setting="check-vcr = true"):
        pytester.makepyprojecttoml(f"[tool.pytest.ini_options]\nasyncio_mode='auto'\n[tool.messages-replay]\n{setting}")
        pytester.makepyfile(app=APP, test_app=tests)
        return pytester

    folder = pytester.path / "cassettes" / "test_app"
    script = write(
        pytester.path / "s.yaml", cassette({"response": [{"name": "a"}, {"name": "b"}]}, {"response": "Done"})
    )
    cli("convert", script, folder / "json.yaml", "--to", "vcrpy")
    cli("convert", script, folder / "sse.yaml", "--to", "vcrpy", "--stream")
    write(
        folder / "pause.yaml", vcrpy(entry(response=packed(message(stop_reason="pause_turn")), response_headers=GZIP))
    )
    write(folder / "broken.yaml", vcrpy(entry(ORPHAN, response_headers=JSON)))
    return make


JSON = {"content-type": "application/json"}
GZIP = JSON | {"content-encoding": "gzip"}


def run(project, *flags):
    return run_here(project, *flags, plugins=["pytest_asyncio.plugin", "pytest_recording.plugin", "xdist.plugin"])


@pytest.mark.parametrize("flags", [(), pytest.param(("-n", "1"), marks=pytest.mark.slow)], ids=["alone", "xdist"])
def test_a_wrong_loop_fails_in_its_own_test_and_a_right_one_passes(project, flags):
    result = run(project(TESTS), "-rA", *flags)
    result.assert_outcomes(passed=13, failed=8)
    assert all("wrong" in line for line in result.outlines if line.startswith("FAILED "))
    result.stdout.fnmatch_lines_random(
        [
            "rejected[[]tool-result-missing[]]: *`tool_use` ids were found without*",
            "*--> test_app.py::TestLoops::test_async_stream[[]wrong[]], request 2*",
            "rejected[[]user-content-empty[]]*",
            "harmful[[]pause-turn-abandoned[]]*",
            "advice[[]tool-result-missing[]]*",
            "messages-replay: check-vcr checked 37 requests in 19 tests",
        ]
    )


def test_without_the_setting_vcrpy_lets_them_all_pass(project):
    run(project(TESTS, setting="")).assert_outcomes(passed=21)


def test_recording_is_judged_too(project):
    tests = """
        import app, anthropic, pytest

        @pytest.mark.vcr
        def test_records():
            app.client = anthropic.Anthropic(api_key="dummy", base_url={!r})
            app.loop(answered=1)
    """
    with replay.MessagesAPI(ignore=["tool-result-missing", "reply-impossible"]) as upstream:
        upstream.reply(replay.call("a"), replay.call("b")).reply("Done")
        result = run(project(tests.format(upstream.url)), "--record-mode=once")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["rejected[[]tool-result-missing[]]*"])


def searching(domain):
    return body(tools=[{"type": "web_search_20250305", "name": "web_search", "allowed_domains": [domain]}])


# The rules refuse this request, unless the API is on record as having taken it.
REFUSED = searching("https://example.com")
HEADERS = {"anthropic-version": "2023-06-01"}


def stored(request, headers=HEADERS, response_headers=JSON):
    return entry(request, headers=headers, response_headers=response_headers)


@pytest.mark.parametrize("marker", ["vcr", "vcr('other.yaml')"])
def test_a_recorded_success_vouches_only_for_the_request_that_got_it(marker, project):
    files = {
        "same": vcrpy(stored(REFUSED)),
        "same_beside_an_accepted_one": "recorded_for_earlier_request: [2]\n" + vcrpy(stored(REFUSED), stored(body())),
        "same_with_no_headers": vcrpy(stored(REFUSED, {})),
        "accepted_later": "recorded_for_earlier_request: [1]\n" + vcrpy(stored(REFUSED)),
        "other_body": vcrpy(stored(searching("example.com"))),
        "other_betas": vcrpy(stored(REFUSED, HEADERS | {"anthropic-beta": "files-api-2025-04-14"})),
        "scripted": vcrpy(stored(REFUSED, response_headers=JSON | {"x-messages-replay-origin": "scripted"})),
    }
    tests = "from app import *\n"
    for name in files:
        tests += f"@pytest.mark.{marker.replace('other', name)}\n"
        tests += f"def test_{name}(): client.messages.create(**{REFUSED!r})\n"
    suite = project(tests)
    for name, text in files.items():
        write(suite.path / "cassettes/test_app" / f"{'test_' * (marker == 'vcr')}{name}.yaml", text)
    result = run(suite, "-rA")
    passed = {line.partition("::test_")[2] for line in result.outlines if line.startswith("PASSED ")}
    assert passed == {name for name in files if name.startswith("same")}
    assert sum(line.startswith("rejected[domain-invalid]") for line in result.outlines) == 4


def test_a_mistaken_marker_is_an_error_with_no_traceback(project):
    tests = "import pytest\n@pytest.mark.vcr\n@pytest.mark.messages_vcr(ignored='x')\ndef test_it(): pass"
    result = run(project(tests))
    result.assert_outcomes(errors=1)
    result.stdout.fnmatch_lines(["messages-replay: `messages_vcr` takes only the keywords ignore, levels, expect"])


def test_nothing_is_imported_until_a_marked_test_runs(project, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    heavy = {"messages_replay.plugin.vcr_watch", "messages_replay.rules"}
    tests = f"import sys\ndef test_it(): assert not {heavy} & set(sys.modules)"
    project(tests).runpytest_subprocess("-p", "messages_replay.pytest_plugin").assert_outcomes(passed=1)


@pytest.mark.parametrize("wrap", [io.BytesIO, lambda sent: iter([sent[:9], sent[9:]])], ids=["file", "iterator"])
def test_bodies_of_other_http_libraries_and_a_damaged_response(wrap):
    fake = Fake(Bystander("test"), Rulebook(Settings()))
    damaged = {"status": {"code": 200}, "headers": {}, "body": {"string": packed(message())[:30]}}
    see(fake, entry_of(Request("POST", URL, wrap(json.dumps(ORPHAN).encode()), {}), damaged))
    see(fake, entry_of(Request("POST", "https://other.example/", json.dumps(body()), {}), damaged))
    see(fake, entry_of(Request("POST", "https://chat.example/messages", '{"text": "hi"}', {}), None))
    assert len(fake.exchanges) == 1
    assert [finding.level for finding in fake.judge.findings] == ["rejected"]
