"""Sends the rules' examples to a live API, and compares its answers with the rulebook's."""

from __future__ import annotations

import re
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

import httpx2

from ..cost.prices import Prices, usd
from ..errors import ReplayError
from ..protocol.answers import read_answer
from ..protocol.dialects import target_of
from ..protocol.http import HttpRequest
from ..protocol.params import Params
from ..protocol.tools import Tools, is_custom
from ..protocol.traffic import MESSAGES, Answer, Envelope, Interaction, parse_body
from ..protocol.values import Json, as_count, as_dict, as_text
from ..responders.upstream_client import Upstream
from ..rules.examples import Sending, steps_of
from ..rules.judge import Judge
from ..rules.registry import Rule
from ..rules.rulebook import Rulebook
from ..settings import Settings

_LARGE_BYTES = 200_000
# Beside its own bytes, a request is allowed this much for the API's prompts and for images, and this much again
# for each built-in tool, with its definition and one result.
_SPARE_TOKENS, _TOKENS_PER_BUILT_IN_TOOL = 5_000, 30_000
# For a model with no known price: more than any has cost.
_HIGHEST_PRICE = {"input": 30.0, "output": 150.0}
_ATTEMPTS, _LONGEST_WAIT_SECONDS = 3, 60
# What differs from one answer to the next: counts of tokens, and ids.
_VARYING = re.compile(r"\b(?:msg|container)_\w+|\d{4,}")


class Trial(NamedTuple):
    """A rule's example, or its neighbour."""

    rule: Rule
    bad: bool
    steps: list[Sending]


class Plan(NamedTuple):
    trials: list[Trial]
    # The reason, by the name of the rule.
    skipped: dict[str, str]
    most_usd: float

    @property
    def requests(self) -> int:
        return sum(len(trial.steps) for trial in self.trials)


class Comparison(NamedTuple):
    """Our answer and the API's to the last request of a trial, or to the first on which the two differ."""

    trial: Trial
    step: Sending
    payload: bytes
    # Our refusal, if we refuse.
    ours: Answer | None
    theirs: Answer

    @property
    def our_status(self) -> int:
        return self.ours.status if self.ours else 200

    @property
    def difference(self) -> str | None:
        """`status`, `words`, or `unanswered` when the API was too busy to say."""
        if _is_busy(self.theirs.status):
            return "unanswered"
        if self.theirs.status != self.our_status:
            return "status"
        # The API often goes on where the rulebook's wording ends.
        agrees = _VARYING.sub("N", error_words(self.ours)) in _VARYING.sub("N", error_words(self.theirs))
        return None if agrees else "words"


def error_words(answer: Answer | None) -> str:
    return answer.error_message if answer else ""


def _is_busy(status: int) -> bool:
    return status == 429 or status >= 500


def _price(usage: Json, model_id: str, prices: Prices) -> float:
    known = usd(usage, model_id, prices)
    return known if known is not None else usd(usage, "unknown", {"unknown": _HIGHEST_PRICE}) or 0.0


def _most_usd(steps: list[Sending], prices: Prices) -> float:
    """The cost if every request were accepted, had a token for each byte, and wrote all of its `max_tokens`."""
    total, history = 0.0, 0
    for step in steps:
        payload = step.payload({"id": "", "content": []})
        params = Params(_fields(payload))
        built_in = sum(not is_custom(tool) for tool in params.tools)
        written = max(0, as_count(params.data.get("max_tokens")))
        history += len(payload)
        usage = {
            "input_tokens": history + _SPARE_TOKENS + built_in * _TOKENS_PER_BUILT_IN_TOOL,
            "output_tokens": written,
            "speed": params.data.get("speed"),
            "server_tool_use": {"web_search_requests": int(Tools(params.tools).declares("web_search_"))},
        }
        total += _price(usage, params.model_id, prices)
        history += written
    return total


def _fields(payload: bytes) -> Json:
    """What the price depends on. An example's other fields may be beyond reading."""
    body = as_dict(parse_body(payload))
    return {key: body.get(key) for key in ("model", "max_tokens", "tools", "speed")}


def _why_skipped(steps: list[Sending], *, is_named: bool) -> str | None:
    if any(step.reply is not None for step in steps):
        return "it depends on what the model replies"
    if any(step.wait for step in steps):
        return "it depends on time passing"
    if not is_named and any(not callable(step.body) and len(step.payload({})) > _LARGE_BYTES for step in steps):
        return "it is large, and is sent only when named"
    return None


def plan_for(rules: Iterable[Rule], prices: Prices, *, are_named: bool) -> Plan:
    trials: list[Trial] = []
    skipped = {}
    for rule in rules:
        pair = [Trial(rule, bad, steps_of(rule.example, bad=bad)) for bad in (True, False)] if rule.example else []
        steps = [step for trial in pair for step in trial.steps]
        if reason := _why_skipped(steps, is_named=are_named) if pair else "it has no example":
            skipped[rule.name] = reason
        else:
            trials += pair
    return Plan(trials, skipped, sum(_most_usd(trial.steps, prices) for trial in trials))


def _send(upstream: Upstream, request: HttpRequest) -> Answer:
    """The API's answer. A busy API bills nothing, so it is asked again after the wait that it names."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            with closing(upstream.send(request)) as response:
                content = response.read()
        except httpx2.HTTPError as error:
            raise ReplayError(f"{upstream.url} did not answer: {error}") from None
        wait = response.headers.get("retry-after", "")
        if not (attempts_left and _is_busy(response.status_code) and wait.isdecimal()):
            break
        time.sleep(min(int(wait), _LONGEST_WAIT_SECONDS))
    answer = read_answer(response.status_code, {}, content) or Answer(None, response.status_code)
    answer.headers = {"request-id": response.headers.get("request-id", "")}
    return answer


def _comparisons_of(trial: Trial, upstream: Upstream, key: str) -> Iterator[Comparison]:
    # The rulebook as it is shipped, whatever the project ignores.
    judge = Judge(Rulebook(Settings()), issues_answers=True)
    first_response: Json = {}
    for step in trial.steps:
        payload, headers = step.payload(first_response), step.all_headers(key)
        target = target_of(step.path)
        assert target is not None
        interaction = Interaction(parse_body(payload), target, Envelope.of(headers, complete=True), time=0.0)
        exchange = judge.transcript.add_request(interaction)
        ours = judge.review(exchange)
        theirs = _send(upstream, HttpRequest("POST", step.path, headers, payload))
        if theirs.status == 401 and trial.rule.status != 401:
            raise ReplayError(f"{upstream.url} refuses the key in ANTHROPIC_API_KEY")
        if theirs.status == 200 and target.endpoint == MESSAGES and not theirs.message:
            raise ReplayError(f"{upstream.url} answered 200 with something other than a message")
        yield Comparison(trial, step, payload, ours, theirs)
        judge.answered(exchange, theirs)
        first_response = first_response or theirs.message


def verify(plan: Plan, upstream: Upstream, key: str, prices: Prices) -> Iterator[Comparison]:
    """One comparison for each trial. Stops if the usage that the API reports passes the plan's cost."""
    spent = 0.0
    for trial in plan.trials:
        for comparison in _comparisons_of(trial, upstream, key):
            message = comparison.theirs.message
            spent += _price(as_dict(message.get("usage")), as_text(message.get("model")), prices)
            if comparison.difference:
                break
        yield comparison
        if spent > plan.most_usd:
            raise ReplayError(f"stopped after ${spent:.2f}, which is more than the ${plan.most_usd:.2f} estimated")
