"""The `messages_api` fixture, its marker and its verdict."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from ..api.harness import Harness, harnesses
from .keys import ENVIRONMENT, FAKE, MARKER, has_cassette
from .notes import NoteTaker, from_each_fake, print_section
from .pytest_internals import fixtures_that_outlive, set_up_fixture

if TYPE_CHECKING:
    from ..api import MessagesAPI
    from ..fake.core import Fake

_MOST_ADVICE = 5


class PytestRun(Harness):
    """Gives the run's flags to the fakes that its tests open themselves."""

    def __init__(self, config: pytest.Config) -> None:
        self.config = config

    def take_over(self) -> None:
        """Be the harness of every fake until the run ends."""
        harnesses.append(self)
        self.config.add_cleanup(lambda: harnesses.remove(self))

    def flags(self, file: Path | None) -> Mapping[str, Any]:
        from .options import flags_of_run

        # Drift that is accepted goes unreported, so only a harness that will write it may pass that flag on.
        return flags_of_run(self.config) | {"accept": None}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("messages-replay")
    group.addoption("--messages-ignore", action="append", default=[], metavar="RULE", help="turn a rule off")
    group.addoption(
        "--messages-level", action="append", default=[], metavar="RULE=LEVEL", help="give a rule another level"
    )
    group.addoption(
        "--messages-rules", action="append", default=[], metavar="MODULE", help="add the rules of a module of yours"
    )
    group.addoption(
        "--messages-match",
        choices=("loose", "structure", "exact"),
        help="which differences from the recorded request fail a test (default: structure)",
    )
    group.addoption(
        "--messages-run-code", action="store_true", default=None, help="run the cassettes' scripts in the sandbox"
    )
    parser.addini(
        "messages_early_key",
        "set a dummy ANTHROPIC_API_KEY before conftest.py loads, for code that needs one at import time",
        type="bool",
        default=False,
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    if early_config.getini("messages_early_key"):
        from ..transport.environment import DUMMY_KEY

        os.environ.setdefault("ANTHROPIC_API_KEY", DUMMY_KEY)


# First, since a run that accepts puts a harness of its own over this one.
@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    PytestRun(config).take_over()
    config.pluginmanager.register(NoteTaker(config))
    config.addinivalue_line(
        "markers",
        f"{MARKER}(name=None, *, match, ignore, levels, expect, ignore_drift, max_requests, simulate_usage, run_code, "
        "rules, models, freeze): replay a cassette; with no name, the one named after the test",
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    """The fake starts before the test's other fixtures, so that none of them reaches the real API.

    Fixtures that outlive the test still come first, and must not keep its URL or its frozen time.
    """
    names = getattr(item, "fixturenames", None)
    # The marker is enough: a test whose application builds its own client has no use for the argument.
    if names is not None and ("messages_api" in names or has_cassette(item)):
        outlives = fixtures_that_outlive(item)
        # A new list, since the cases of a parametrized test share theirs.
        vars(item)["fixturenames"] = sorted(
            dict.fromkeys([*names, "messages_api"]), key=lambda name: (name not in outlives, name != "messages_api")
        )
    yield


@pytest.fixture
def messages_api(request: pytest.FixtureRequest) -> Iterator[MessagesAPI]:
    """A fake Messages API for this test. Every client is pointed at it, and a broken rule fails the test."""
    from .activation import activated, fake_for

    with activated(request.node, fake_for(request)) as api:
        yield api


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """The verdict belongs to the call, so that a finding is one failure and not an error at teardown."""
    __tracebackhide__ = True
    if FAKE not in item.stash and hasattr(item, "fixturenames") and has_cassette(item):
        # One of the test's fixtures added the marker.
        set_up_fixture(item, "messages_api")
    try:
        with _pointed_at_the_fake(item):
            yield
    except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
        _conclude(item, error)
        raise
    _conclude(item, None)


def _pointed_at_the_fake(item: pytest.Item) -> AbstractContextManager[None]:
    """Set the fake's variables again for the test's body, since another fixture may have cleared them."""
    if ENVIRONMENT not in item.stash:
        return nullcontext()
    from ..transport.environment import patched_environment

    return patched_environment(item.stash[ENVIRONMENT])


def _conclude(item: pytest.Item, error: BaseException | None) -> None:
    __tracebackhide__ = True
    if FAKE in item.stash:
        from .activation import conclude

        conclude(item, item.stash[FAKE], error)


@from_each_fake
def _advice(item: pytest.Item, report: pytest.TestReport, fake: Fake) -> dict[str, str] | None:
    """The first piece of advice on each topic. Advice would only bury a failure."""
    if not report.passed:
        return None
    from ..report.text import describe

    advice: dict[str, str] = {}
    for finding in fake.judge.findings:
        # Each retired or unknown model is news of its own, and drift has its own section.
        topic = f"{finding.rule}: {finding.message}" if finding.rule == "model-unknown" else finding.rule
        if not finding.failing and finding.rule != "request-drift" and topic not in advice:
            advice[topic] = describe(finding)
    return advice


def _advice_lines(config: pytest.Config) -> Iterator[str]:
    tests: dict[str, list[tuple[str, str]]] = {}
    for test, advice in _advice.by_test(config).items():
        for topic, text in advice.items():
            tests.setdefault(topic, []).append((test, text))
    for topic, places in list(tests.items())[:_MOST_ADVICE]:
        (test, text), others, rule = min(places), len(places) - 1, topic.partition(":")[0]
        yield f"{text}\n  in: {test}" + (f", and {others} more with {rule}" if others else "")
    if rest := dict.fromkeys(topic.partition(":")[0] for topic in list(tests)[_MOST_ADVICE:]):
        yield f"and {', '.join(rest)}"


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    print_section(terminalreporter, "messages-replay advice", _advice_lines(config))
