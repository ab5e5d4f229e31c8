"""The `messages_drill` fixture."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .drill_fixture import MessagesDrill

# Spelt out, since importing the scenarios would slow the start of every pytest run.
SCENARIO_NAMES = (
    "one-call",
    "parallel-calls",
    "several-rounds",
    "thinking",
    "thinking-every-round",
    "thinking-answer",
    "empty-answer",
    "unknown-tool",
    "pause",
    "pause-twice",
    "pause-after-result",
    "mixed-turn",
    "programmatic",
    "truncated-call",
    "refusal",
    "overloaded",
    "retry-after",
    "cut-stream",
    "stream-error",
    "split-stream",
)
_DRILL: pytest.StashKey[MessagesDrill] = pytest.StashKey()


@pytest.fixture(params=SCENARIO_NAMES)
def messages_drill(request: pytest.FixtureRequest) -> Iterator[MessagesDrill]:
    """Runs the test once for each drill scenario: `with messages_drill("tool", ...) as api:` around the loop."""
    from .drill_fixture import drilled

    with drilled(request) as drill:
        request.node.stash[_DRILL] = drill
        yield drill
        del request.node.stash[_DRILL]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    from .keys import FAKE

    fake = item.stash.get(FAKE, None)
    if fake and fake.responder.cassette and fake.responder.cassette.drill:
        from .drill_fixture import judging_the_output

        with judging_the_output(item, fake):
            yield
    else:
        yield
    if _DRILL in item.stash:
        item.stash[_DRILL]._require_used()
