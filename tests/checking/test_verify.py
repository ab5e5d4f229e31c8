"""Every upstream here is a server on loopback."""

import json

import pytest
from support import cli
from upstreams import KEY, as_error, as_json, closed_url, message, upstream

from replay.protocol.dialects import target_of
from replay.protocol.http import HttpReply
from replay.protocol.traffic import Answer, Envelope, Interaction, parse_body
from replay.rules.judge import Judge
from replay.rules.rulebook import Rulebook
from replay.settings import Settings

OK = as_json(message("Hi"))
UNIQUE = "tools: Tool names must be unique."


@pytest.fixture(autouse=True)
def dummy_key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)


def verify(url, *arguments):
    return cli("verify", "--upstream", url, *arguments)


def test_nothing_is_sent_without_yes():
    with upstream(OK) as server:
        result = verify(server.url, "tool-name-duplicate", "thread-already-continued", "truncated-tool-use")
    assert (result.exit_code, server.seen) == (0, [])
    assert f"7 requests to {server.url}, for 2 rules, at an estimated cost of at most $0." in result.stdout
    assert "Not sent, since it depends on what the model replies: truncated-tool-use" in result.stdout


def test_every_example_agrees_with_an_api_that_keeps_the_rulebook():
    judges = []

    def by_the_rulebook(request):
        # Only a thread needs what came before.
        if b"previous_message_id" not in request.body:
            judges.append(Judge(Rulebook(Settings()), issues_answers=True))
        envelope = Envelope.of(request.headers, complete=True)
        interaction = Interaction(parse_body(request.body), target_of(request.target), envelope)
        exchange = judges[-1].transcript.add_request(interaction)
        answer = judges[-1].review(exchange) or Answer(message("Hi", id=f"msg_{exchange.number}"))
        judges[-1].answered(exchange, answer)
        return as_json(answer.body, answer.status)

    with upstream(by_the_rulebook) as server:
        result = verify(server.url, "--yes", "--format", "json")
    report = json.loads(result.stdout)
    assert (report["differences"], result.exit_code) == ([], 0), result.stderr
    assert report["agree"] == report["examples"] > 100
    assert len(server.seen) == report["requests"]
    assert "sent only when named" in report["skipped"]["image-too-large"]


def test_a_table_shows_where_status_or_words_differ():
    replies = as_error(400, "Use each\x1b[31m name once."), OK, OK, as_error(400, "Too short.")
    with upstream(*replies) as server:
        result = verify(server.url, "--yes", "tool-name-duplicate", "text-whitespace")
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()[2:]]
    assert result.exit_code == 1
    assert rows[0] == f"tool-name-duplicate trips words rulebook: 400 {UNIQUE}"
    assert rows[1].startswith("API: 400 Use each") and "\x1b" not in rows[1]
    assert rows[2].startswith("text-whitespace trips status rulebook: 400") and rows[3] == "API: 200"
    assert rows[4:6] == ["text-whitespace neighbour status rulebook: 200", "API: 400 Too short."]
    assert rows[6:] == ["4 of 4 examples sent: 1 agree, 3 disagree, 0 unanswered"]
    assert {request.headers["x-api-key"] for request in server.seen} == {KEY}


def test_json_has_what_a_bug_report_needs_and_no_key():
    with upstream(as_error(422, f"No, {KEY}.", request_id="req_1"), OK) as server:
        result = verify(server.url, "--yes", "--format", "json", "tool-name-duplicate")
    [entry] = json.loads(result.stdout)["differences"]
    assert entry["api"] == {"status": 422, "message": "No, <scrubbed>.", "request_id": "req_1"}
    assert entry["rulebook"] == {"status": 400, "message": UNIQUE}
    assert entry["request"] == json.loads(server.seen[0].body)
    assert KEY not in result.output


def test_the_api_may_say_more_and_the_projects_own_levels_do_not_count(in_tmp_path):
    (in_tmp_path / "pyproject.toml").write_text('[tool.messages-replay]\nignore = ["tool-name-duplicate"]')
    with upstream(as_error(400, f"{UNIQUE} See the guide."), OK) as server:
        assert verify(server.url, "--yes", "tool-name-duplicate").exit_code == 0


def test_a_busy_api_is_asked_again_and_is_no_disagreement():
    with upstream(as_error(429, retry_after="0"), as_error(400, UNIQUE), as_error(529)) as server:
        result = verify(server.url, "--yes", "tool-name-duplicate")
    assert "1 agree, 0 disagree, 1 unanswered" in result.stdout
    assert (result.exit_code, len(server.seen)) == (1, 3)


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (as_error(401), "refuses the key"),
        (HttpReply(200, {}, b"<html>"), "something other than a message"),
        (as_json(message("Hi", usage={"input_tokens": 10**7, "output_tokens": 1})), "more than the $0."),
    ],
)
def test_it_stops_at_once_and_shows_what_it_has(reply, words):
    with upstream(as_error(400, "Other words."), reply) as server:
        result = verify(server.url, "--yes", "tool-name-duplicate", "text-whitespace")
    assert (result.exit_code, len(server.seen)) == (2, 2)
    assert words in result.stderr and "Other words." in result.stdout


def test_bad_usage(monkeypatch):
    url = closed_url()
    assert "did not answer" in verify(url, "--yes", "text-empty").stderr
    assert "text-empty" in verify(url, "text-emty").stderr
    assert "none of these rules" in verify(url, "--yes", "turns-unplayed").stderr
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert "set ANTHROPIC_API_KEY" in verify(url, "--yes", "text-empty").stderr
    assert json.loads(verify(url, "--format", "json", "text-empty").stdout)["sent"] == 0
