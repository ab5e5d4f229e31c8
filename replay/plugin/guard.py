"""Refuses the requests for Claude that nothing else takes. Imported only when a test uses a fake, or for `offline`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

import pytest

from ..errors import ReplayError
from ..fake.codecs import codec_for
from ..fake.responder import own_error
from ..protocol.http import HttpReply, HttpRequest
from ..report.text import describe_all
from ..rules.judge import Judge
from ..rules.registry import Violation
from ..rules.replaying import request_escaped
from ..rules.rulebook import Rulebook
from ..settings import find_settings
from ..transport.destination import Refusing
from ..transport.lazy_server import LazyServer
from ..transport.redirect import libraries_patched, redirected
from ..words import printable
from .keys import GUARD, LIVE_MARKER, uses_a_fake
from .options import settings_of_run

_OUTSIDE_THE_FAKE = (
    "a fixture with a wider scope than a function's is set up and torn down outside the test's fake; "
    "make it function-scoped, or send the request inside `with messages_replay.MessagesAPI(...)`"
)
_OFFLINE = "`offline` is set, and no fake or other recorder took the request"


class Guard:
    def __init__(self, config: pytest.Config, *, is_offline: bool = False) -> None:
        self._config = config
        self._stack = ExitStack()
        config.add_cleanup(self._stack.close)
        self._stack.enter_context(libraries_patched())
        self._refusing = Refusing(self._stack.enter_context(closing(LazyServer(self._refuse))))
        self._stack.enter_context(redirected(self._refusing))
        self._refusing.is_on = self._is_offline = is_offline
        self._escapes: list[Violation] = []
        self._why = _OFFLINE

    def _refuse(self, request: HttpRequest) -> HttpReply:
        # A query may hold a key.
        place = f"{request.headers.get('host', '')}{request.target.partition('?')[0]}"[:200]
        violation = Violation(f"`{request.method} {place}` would have reached the real API", notes=[self._why])
        self._escapes.append(violation)
        return codec_for(request.target)(own_error(f"{request_escaped.name}: {violation.message}; {self._why}"), None)

    def take_failure(self) -> str | None:
        """For the requests that were refused since it was last asked, whatever their clients caught."""
        escapes, self._escapes = self._escapes, []
        if not escapes:
            return None
        try:
            judge = Judge(Rulebook(settings_of_run(self._config)))
        except ReplayError as error:
            return f"messages-replay: {printable(str(error))}"
        for violation in escapes:
            judge.report(request_escaped, violation)
        return describe_all(judge.failures)

    @contextmanager
    def around(self, item: pytest.Item) -> Iterator[None]:
        """For one of setup, call and teardown."""
        __tracebackhide__ = True
        has_fake = uses_a_fake(item)
        self._refusing.is_on = (self._is_offline or has_fake) and not item.get_closest_marker(LIVE_MARKER)
        self._refusing.takes_children = True
        self._why = _OUTSIDE_THE_FAKE if has_fake else _OFFLINE
        try:
            yield
        except (Exception, pytest.fail.Exception, pytest.skip.Exception):
            self._fail_for_escapes()
            raise
        finally:
            self._refusing.is_on, self._why = self._is_offline, _OFFLINE
            self._refusing.takes_children = False
        self._fail_for_escapes()

    def _fail_for_escapes(self) -> None:
        __tracebackhide__ = True
        if failure := self.take_failure():
            raise pytest.fail.Exception(failure, pytrace=False) from None


def guard_of(config: pytest.Config) -> Guard:
    if GUARD not in config.stash:
        config.stash[GUARD] = Guard(config)
    guard: Guard = config.stash[GUARD]
    return guard


def start_if_offline(config: pytest.Config, *, flag: bool) -> None:
    try:
        is_offline = flag or find_settings(config.rootpath).offline
    except ReplayError as error:
        # To go on would leave every test unguarded.
        raise pytest.UsageError(f"messages-replay: {printable(str(error))}") from None
    if is_offline:
        config.stash[GUARD] = Guard(config, is_offline=True)
