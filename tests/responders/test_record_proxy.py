"""The recorder between a real client and an upstream that misbehaves."""

import asyncio
import gzip
import http.client
import json
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import anthropic
import httpx2
import pytest
from support import HEADERS, body, echo, post, results_for, tool, tool_use
from upstreams import (
    JSON,
    KEY,
    as_error,
    as_json,
    as_stream,
    closed_url,
    events,
    message,
    parrot,
    recording,
    upstream,
)

import replay
from replay.cassette.files import load_cassette
from replay.errors import ReplayError
from replay.protocol.clouds import API_URL
from replay.protocol.events import encode
from replay.protocol.http import BrokenStream, HttpReply, HttpRequest
from replay.responders import upstream as recorder
from replay.responders.upstream_client import Upstream
from replay.transport import sdk
from replay.transport.lazy_server import LazyServer

# Only a broken recorder makes a test wait this long.
PATIENCE = 20
HELLO = message("Hello, and welcome to the site.")
CALL = message(tool_use(), stop_reason="tool_use")


@pytest.fixture
def file(tmp_path):
    return tmp_path / "new.yaml"


def answers(file):
    return [turn.answer for turn in load_cassette(file).turns]


def streaming(url):
    return httpx2.stream("POST", f"{url}/v1/messages", json=body(stream=True), headers=HEADERS, trust_env=False)


def test_each_chunk_reaches_the_client_before_the_next_is_sent(file):
    arrived = threading.Semaphore(0)

    def in_step():
        for event in events(HELLO):
            yield event
            if not arrived.acquire(timeout=PATIENCE):
                raise BrokenStream

    with upstream(as_stream(in_step())) as server, recording(file, server.url) as take, streaming(take.url) as response:
        received = [(chunk, arrived.release())[0] for chunk in response.iter_raw()]
    assert received == events(HELLO)
    assert answers(file)[0].body == HELLO


def test_events_may_be_split_at_any_byte(file):
    sent = message("Größe: 14 °C ☀", tool_use(input={"note": '"type": "message_stop"'}))
    whole = b"".join(events(sent)).replace(b"\n", b"\r\n")
    with upstream(as_stream(bytes([byte]) for byte in whole)) as server, recording(file, server.url) as take:
        assert post(take.url, body(stream=True)).content == whole
    assert answers(file)[0].body == sent


@pytest.mark.parametrize("last_seen", [b"message_stop", b"message_delta"])
def test_a_client_that_does_not_wait_for_the_end_is_still_one_conversation(last_seen, file):
    release = threading.Event()

    def lingering():
        for event in events(CALL):
            yield event
            if last_seen in event:
                # The stop comes a moment later; the end of the body does not come at all.
                release.wait(0.2 if last_seen == b"message_delta" else PATIENCE)

    with upstream(as_stream(lingering()), as_json(HELLO)) as server, recording(file, server.url) as take:
        with streaming(take.url) as response:
            next(chunk for chunk in response.iter_raw() if last_seen in chunk)
        post(take.url, body("Hello", echo(CALL), results_for(CALL), tools=[tool()]))
        release.set()
    first, second = load_cassette(file).turns
    assert second.parent is first


def test_a_slow_answer_holds_up_no_other(file):
    both = threading.Barrier(2, timeout=PATIENCE)

    def together(request):
        both.wait()
        return parrot(request)

    with upstream(together) as server, recording(file, server.url) as take, ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda prompt: post(take.url, body(prompt)).status_code, "ab")) == [200, 200]


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("deflate", zlib.compress)])
def test_compressed_requests_and_responses(encoding, compress, file):
    request = compress(json.dumps(body("Squeeze")).encode())
    reply = HttpReply(200, JSON | {"content-encoding": encoding}, compress(json.dumps(HELLO).encode()))
    with upstream(reply) as server, recording(file, server.url) as take:
        assert post(take.url, request, content_encoding=encoding, accept_encoding="br").json() == HELLO
    assert server.seen[0].body == request
    assert "br" not in server.seen[0].headers["accept-encoding"]
    assert "Squeeze" in file.read_text()
    with replay.MessagesAPI(file) as api:
        assert post(api.url, request, content_encoding=encoding).json() == HELLO


def test_a_compressed_stream(file):
    packer = zlib.compressobj(wbits=31)
    chunks = [*(packer.compress(e) + packer.flush(zlib.Z_SYNC_FLUSH) for e in events(HELLO)), packer.flush()]
    with upstream(as_stream(chunks, content_encoding="gzip")) as server, recording(file, server.url) as take:
        assert post(take.url, body(stream=True)).content == b"".join(events(HELLO))
    assert answers(file)[0].body == HELLO


def test_retries_are_recorded_and_replayed(file):
    replies = [as_error(429, retry_after_ms="1"), as_error(529, retry_after_ms="1"), as_json(HELLO)]
    with upstream(*replies) as server, recording(file, server.url) as take:
        live = take.client.messages.create(**body())
    with replay.MessagesAPI(file) as api:
        assert api.client.messages.create(**body()) == live
    assert [request.status for request in api.requests] == [429, 529, 200]


@pytest.mark.parametrize("cut", [HttpReply(0, {}), "mid-body"])
def test_a_dropped_connection_is_dropped_for_the_client_too(cut, file):
    def half():
        yield b'{"id": '
        raise BrokenStream

    first = HttpReply(200, JSON, half()) if cut == "mid-body" else cut
    with upstream(first, as_json(HELLO)) as server, recording(file, server.url) as take:
        with pytest.raises(httpx2.RemoteProtocolError):
            post(take.url, body())
        post(take.url, body())
    assert [answer.status for answer in answers(file)] == [0, 200]


@pytest.mark.parametrize("first_is_late", [False, True])
def test_an_answer_that_the_client_gave_up_on_is_left_out(first_is_late, file):
    arrived, release = threading.Event(), threading.Event()

    def first(_):
        arrived.set()
        release.wait(PATIENCE if first_is_late else 0)
        return as_json(message("Too late", stop_reason="pause_turn"))

    with upstream(first, as_json(HELLO)) as server, recording(file, server.url) as take, ThreadPoolExecutor() as pool:
        attempt = pool.submit(post, take.url, body())
        assert arrived.wait(PATIENCE) if first_is_late else attempt.result()
        post(take.url, body(), x_stainless_retry_count="1")
        release.set()
    assert [answer.body for answer in answers(file)] == [HELLO]


def test_a_retry_after_an_error_leaves_an_equal_request_alone(file):
    with upstream(as_json(HELLO), as_error(529), as_json(HELLO)) as server, recording(file, server.url) as take:
        for count in "001":
            post(take.url, body(), x_stainless_retry_count=count)
    assert [answer.status for answer in answers(file)] == [200, 529, 200]


def how_it_ends(client):
    seen = ""
    try:
        with client.messages.stream(**body()) as stream:
            for piece in stream.text_stream:
                seen += piece
            return seen, stream.get_final_message().stop_reason
    except (anthropic.APIError, httpx2.HTTPError) as error:
        return seen, type(error).__name__


@pytest.mark.parametrize("ending", ["error", "clean", "broken"])
def test_an_interrupted_stream_ends_the_same_way_on_replay(ending, file):
    def interrupted():
        yield from events(HELLO)[:4]
        if ending == "error":
            yield encode([{"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}])
        elif ending == "broken":
            yield b'event: content_block_delta\ndata: {"type": "content_bl'
            raise BrokenStream

    with upstream(as_stream(interrupted())) as server, recording(file, server.url) as take:
        live = how_it_ends(take.client)
    assert live[0] == "Hello, and welco"
    assert (live[1] is None) == (ending == "clean")
    with replay.MessagesAPI(file) as api:
        assert how_it_ends(api.client) == live


def test_a_client_that_hangs_up_loses_no_answer(file):
    hung_up = threading.Event()

    def slow():
        yield events(HELLO)[0]
        hung_up.wait(PATIENCE)
        yield from events(HELLO)[1:]

    with upstream(as_stream(slow())) as server, recording(file, server.url) as take:
        with streaming(take.url) as response:
            next(response.iter_raw())
        hung_up.set()
    assert answers(file)[0].body == HELLO


def test_a_stream_that_outlasts_the_run_is_kept_as_far_as_it_came(file, monkeypatch):
    monkeypatch.setattr(recorder, "GRACE_SECONDS", 0.01)
    release = threading.Event()

    def stalled():
        yield b"".join(events(HELLO)[:4])
        release.wait(PATIENCE)

    with upstream(as_stream(stalled())) as server, recording(file, server.url) as take:
        with streaming(take.url) as response:
            next(response.iter_raw())
        take.fake.finish()
        release.set()
        assert "had ended" in post(take.url, body()).text
    assert answers(file)[0].content[0]["text"] == "Hello, and welco"
    assert answers(file)[0].was_interrupted


async def test_async_clients_in_process(file, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)

    async def ask(client, prompt):
        async with client.messages.stream(**body(prompt)) as stream:
            return await stream.get_final_text()

    with upstream(parrot) as server, recording(file, server.url) as take:
        client = sdk.async_client(LazyServer(take.fake.handle, forwards=True))
        assert await asyncio.gather(*(ask(client, p) for p in "abc")) == [f"You said: {p}" for p in "abc"]
    assert len(answers(file)) == 3


def test_an_unreachable_upstream_is_said_once_and_not_retried(file):
    url = closed_url()
    with recording(file, url) as take, pytest.raises(anthropic.APIStatusError, match="cannot reach the upstream"):
        take.client.messages.create(**body())
    assert len(take.fake.exchanges) == 1
    assert take.outcome.lines[0].startswith(f"new.yaml was not written: cannot reach the upstream {url}")
    assert not list(file.parent.iterdir())


def test_losing_the_upstream_is_not_blamed_on_the_loop(file):
    paused = message("Searching", stop_reason="pause_turn")
    with upstream(as_json(paused), HttpReply(307, {"location": "/"})) as server, recording(file, server.url) as take:
        post(take.url, body())
        post(take.url, body("Hello", echo(paused)))
    assert not take.fake.judge.failures
    assert not take.outcome.adopted


@pytest.mark.parametrize(
    ("reply", "sent", "reason"),
    [
        (HttpReply(200, {"content-type": "text/html"}, b"<h1>Log in</h1>"), body(), "is not the Messages API's"),
        (HttpReply(200, JSON | {"content-encoding": "gzip"}, b"not gzip"), body(), "DecodingError"),
        (as_error(401), body(), "refused the client's key"),
        (as_json(HELLO), b"not gzip either", "whose body cannot be stored"),
    ],
)
def test_one_unusable_exchange_spoils_the_recording(reply, sent, reason, file):
    with upstream(as_json(HELLO), reply) as server, recording(file, server.url) as take:
        post(take.url, body())
        post(take.url, sent, content_encoding="gzip" if isinstance(sent, bytes) else None)
    assert reason in take.outcome.lines[0]
    assert not file.exists()
    assert answers(next(file.parent.glob("new.unadopted-*.yaml")))[0].body == HELLO


def test_a_body_that_was_too_large_to_keep_is_not_sent_on_empty(file):
    with upstream(as_json(HELLO)) as server, recording(file, server.url) as take:
        assert take.fake.handle(HttpRequest("POST", "/v1/messages", HEADERS, b"", 2**26)).status == 413
    assert not server.seen


def test_other_endpoints_and_token_counts_are_recorded(file):
    replies = [as_json({"data": []}), as_error(404), as_json({"input_tokens": 12345}), as_json(HELLO)]
    request = {"model": "claude-sonnet-5", "messages": body()["messages"]}
    with upstream(*replies) as server, recording(file, server.url) as take:
        assert take.client.models.list(limit=3).data == []
        assert post(take.url, b"raw", "/v1/files").status_code == 404
        take.client.messages.count_tokens(**request)
        take.client.messages.create(**body())
        post(take.url, b"raw", "/api/telemetry")
    assert [(r.method, r.target) for r in server.seen[:2]] == [("GET", "/v1/models?limit=3"), ("POST", "/v1/files")]
    assert take.outcome.lines[-1] == "passed on but not recorded: POST /api/telemetry"
    with replay.MessagesAPI(file) as api:
        assert api.client.models.list(limit=3).data == []
        assert api.client.messages.count_tokens(**request).input_tokens == 12345
        api.client.messages.create(**body())


@pytest.mark.parametrize(
    ("suffix", "path", "expected"),
    [
        ("/", "/v1/messages?beta=true", "/v1/messages?beta=true"),
        ("/v1", "/v1/messages", "/v1/messages"),
        ("", "/messages", "/v1/messages"),
        ("/gateway", "/v1/messages", "/gateway/v1/messages"),
        ("/gateway", "/gateway/v1/messages", "/gateway/v1/messages"),
    ],
)
def test_paths_and_headers(suffix, path, expected, file):
    with upstream(as_json(HELLO, request_id="req_7")) as server, recording(file, server.url + suffix) as take:
        assert post(take.url, body(), path, x_team="blue").headers["request-id"] == "req_7"
    assert server.seen[0].target == expected
    assert server.seen[0].headers.items() >= (HEADERS | {"x-team": "blue"}).items()
    assert server.seen[0].headers["host"] == server.url.removeprefix("http://")


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_credentials_follow_no_redirect(status, file):
    with (
        upstream(as_json(HELLO)) as other,
        upstream(HttpReply(status, {"location": f"{other.url}/v1/messages"})) as server,
        recording(file, server.url) as take,
        pytest.raises(anthropic.APIStatusError, match="redirects to"),
    ):
        take.client.messages.create(**body())
    assert len(server.seen) == 1
    assert not other.seen
    assert not take.outcome.adopted


@pytest.mark.parametrize(
    ("target", "status"), [("http://{}/v1/messages", 400), ("//{}/v1/messages", 200), ("/v1/messages", 200)]
)
def test_a_request_cannot_choose_its_host(target, status, file):
    with upstream(as_json(HELLO)) as other, upstream(as_json(HELLO)) as server, recording(file, server.url) as take:
        host = other.url.removeprefix("http://")
        with closing(http.client.HTTPConnection(take.url.removeprefix("http://"))) as connection:
            connection.request("POST", target.format(host), json.dumps(body()), HEADERS | {"host": host})
            assert connection.getresponse().status == status
    assert not other.seen
    assert len(server.seen) == (status == 200)


def test_the_environment_chooses_neither_an_upstream_nor_a_plain_proxy(file, monkeypatch):
    with upstream(as_json(HELLO)) as other, upstream(as_json(HELLO)) as server:
        for name in ("ANTHROPIC_BASE_URL", "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY"):
            monkeypatch.setenv(name, other.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        # Nothing is sent to the default.
        with closing(Upstream(None)) as default:
            assert default.url == API_URL
        with recording(file, server.url) as take:
            post(take.url, body())
    assert (len(server.seen), len(other.seen)) == (1, 0)


@pytest.mark.parametrize(
    "url", ["", "127.0.0.1:80", "ftp://127.0.0.1", "http://127.0.0.1:x", "http://u:hunter2@127.0.0.1", "http://[::1]?k"]
)
def test_a_bad_upstream_is_refused_without_being_shown(url):
    with pytest.raises(ReplayError, match="the upstream") as caught:
        Upstream(url)
    assert "hunter2" not in str(caught.value)
