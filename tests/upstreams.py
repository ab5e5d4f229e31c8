"""Loopback servers that stand in for the API while a test records."""

import json
from contextlib import closing, contextmanager

import anthropic

from replay.protocol.events import encode, events_of
from replay.protocol.http import HttpReply
from replay.protocol.traffic import Answer
from replay.recording.attempt import RecordingAttempt
from replay.settings import Settings
from replay.transport.server import Server

KEY = "the-key-of-the-test-0123456789"
JSON = {"content-type": "application/json"}
SSE = {"content-type": "text/event-stream; charset=utf-8"}


def message(*content, id="msg_1", stop_reason="end_turn", **fields):
    return {
        "id": id,
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-5",
        "content": [{"type": "text", "text": block} if isinstance(block, str) else block for block in content],
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": {"input_tokens": 10, "output_tokens": 5},
        **fields,
    }


def as_json(value, status=200, **headers):
    return HttpReply(status, JSON | {k.replace("_", "-"): v for k, v in headers.items()}, json.dumps(value).encode())


def as_error(status, words="No.", **headers):
    return as_json(Answer.error(status, words).body, status, **headers)


def events(value):
    return [encode([event]) for event in events_of(Answer(value))]


def as_stream(chunks, **headers):
    return HttpReply(200, SSE | {k.replace("_", "-"): v for k, v in headers.items()}, (chunk for chunk in chunks))


def answering(request, value):
    return as_stream(events(value)) if json.loads(request.body).get("stream") else as_json(value)


def parrot(request):
    """Repeats the last prompt."""
    return answering(request, message(f"You said: {json.loads(request.body)['messages'][-1]['content']}"))


@contextmanager
def upstream(*replies):
    """Gives the replies in turn, and the last for ever. A function is asked for its reply."""
    seen = []

    def handle(request):
        seen.append(request)
        reply = replies[min(len(seen), len(replies)) - 1]
        return reply(request) if callable(reply) else reply

    with closing(Server(handle)) as server:
        server.seen = seen
        yield server


def closed_url():
    with upstream() as server:
        return server.url


def client_for(url, **options):
    return anthropic.Anthropic(base_url=url, api_key=KEY, **options)


@contextmanager
def recording(file, upstream_url, **settings):
    """A recorder on a real socket. Its `outcome` is there after the block."""
    attempt = RecordingAttempt(file, file.name, Settings(upstream=upstream_url, **settings))
    with closing(Server(attempt.fake.handle)) as server, client_for(server.url) as client:
        attempt.url, attempt.client = server.url, client
        yield attempt
        attempt.fake.finish()
    attempt.outcome = attempt.settle("the loop broke a rule" if attempt.fake.judge.failures else None)
