"""Ignoring or lowering one rule never hides another.

The examples of two rules are joined into one request. If the second rule trips beside the first rule's clean
neighbour, the two can occur together, and it must trip beside the first rule's mistake too.
"""

import json
from functools import cache

import pytest

from replay.protocol.traffic import Envelope, Interaction
from replay.rules import RULES
from replay.rules.examples import Step, answered, assistant, body, steps_of, text, tool_result, tool_use, user
from replay.rules.judge import Judge
from replay.rules.rulebook import Rulebook
from replay.settings import Settings

DEFAULTS = body()
# Here the first mistake really takes the second away, since it adds or removes a tool that the second is about.
CURES = {
    ("ptc-disable-parallel", "skills-without-code-tool"),
    ("skills-without-code-tool", "ptc-forced-tool"),
    ("skills-without-code-tool", "running-not-allowed"),
}


@cache
def request_of(name, bad, id_suffix=""):
    """The body and the headers, if the example is one small request."""
    step, *others = steps_of(RULES[name].example, bad=bad)
    if others or step.reply or not isinstance(step.body, dict) or len(encoded := json.dumps(step.body)) > 20_000:
        return None
    return json.loads(encoded.replace("toolu_", f"toolu_{id_suffix}")), dict(step.headers)


@cache
def names():
    # A body that is too deep is never read.
    readable = [name for name, rule in RULES.items() if rule.example and name != "request-too-deep"]
    return [name for name in readable if request_of(name, True) and request_of(name, False)]


def joined(first, second):
    """The second's messages come last, since some mistakes are only made at the end."""
    (one, headers), (two, more_headers) = first, second
    fields = one | {key: value for key, value in two.items() if key not in one or value != DEFAULTS.get(key)}
    for key in ("tools", "messages"):
        if isinstance(one.get(key), list) and isinstance(two.get(key), list):
            between = [assistant("Well."), user("And?"), assistant("So.")] if key == "messages" else []
            fields[key] = [*one[key], *between, *two[key]]
    betas = ",".join(filter(None, (part.get("anthropic-beta") for part in (headers, more_headers))))
    return fields, headers | more_headers | {"anthropic-beta": betas}


@cache
def rulebook_for(name, level):
    """The joined request may break further rules, and none of them may hide this one either."""
    return Rulebook(Settings(levels={other: level for other in RULES if other != name}))


def trips(name, request, level):
    fields, headers = request
    judge = Judge(rulebook_for(name, level), issues_answers=True)
    judge.observe(Interaction(fields, envelope=Envelope.of(Step(fields, headers).all_headers("key"), complete=True)))
    return any(finding.rule == name for finding in judge.findings)


def hidden_by(first, seconds, level):
    mistake, neighbour = request_of(first, True), request_of(first, False)
    # Another model or version has other rules, and so is no way of hiding one.
    control = neighbour[0] | {"model": mistake[0].get("model")}, mistake[1]
    pairs = ((name, request_of(name, True, "b")) for name in seconds if name != first)
    return [
        name
        for name, second in pairs
        if not trips(name, joined(mistake, second), level) and trips(name, joined(control, second), level)
    ]


def hidden_pairs(level, one_in):
    hidden = {first: hidden_by(first, names()[n % one_in :: one_in], level) for n, first in enumerate(names())}
    return {(first, second) for first, seconds in hidden.items() for second in seconds} - CURES


def test_a_sample_of_the_pairs():
    assert len(names()) > 50
    assert hidden_pairs("ignore", one_in=11) == set()


@pytest.mark.slow
@pytest.mark.parametrize("level", ["ignore", "advice"])
def test_all_pairs(level):
    assert hidden_pairs(level, one_in=1) == set()


SCRIPT = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "code_execution", "input": {}}
FROM_SCRIPT = tool_use(caller={"type": "code_execution_20260120", "tool_id": "srvtoolu_1"})
IN_ONE_PLACE = [
    (body(user("a", text("", cache_control={"type": "ephemeral"}))), "cache-on-ineligible-block", "text-empty"),
    (answered("Here", tool_result(), calls=[SCRIPT, FROM_SCRIPT]), "ptc-only-tool-results", "tool-result-not-first"),
    (body("a", assistant(tool_use()), user("b") | {"id": "msg_1"}), "extra-field", "tool-result-missing"),
]


@pytest.mark.parametrize(("request_body", "first", "second"), IN_ONE_PLACE, ids=[case[2] for case in IN_ONE_PLACE])
def test_two_mistakes_in_one_place(request_body, first, second):
    assert trips(first, (request_body, {}), "ignore") and trips(second, (request_body, {}), "ignore")
