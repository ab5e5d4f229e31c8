"""The guard, which refuses the requests for Claude that nothing answers; `offline` and `messages_live` steer it.

This module loads in every pytest run, so it imports the rest only once a guard starts.
"""

from __future__ import annotations

import traceback
from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import TYPE_CHECKING

import pytest

from ..errors import ReplayError
from .failing import as_usage_error, fail_session, failing_for, worded
from .keys import LIVE_MARKER, MARKER, SDK_HAS_NO_KEY, uses_a_fake

if TYPE_CHECKING:
    from ..protocol.http import HttpReply, HttpRequest
    from ..rules.registry import Violation

_OWN_FAKE = "use the `client` of `with messages_replay.MessagesAPI(...)`"
# Why a request was refused, and the help where the rule's own would not work.
_AT_IMPORT = (
    "it was sent while a module was imported, which `offline = true` guards",
    f"send it from a test, or {_OWN_FAKE}; to let imports reach the API, leave `offline` unset",
)
_OUTSIDE_THE_FAKE = (
    "a fixture with a wider scope than a function's is set up and torn down outside the test's fake",
    f"make it function-scoped, or {_OWN_FAKE}",
)
_OUTSIDE_ANY_TEST = (
    "it was sent while no test was running",
    "wait for the thread, timer or process in the test that starts it; `offline = false` turns this guard off",
)
_OFFLINE = ("`offline` is set, and no fake, mock or recorder took the request", None)
_BY_DEFAULT = ("this run has tests that use the fake, so its other tests are guarded unless `offline = false`", None)
_NO_FAKE = f"messages-replay: this test has no fake; with `messages_api` or the marker `{MARKER}` it needs no key"

_GUARD: pytest.StashKey[Guard] = pytest.StashKey()
# The guard of the run that has ended. It stays until the process exits, or starts another run.
_lingering = ExitStack()


def _misspelt_markers(items: Iterable[pytest.Item]) -> list[str]:
    """The markers that were probably meant to give a test a cassette."""
    if not (names := {mark.name for item in items for mark in item.iter_markers() if "mes" in mark.name} - {MARKER}):
        return []
    from difflib import get_close_matches

    return get_close_matches(MARKER, names, cutoff=0.87)


class Guard:
    def __init__(self, config: pytest.Config, offline: bool | None) -> None:
        from ..transport.destination import Destination, redirected
        from ..transport.lazy_server import LazyServer
        from ..transport.redirect import libraries_patched

        self._config, self._offline = config, offline
        self._escapes: list[Violation] = []
        self._item: pytest.Item | None = None
        self._stack = ExitStack()
        config.add_cleanup(self._end)
        self._stack.enter_context(libraries_patched())
        self._server = self._stack.enter_context(closing(LazyServer(self._refuse)))
        # No child is guarded before the first test: it may be an xdist worker, whose live tests must reach the API.
        self._destination = Destination(self._server, lets_vcrpy_record=True)
        self._stack.enter_context(redirected(self._destination))
        self._watch(None)
        self._reason: tuple[str, str | None] = _AT_IMPORT if offline else _OUTSIDE_ANY_TEST

    def _watch(self, item: pytest.Item | None) -> None:
        """Set the guard for one test, or for the time outside tests."""
        from ..transport.sockets import own_ports

        has_fake = item is not None and uses_a_fake(item)
        is_live = item is not None and item.get_closest_marker(LIVE_MARKER) is not None
        self._item = item
        self._destination.is_on = (has_fake or self._offline is not False) and not is_live
        # A plain test has not asked for any of this, so it keeps its own servers and its way to credentials.
        self._destination.spares_credentials = is_strict = has_fake or bool(self._offline)
        self._destination.open_ports = tuple if is_strict else own_ports
        in_test = _OUTSIDE_THE_FAKE if has_fake else _OFFLINE if self._offline else _BY_DEFAULT
        self._reason = _OUTSIDE_ANY_TEST if item is None else in_test

    def _refuse(self, request: HttpRequest) -> HttpReply:
        from ..control.fakes import without_a_fake
        from ..rules.registry import Violation
        from ..rules.replaying import request_escaped

        # A query may hold a key.
        place = f"{request.headers.get('host', '')}{request.target.partition('?')[0]}"[:200]
        message, (why, help) = f"`{request.method} {place}` would have reached the real API", self._reason
        for name in _misspelt_markers([self._item] if self._item else []):
            help = f"the test is marked `{name}`; did you mean `{MARKER}`?"
        self._escapes.append(Violation(message, notes=[why], help=help))
        return without_a_fake(request, f"{request_escaped.name}: {message}; {why}")

    def take_failure(self) -> str | None:
        """The findings for the requests that were refused since the last call, whatever their clients caught."""
        escapes, self._escapes = self._escapes, []
        if not escapes:
            return None
        from ..report.text import describe_all
        from ..rules.judge import Judge
        from ..rules.replaying import request_escaped
        from ..rules.rulebook import Rulebook
        from .options import settings_of_run

        try:
            judge = Judge(Rulebook(settings_of_run(self._config)))
        except ReplayError as error:
            return worded(error)
        for violation in escapes:
            judge.report(request_escaped, violation)
        return describe_all(judge.failures)

    @contextmanager
    def around(self, item: pytest.Item) -> Iterator[None]:
        """Guard one phase of a test: its setup, its call or its teardown."""
        __tracebackhide__ = True
        from ..transport.environment import url_variables

        self._destination.child_variables = lambda: url_variables(self._server.url)
        self._watch(item)
        try:
            with failing_for(self.take_failure):
                yield
        except TypeError as error:
            # With no key, as in CI, the SDK gives up before there is a request to refuse.
            if SDK_HAS_NO_KEY in str(error) and self._destination.is_on and not uses_a_fake(item):
                vars(error).setdefault("__notes__", []).append(_NO_FAKE)
            raise
        finally:
            self._watch(None)

    def _end(self) -> None:
        """Stay on for the threads, timers and `atexit` hooks that outlive the run, unless it is nested in another."""
        if any(frame.f_code.co_name == "pytest_runtestloop" for frame, _ in traceback.walk_stack(None)):
            self._stack.close()
            return
        from ..transport.destination import destinations

        # Python starts no thread while it shuts down, so from now on a client on a socket finds the port closed.
        for destination in destinations:
            destination.server.close_for_good()
        _lingering.enter_context(self._stack)


def _offline(config: pytest.Config) -> bool | None:
    """The setting `offline`. Reading the settings would slow every start, so the word is looked for first."""
    if getattr(config.known_args_namespace, "messages_offline", False):
        return True
    for folder in (config.rootpath, *config.rootpath.parents):
        with suppress(OSError):
            text = (folder / "pyproject.toml").read_bytes()
            if b"offline" not in text or b"messages" not in text:
                break
            from ..settings import find_settings

            with as_usage_error():
                return find_settings(config.rootpath).offline
    return None


def start_guard(config: pytest.Config) -> None:
    """Patch the clients' libraries and guard the rest of the run, unless that is done already."""
    if _GUARD not in config.stash:
        with as_usage_error():
            config.stash[_GUARD] = Guard(config, _offline(config))


def _take_failure(config: pytest.Config) -> str | None:
    return config.stash[_GUARD].take_failure() if _GUARD in config.stash else None


def pytest_addoption(parser: pytest.Parser) -> None:
    # This is the first hook of a run.
    _lingering.close()
    parser.getgroup("messages-replay").addoption(
        "--messages-offline",
        action="store_true",
        help="guard imports too, and a run in which no test uses the fake",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Importing a conftest or a test module can send a request too."""
    if _offline(early_config):
        start_guard(early_config)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{LIVE_MARKER}: this test may reach the real API")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if failure := _take_failure(collector.config):
        report.outcome, report.longrepr = "failed", failure
    return report


def pytest_collection_finish(session: pytest.Session) -> None:
    """Each xdist worker collects every test, so all of them are guarded, whichever runs the one with a fake."""
    items = session.items
    has_server = any("messages_server" in getattr(item, "fixturenames", ()) for item in items)
    if has_server or any(map(uses_a_fake, items)) or _misspelt_markers(items):
        start_guard(session.config)


@pytest.hookimpl(trylast=True)
def pytest_sessionfinish(session: pytest.Session) -> None:
    """An interrupted run tears its fixtures down only now, outside any test."""
    if failure := _take_failure(session.config):
        session.config.get_terminal_writer().line(f"\n{failure}")
        fail_session(session, str(failure))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> Generator[None, None, None]:
    __tracebackhide__ = True
    if _GUARD not in item.config.stash:
        return (yield)
    with item.config.stash[_GUARD].around(item):
        return (yield)


pytest_runtest_call = pytest_runtest_teardown = pytest_runtest_setup
