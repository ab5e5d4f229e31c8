"""Small recordings in other tools' formats, and secrets that are made when the tests run."""

import base64
import gzip
import hashlib
import json

import yaml
from support import assistant, body, text, tool_result, tool_use, user

from replay.protocol.dialects import DIALECTS
from replay.protocol.events import encode, events_of
from replay.protocol.traffic import Answer

URL = "https://api.anthropic.com/v1/messages"
ORPHAN = body("Hi", assistant(tool_use()), user(tool_result("toolu_other")))


def noise(length=40, seed="a"):
    digest = hashlib.shake_256(seed.encode()).digest(length)
    return base64.b64encode(digest, b"Q7")[:length].decode()


def api_key(seed="a"):
    return "-".join(["sk", "ant", "api03", noise(95, seed)])


def message(*content, stop_reason="end_turn", id="msg_1"):
    return {
        "id": id,
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-5",
        "content": [text(block) if isinstance(block, str) else block for block in content or ["Hi there"]],
        "stop_reason": stop_reason,
        "stop_sequence": None,
        "usage": {"input_tokens": 9, "output_tokens": 3},
    }


def sse(response, **notes):
    return encode(events_of(Answer(response, stream=notes))).decode()


def wire(value):
    return value if isinstance(value, str | bytes) else json.dumps(value)


def entry(request=None, response=None, *, url=URL, status=200, headers=None, response_headers=None):
    def listed(headers):
        return {name: [value] for name, value in (headers or {}).items()}

    return {
        "request": {"body": wire(request or body()), "headers": listed(headers), "method": "POST", "uri": url},
        "response": {
            "body": {"string": wire(response or message())},
            "headers": listed(response_headers),
            "status": {"code": status, "message": "OK"},
        },
    }


def vcrpy(*entries):
    return yaml.safe_dump({"interactions": list(entries), "version": 1})


def har(request, response, *, headers=None, **request_fields):
    pairs = [{"name": name, "value": value} for name, value in (headers or {}).items()]
    sent = {"method": "POST", "url": URL, "headers": pairs, "postData": {"mimeType": "", "text": wire(request)}}
    content = response if "encoding" in response else {"mimeType": "", "text": wire(response)}
    received = {"status": 200, "headers": [{"name": "content-encoding", "value": "gzip"}], "content": content}
    item = {"startedDateTime": "2026-06-01T12:00:00.000Z", "request": sent | request_fields, "response": received}
    return json.dumps({"log": {"version": "1.2", "entries": [item]}}, indent=2)


def cassette(*turns, origin="scripted", **fields):
    return yaml.safe_dump({"version": 1, "origin": origin, **fields, "turns": list(turns)}, sort_keys=False)


def packed(value):
    return gzip.compress(wire(value).encode())


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


def line_with(file, words):
    return next(number for number, line in enumerate(file.read_text().split("\n"), 1) if words in line)


def in_messages_form(interaction):
    """A recorded request's body as the Claude API takes it, whichever dialect it was sent in."""
    dialect = DIALECTS[interaction.target.dialect]
    fields = dialect.fields(interaction.target, interaction.body)
    if not dialect.translates:
        return fields
    # Converse needs no limit on output, and Messages does.
    return {"max_tokens": 4096} | fields | {"messages": list(map(dialect.message, fields["messages"]))}
