"""Prefill"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import text_of
from ..protocol.exchange import Exchange
from .evidence import ERRORS_PAGE, LOGS
from .examples import assistant, body, formatted_as, pick
from .finding import Level
from .registry import DOCS, Violation, rule
from .request_facts import prefill


@rule(
    "prefill-unsupported",
    Level.REJECTED,
    needs="assistant_last",
    help="end with a user message; for a fixed format, use `output_config.format`",
    evidence="A: a recorded 400",
    link=ERRORS_PAGE,
    example=lambda bad: body("Hi", assistant("{"), model=pick(bad, "claude-sonnet-5", "claude-haiku-4-5")),
)
def prefill_unsupported(exchange: Exchange) -> Iterator[Violation]:
    """The last message is assistant text, on a model from 4.6 on. A paused turn is exempt."""
    if not exchange.params.model.prefill and (turn := prefill(exchange)):
        yield Violation(
            "This model does not support assistant message prefill. The conversation must end with a user message.",
            turn.path,
        )


@rule(
    "prefill-trailing-whitespace",
    Level.REJECTED,
    needs="assistant_last",
    help="strip the end of the prefill",
    evidence=LOGS,
    example=lambda bad: body("Hi", assistant(pick(bad, "It is ", "It is")), model="claude-haiku-4-5"),
)
def prefill_trailing_whitespace(exchange: Exchange) -> Iterator[Violation]:
    """A prefill ends in whitespace."""
    if (turn := prefill(exchange)) and text_of([turn.blocks[-1].data])[-1:].isspace():
        yield Violation("messages: final assistant content cannot end with trailing whitespace", turn.blocks[-1].path)


@rule(
    "prefill-with-output-format",
    Level.REJECTED,
    needs="assistant_last",
    help="end with a user message; the output format already fixes how the answer starts",
    evidence="B: the structured outputs page; wording C",
    link=f"{DOCS}/build-with-claude/structured-outputs#feature-compatibility",
    example=lambda bad: body(
        "Hi", *pick(bad, [assistant("{")], []), model="claude-haiku-4-5", **formatted_as(answer={"type": "string"})
    ),
)
def prefill_with_output_format(exchange: Exchange) -> Iterator[Violation]:
    """The last message is assistant text, and the request has an output format. A paused turn is exempt."""
    if exchange.params.output_format and (turn := prefill(exchange)):
        yield Violation(
            "Your API request included an `assistant` message in the final position, which would pre-fill the "
            "`assistant` response. When using output format, pre-filling the `assistant` response is not supported.",
            turn.path,
        )
