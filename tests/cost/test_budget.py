"""Budgets hold for what the client sends today, whatever an old cassette says."""

import json
import sys

import pytest
from support import body, cli_process, text

import replay

MARK = {"cache_control": {"type": "ephemeral"}}
RULES = "Answer from the site records. " * 300
CLIENT = """
import json, os, sys, urllib.request
headers = {"x-api-key": "dummy", "anthropic-version": "2023-06-01", "content-type": "application/json"}
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"
for request in json.loads(sys.argv[1]):
    opener.open(urllib.request.Request(url, json.dumps(request).encode(), headers))
"""


def requests(rules=RULES, marker=MARK, question="", **fields):
    return [body(f"{n}? {question}", system=[text(rules, **marker)], **fields) for n in ("One", "Two", "Three")]


def old_recording(file, sent, cached, uncached):
    """Made up, in vcrpy's layout, so that its usage counts as recorded."""
    interactions = []
    for number, request in enumerate(sent):
        key = "cache_read_input_tokens" if number else "cache_creation_input_tokens"
        answer = {"id": f"msg_{number}", "type": "message", "role": "assistant", "content": [text(f"Fine {number}.")]}
        answer |= {"stop_reason": "end_turn", "usage": {"input_tokens": uncached, key: cached, "output_tokens": 10}}
        interactions.append(
            {
                "request": {"method": "POST", "uri": "http://127.0.0.1/v1/messages", "body": json.dumps(request)},
                "response": {"status": {"code": 200}, "body": {"string": json.dumps(answer)}},
            }
        )
    file.write_text(json.dumps({"interactions": interactions}))
    return file


@pytest.fixture
def old(tmp_path):
    """9,030 input tokens and $0.00906."""
    return old_recording(tmp_path / "old.json", requests(), 3000, 10)


def play(cassette, sent, **budget):
    with replay.MessagesAPI(cassette, match="loose") as api:
        api.budget(**budget)
        return [api.client.messages.create(**request).usage for request in sent]


def test_the_recorded_requests_keep_a_tight_budget(old):
    usages = play(old, requests(), requests=3, input_tokens=9030, usd=0.0091, cache_reads=0.66)
    assert usages[2].cache_read_input_tokens == 3000


@pytest.mark.parametrize(
    ("sent", "budget", "words"),
    [
        (requests(), {"requests": 2}, "3 requests were sent, and the budget is 2"),
        (requests(), {"input_tokens": 9029}, "an estimated 9,030 input tokens"),
        (requests(), {"usd": 0.009}, r"an estimated \$0.0091"),
        (requests(), {"cache_reads": 0.7}, "66% of the input .* asks for 70%"),
        (requests(RULES * 2), {"input_tokens": 10_000}, r"an estimated 1[78],\d{3} input tokens"),
        (requests(RULES * 2), {"usd": 0.01}, r"an estimated \$0.017"),
        (requests(marker={}), {"usd": 0.01}, r"an estimated \$0.018"),
        (requests(marker={}), {"cache_reads": True}, "no request has a cache marker"),
        (requests("Be brief."), {"cache_reads": True}, "no marker covers"),
        ([requests(RULES + str(n))[n] for n in range(3)], {"cache_reads": True}, "no request repeats"),
        (requests(model="claude-opus-5"), {"usd": 0.01}, r"an estimated \$0.02"),
        (requests(model="my-model"), {"usd": 100}, "`my-model` has no known price"),
    ],
)
def test_a_broken_budget_fails(old, sent, budget, words):
    with pytest.raises(replay.FindingsError, match=words) as raised:
        play(old, sent, **budget)
    assert [finding.rule for finding in raised.value.findings] == ["budget-exceeded"]


def test_own_prices_hold_a_budget(old, in_tmp_path):
    (in_tmp_path / "pyproject.toml").write_text("[tool.messages-replay.prices]\nmy-model = {input = 2, output = 10}\n")
    play(old, requests(model="my-model"), usd=0.0091)
    with pytest.raises(replay.FindingsError, match="would cost"):
        play(old, requests(model="my-model"), usd=0.009)


def test_a_prefix_that_the_api_cached_is_not_estimated_below_the_minimum(tmp_path):
    sent = requests("site " * 900, question="word " * 1100)
    usages = play(old_recording(tmp_path / "old.json", sent, 1030, 1000), sent, cache_reads=0.3)
    assert len(usages) == 3


def test_a_refused_request_counts_and_costs_nothing():
    with replay.MessagesAPI() as api:
        api.fault(replay.overloaded()).reply("Fine.").budget(requests=1, usd=0.001).expect("budget-exceeded")
        api.client.with_options(max_retries=1).messages.create(**body())
    assert [f.message for f in api.findings] == ["2 requests were sent, and the budget is 1"]


@pytest.mark.parametrize(
    "budget", [{"usd": -1}, {"usd": float("nan")}, {"requests": "3"}, {"cache_reads": 80}, {"cache_reads": "yes"}]
)
def test_a_budget_that_makes_no_sense_is_refused(budget):
    with pytest.raises(replay.ReplayError, match=next(iter(budget))):
        replay.MessagesAPI().budget(**budget)


@pytest.mark.parametrize(
    ("sent", "flags", "status"),
    [
        (requests(), "--budget-requests 3 --budget-input-tokens 9030 --budget-usd 0.0091 --require-cache-reads", 0),
        (requests(), "--budget-requests 2", 1),
        (requests(RULES * 2), "--budget-input-tokens 10000", 1),
        (requests(marker={}), "--budget-usd 0.01", 1),
        (requests(marker={}), "--require-cache-reads", 1),
    ],
)
def test_the_flags_of_run(old, sent, flags, status):
    result = cli_process("run", old, *flags.split(), "--", sys.executable, "-c", CLIENT, json.dumps(sent))
    assert (result.returncode, "budget-exceeded" in result.stderr) == (status, bool(status)), result.stderr
