import json
import re
from contextlib import suppress

import pytest
from support import cli, post

import replay
from replay.rules import RULES
from replay.rules.examples import steps_of

HUGE = ("too-many-messages", "too-many-deferred-tools")
EXAMPLES = [
    pytest.param(name, marks=[pytest.mark.slow] if name in HUGE else []) for name, rule in RULES.items() if rule.example
]


def play(name, bad):
    steps = steps_of(RULES[name].example, bad=bad)
    # A server tool alone makes a prompt long enough to cache, and "ok" is no reply to a forced tool.
    ignored = {"cache-not-used", "reply-impossible"} - {name}
    with suppress(replay.FindingsError), replay.MessagesAPI(ignore=ignored) as api:
        for step in (step for step in steps if "count_tokens" not in step.path):
            reply = dict(step.reply or {"content": ["ok"]})
            api.reply(*reply.pop("content"), **reply)
        responses = []
        for step in steps:
            api.clock.advance(step.wait)
            request = step.payload(responses[0].json() if callable(step.body) else {})
            responses.append(post(api.url, request, step.path, **step.headers))
    return api.findings, responses[-1].status_code


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_trips_its_rule_alone(name):
    findings, status = play(name, bad=True)
    assert [(finding.rule, finding.level) for finding in findings] == [(name, RULES[name].level)]
    assert status == (RULES[name].status if findings[0].level == "rejected" else 200)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_neighbour_is_clean(name):
    assert play(name, bad=False) == ([], 200)


def test_the_command_shows_the_link_and_both_examples():
    explanation, tripping, clean = re.split(r"This trips it:|This does not:", cli("rules", "tool-name-pattern").stdout)
    assert RULES["tool-name-pattern"].link in explanation
    assert [finding.rule for finding in replay.check(json.loads(tripping))] == ["tool-name-pattern"]
    assert replay.check(json.loads(clean)) == []


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("thread-not-found", "request 2, 301 seconds later:\n  anthropic-beta: message-threads"),
        ("api-key-missing", "(no x-api-key header)"),
        ("truncated-tool-use", "the model replies:"),
        ("too-many-images", "... (101 items)"),
    ],
)
def test_an_example_shows_all_that_it_depends_on_and_stays_short(name, words):
    shown = cli("rules", name).stdout
    assert words in shown and len(shown) < 5000


def test_the_command_lists_and_explains_a_users_rule(in_tmp_path):
    source = 'import replay\n@replay.rule("no-tea", level="advice")\ndef no_tea(request):\n    "Tea is served."\n'
    (in_tmp_path / "listed_rules.py").write_text(source)
    assert cli("rules", "--rules", "listed_rules").stdout.split()[-5:] == ["Your", "own", "rules", "no-tea", "advice"]
    (in_tmp_path / "pyproject.toml").write_text('[tool.messages-replay]\nrules = ["listed_rules"]')
    assert cli("rules", "no-tea").stdout.startswith("no-tea (advice)\n\nTea is served.")
