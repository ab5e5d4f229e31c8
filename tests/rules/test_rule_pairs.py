"""Ignoring or lowering one rule never hides another.

The examples of two rules are joined into one request. If the second rule trips beside the first rule's clean
neighbour, the two can occur together, and it must trip beside the first rule's mistake too.
"""

import json
from functools import cache

import pytest

from replay.cassette.scripted import complete
from replay.protocol.traffic import Answer, Envelope, Interaction
from replay.rules import RULES
from replay.rules.examples import Sending, answered, assistant, body, steps_of, text, tool_result, tool_use, user
from replay.rules.judge import Judge
from replay.rules.rulebook import Rulebook
from replay.settings import Settings

DEFAULTS = body()
# Here the first mistake really takes the second away, since it adds or removes the tool, marker or container.
CURES = {
    ("cache-control-invalid", "cache-not-used"),
    ("cache-control-invalid", "cache-prefix-too-short"),
    ("tool-change-unsupported", "tool-reference-unknown"),
    ("tool-change-unsupported", "url-source-unknown"),
    ("tool-name-conflict", "code-tool-conflict"),
    ("tool-name-conflict", "ptc-disable-parallel"),
    ("system-message-invalid", "cache-not-used"),
    ("container-without-code-tool", "container-missing"),
    ("container-without-code-tool", "container-not-reused"),
    ("ptc-disable-parallel", "container-without-code-tool"),
    ("ptc-disable-parallel", "skills-without-code-tool"),
    ("skills-without-code-tool", "ptc-forced-tool"),
    ("skills-without-code-tool", "running-not-allowed"),
}


@cache
def request_of(name, bad):
    """The body and the headers, if the example is one small request."""
    step, *others = steps_of(RULES[name].example, bad=bad)
    if (
        others
        or step.reply
        or step.path != "/v1/messages"
        or not isinstance(step.body, dict)
        or len(json.dumps(step.body)) > 20_000
    ):
        return None
    return json.loads(json.dumps(step.body).replace("toolu_", "toolu_first")), dict(step.headers)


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


@cache
def second_mistakes():
    """Conversations too. The first mistake is joined to each of their requests."""
    examples = {name: steps_of(rule.example, bad=True) for name, rule in RULES.items() if rule.example}
    return {name: steps for name, steps in examples.items() if len(steps) > 1 or name in names()}


def trips(name, steps, level, first=({}, {})):
    judge, responses, now = Judge(rulebook_for(name, level), issues_answers=True), [], 0
    for step in steps:
        fields, headers = joined(first, (step.body(responses[0]) if callable(step.body) else step.body, step.headers))
        envelope, now = Envelope.of(Sending(fields, headers).all_headers("key"), complete=True), now + step.wait
        responses.append(complete(step.reply or "ok", str(len(responses)), [], ""))
        exchange = judge.transcript.add_request(Interaction(fields, envelope=envelope, time=now))
        judge.answered(exchange, judge.review(exchange) or Answer(responses[-1]))
    judge.finish()
    return any(finding.rule == name for finding in judge.findings)


def hidden_by(first, seconds, level):
    mistake, neighbour = request_of(first, True), request_of(first, False)
    # Another model or version has other rules, and so is no way of hiding one.
    control = neighbour[0] | {"model": mistake[0].get("model")}, mistake[1]
    pairs = ((name, second_mistakes()[name]) for name in seconds if name != first)
    return [
        name for name, steps in pairs if not trips(name, steps, level, mistake) and trips(name, steps, level, control)
    ]


def hidden_pairs(level, one_in):
    seconds = list(second_mistakes())
    hidden = {first: hidden_by(first, seconds[n % one_in :: one_in], level) for n, first in enumerate(names())}
    return {(first, second) for first, seconds in hidden.items() for second in seconds} - CURES


def test_a_sample_of_the_pairs():
    assert len(names()) > 50
    assert hidden_pairs("ignore", one_in=43) == set()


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
    assert trips(first, [Sending(request_body)], "ignore") and trips(second, [Sending(request_body)], "ignore")
