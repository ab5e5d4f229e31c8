from contextlib import suppress

import pytest
from support import post

import replay
from replay.rules import RULES
from replay.rules.examples import steps_of

EXAMPLES = [name for name, rule in RULES.items() if rule.example]


def play(name, bad):
    steps = steps_of(RULES[name].example, bad=bad)
    # A server tool alone makes a prompt long enough to cache.
    with suppress(replay.FindingsError), replay.MessagesAPI(ignore={"cache-not-used"} - {name}) as api:
        for step in steps:
            reply = dict(step.reply or {"content": ["ok"]})
            api.reply(*reply.pop("content"), **reply)
        responses = []
        for step in steps:
            api.clock.advance(step.wait)
            request = step.payload(responses[0].json() if callable(step.body) else {})
            responses.append(post(api.url, request, **step.headers))
    return api.findings, responses[-1].status_code


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_trips_its_rule_alone(name):
    findings, status = play(name, bad=True)
    assert [(finding.rule, finding.level) for finding in findings] == [(name, RULES[name].level)]
    assert status == (RULES[name].status if findings[0].level == "rejected" else 200)


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_neighbour_is_clean(name):
    assert play(name, bad=False) == ([], 200)
