"""Work that comes in any size. Requests go straight to the fake, so that no client's time hides its growth.

Each case writes what it needs into a folder, and gives the function to be timed. That raises on a wrong result.
"""

import hashlib
import json
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

import orjson
from click.testing import CliRunner

import replay
from replay.cli import main
from replay.fake.core import Fake
from replay.protocol.events import encode, events_of
from replay.protocol.http import HttpReply, HttpRequest
from replay.protocol.traffic import Answer
from replay.recording.attempt import RecordingAttempt
from replay.settings import Settings
from replay.transport.server import Server

Run = Callable[[], None]

_HEADERS = {"x-api-key": "dummy", "anthropic-version": "2023-06-01", "content-type": "application/json"}
_TOOLS = [{"name": "lookup", "input_schema": {"type": "object"}}]
_USAGE = {"input_tokens": 100, "output_tokens": 10}


def _require(holds: object, what: str) -> None:
    if not holds:
        raise RuntimeError(f"wrong result: {what}")


def _user(content: str | list[dict]) -> dict:
    return {"role": "user", "content": content}


def _echo(response: dict) -> dict:
    return {"role": "assistant", "content": response["content"]}


def _results(response: dict, text: str = "Nothing to report.") -> dict:
    return _user([{"type": "tool_result", "tool_use_id": call["id"], "content": text} for call in response["content"]])


def _body(*messages: dict, **fields: object) -> dict:
    return {"model": "claude-sonnet-5", "max_tokens": 64000, "messages": messages, **fields}


def _post(fake: Fake, body: dict, path: str = "/v1/messages", **headers: str) -> bytes:
    reply = fake.handle(HttpRequest("POST", path, _HEADERS | headers, orjson.dumps(body)))
    content = reply.body if isinstance(reply.body, bytes) else b"".join(reply.body)
    _require(reply.status == 200, f"status {reply.status}, {content[:300]!r}")
    return content


def _send(api: replay.MessagesAPI, *messages: dict, **fields: object) -> dict:
    return orjson.loads(_post(api._fake, _body(*messages, **fields)))


def _require_answer(response: dict, number: int) -> None:
    _require(response["content"][0]["text"] == f"Answer {number}", f"request {number} got {response['content']}")


def _cassette(folder: Path, turns: Iterable[dict]) -> Path:
    text = json.dumps({"version": 1, "origin": "scripted", "turns": list(turns)})
    file = folder / f"growth-{hashlib.sha256(text.encode()).hexdigest()[:12]}.json"
    file.write_text(text)
    return file


def _one_shots(
    folder: Path, order: range, recorded: Callable[[int], dict], sent: Callable[[int], dict] | None = None
) -> Run:
    file = _cassette(folder, ({"request": recorded(n), "response": f"Answer {n}"} for n in sorted(order)))

    def run() -> None:
        with replay.MessagesAPI(file) as api:
            for number in order:
                _require_answer(orjson.loads(_post(api._fake, (sent or recorded)(number))), number)

    return run


def _ticket(number: int) -> dict:
    return _body(_user(f"Summarise support ticket {number} for the {'very ' * (number % 2)}busy manager"))


def reworded_prompts(folder: Path, size: int) -> Run:
    return _one_shots(
        folder, range(size)[::-1], _ticket, lambda n: _body(_user(f"Give the manager the gist of ticket {n} please"))
    )


def unrelated_prompts(folder: Path, size: int) -> Run:
    """No word tells one from another, so the turns are played in order."""
    return _one_shots(folder, range(size), _ticket, lambda n: _body(_user(f"What is case #{n}?")))


def one_prompt(folder: Path, size: int) -> Run:
    return _one_shots(folder, range(size)[::-1], lambda n: _body(_user("Go"), system=f"You are agent {n}."))


def chats_at_once(folder: Path, size: int) -> Run:
    """All of them are opened, and get the same greeting, before any goes on."""
    openings = [{"request": _ticket(n), "response": "Hello"} for n in range(size)]
    questions = [
        {"continues": n + 1, "request": {"messages": [_user("Well?")]}, "response": f"Answer {n}"} for n in range(size)
    ]
    file = _cassette(folder, openings + questions)

    def run() -> None:
        with replay.MessagesAPI(file) as api:
            prompts = [_ticket(n)["messages"][0] for n in range(size)]
            greetings = [_send(api, prompt) for prompt in prompts]
            for number, (prompt, greeting) in enumerate(zip(prompts, greetings, strict=True)):
                _require_answer(_send(api, prompt, _echo(greeting), _user("Well?")), number)

    return run


def when_scripts(_: Path, size: int) -> Run:
    def run() -> None:
        with replay.MessagesAPI() as api:
            for number in range(size):
                api.when(text=f"ticket {number} ").reply(f"Answer {number}")
            for number in reversed(range(size)):
                _require_answer(_send(api, *_ticket(number)["messages"]), number)

    return run


def thread_turns(_: Path, size: int) -> Run:
    """The server holds a thread's history, so each request is as short as the first."""

    def run() -> None:
        with replay.MessagesAPI() as api:
            for number in range(size):
                api.reply(replay.call("lookup", page=number))
            api.reply(f"Answer {size}")
            body = _body(_user("Read every page."), tools=_TOOLS, thread={"type": "create"})
            while True:
                response = orjson.loads(_post(api._fake, body, **{"anthropic-beta": "message-threads-2026-08-12"}))
                if response["stop_reason"] != "tool_use":
                    return _require_answer(response, size)
                body = _body(_results(response), thread={"type": "continue", "previous_message_id": response["id"]})

    return run


def _calls(count: int, first: int = 0) -> list[dict]:
    return [
        {"type": "tool_use", "id": f"toolu_{n:06d}", "name": "lookup", "input": {"page": f"page-{n}"}}
        for n in range(first, first + count)
    ]


def parallel_calls(folder: Path, size: int) -> Run:
    file = _cassette(folder, [{"response": _calls(size)}, {"response": f"Answer {size}"}])

    def run() -> None:
        with replay.MessagesAPI(file) as api:
            prompt = _user("Read every page.")
            response = _send(api, prompt, tools=_TOOLS)
            _require_answer(_send(api, prompt, _echo(response), _results(response), tools=_TOOLS), size)

    return run


def batch_entries(folder: Path, size: int) -> Run:
    file = _cassette(folder, ({"request": _ticket(n), "response": f"Answer {n}"} for n in range(size)))
    entries = [{"custom_id": str(number), "params": _ticket(number)} for number in reversed(range(size))]

    def run() -> None:
        with replay.MessagesAPI(file) as api:
            batch = orjson.loads(_post(api._fake, {"requests": entries}, "/v1/messages/batches"))
            api.clock.advance(3600)
            request = HttpRequest("GET", f"/v1/messages/batches/{batch['id']}/results", _HEADERS, b"")
            results = [orjson.loads(line) for line in api._fake.handle(request).body.splitlines()]
        _require(len(results) == size, "the number of results")
        for result in results:
            _require_answer(result["result"]["message"], int(result["custom_id"]))

    return run


def _message(content: list[dict], stop_reason: str, number: int = 0) -> dict:
    fields = {"id": f"msg_{number}", "type": "message", "role": "assistant", "model": "claude-sonnet-5"}
    return fields | {"content": content, "stop_reason": stop_reason, "usage": _USAGE}


def _record(file: Path, upstream: Callable[[HttpRequest], HttpReply], client: Callable[[Fake], object]) -> str:
    """From a loopback server. Gives the text of the cassette."""
    file.unlink(missing_ok=True)
    with closing(Server(upstream)) as server:
        attempt = RecordingAttempt(file, file.name, Settings(upstream=server.url))
        client(attempt.fake)
        attempt.fake.finish()
        outcome = attempt.settle(None)
    _require(outcome.adopted, outcome.lines[0])
    return file.read_text()


def recorded_secrets(folder: Path, size: int) -> Run:
    secrets = [hashlib.sha256(b"%d" % number).hexdigest()[:32] for number in range(size)]
    responses = [_message(_calls(1, number), "tool_use", number) for number in range(size)]
    responses.append(_message([{"type": "text", "text": "Done."}], "end_turn", size))

    def client(fake: Fake) -> None:
        messages = [_user("Read every page.")]
        for secret in [*secrets, ""]:
            response = orjson.loads(_post(fake, _body(*messages, tools=_TOOLS)))
            messages += [_echo(response), _results(response, f"api_key={secret}")] if secret else []

    def run() -> None:
        replies = (HttpReply(200, {"content-type": "application/json"}, orjson.dumps(each)) for each in responses)
        text = _record(folder / "secrets.yaml", lambda _: next(replies), client)
        _require(text.count("api_key=") == size and secrets[0] not in text and secrets[-1] not in text, "the secrets")

    return run


def streamed_errors(folder: Path, size: int) -> Run:
    """In text, where JSON escapes the quotes, and in a server tool's result, where it does not."""
    call = {"type": "mcp_tool_use", "id": "mcptoolu_1", "name": "logs", "server_name": "logs", "input": {}}
    result = {"type": "mcp_tool_result", "tool_use_id": "mcptoolu_1", "content": [{"type": "error"}]}
    texts = [{"type": "text", "text": f'Line {number} is {{"type":"error"}}.'} for number in range(size)]
    chunks = [encode([event]) for event in events_of(Answer(_message([call, result, *texts], "end_turn")))]

    def run() -> None:
        text = _record(
            folder / "stream.yaml",
            lambda _: HttpReply(200, {"content-type": "text/event-stream"}, (chunk for chunk in chunks)),
            lambda fake: _post(fake, _body(_user("Quote the log."), stream=True)),
        )
        _require(f"Line {size - 1} is" in text, "the end of the stream")

    return run


def _tool_loop(folder: Path, rounds: int, parallel: int) -> Path:
    turns = [
        {"response": _calls(parallel, number * parallel), "results": [f"Row {number}. " * 50] * parallel}
        for number in range(rounds)
    ]
    turns[0]["request"] = _body(_user("Read every page."), tools=_TOOLS)
    return _cassette(folder, [*turns, {"response": "Done."}])


def _command(*arguments: object) -> str:
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    _require(result.exit_code == 0, result.output)
    return result.output


def _cost(file: Path, rounds: int) -> Run:
    def run() -> None:
        summary = json.loads(_command("cost", file, "--format", "json"))
        _require(len(summary["requests"]) == rounds + 1 and summary["savings"], "the requests and savings")

    return run


def cost_of_rounds(folder: Path, size: int) -> Run:
    return _cost(_tool_loop(folder, size, 64), size)


def cost_of_parallel_calls(folder: Path, size: int) -> Run:
    return _cost(_tool_loop(folder, 4, size), 4)


def checked_turns(folder: Path, size: int) -> Run:
    file = _tool_loop(folder, size, 1)
    return lambda: _require(f"checked {size + 1:,} requests" in _command("check", file), "the count of requests")
