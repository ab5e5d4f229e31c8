"""Which requests are for Claude, and where they go while clients are redirected."""

from __future__ import annotations

import re
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit
from weakref import WeakKeyDictionary

from ..fake.core import Fake
from ..fake.routes import find_route
from ..protocol.clouds import API_HOST
from ..protocol.dialects import dialect_of, target_of
from ..protocol.traffic import MESSAGES, parse_body
from .environment import DUMMY_KEY, Variables, child_variables
from .lazy_server import IN_PROCESS_HOST, LazyServer
from .libraries import vcrpy
from .server import live_origins
from .sockets import is_loopback

# On Converse, not even the body tells which model is behind an inference profile.
_CLOUD_PATH = re.compile(
    r"/publishers/anthropic/models/|/model/.*anthropic\..*/(?:invoke|converse|count-tokens)"
    r"|/model/(?:claude-|arn:.*:application-inference-profile/).*/converse"
)
# The SDK's clients for the clouds, whose model may be an id that names no maker.
_SDK_AGENT = re.compile(r"(?:Async)?Anthropic\w*/Python")
# A call that waits for a queue's next item. `SimpleQueue` is written in C, so only its caller's line shows the wait.
_QUEUE_GET = re.compile(r"\.get(?:\(\)|\((?:True|block|timeout)\b|,)")


class Outgoing(NamedTuple):
    """A request that a client is about to send."""

    method: str
    url: str
    # Finds a name in lower case.
    headers: Mapping[str, str]
    # Where the client has it at hand.
    body: object = None

    @property
    def origin(self) -> str:
        return "{}://{}".format(*urlsplit(self.url)[:2])

    @property
    def host(self) -> str | None:
        return urlsplit(self.url).hostname

    @property
    def path(self) -> str:
        return urlsplit(self.url).path

    def is_for_port_in(self, ports: Callable[[], Collection[int]]) -> bool:
        """Whether the request goes to this machine, at one of `ports`, which are looked up only then."""
        url = urlsplit(self.url)
        is_local = url.hostname in ("0.0.0.0", "::") or is_loopback(url.hostname or "")
        return is_local and (url.port or (443 if url.scheme == "https" else 80)) in ports()

    @property
    def content(self) -> bytes:
        body = self.body.encode(errors="replace") if isinstance(self.body, str) else self.body
        return body if isinstance(body, bytes) else b""

    @property
    def is_served(self) -> bool:
        """Whether a fake has a route for the request."""
        return find_route(self.method, self.path).to is not None

    @property
    def is_translated(self) -> bool:
        """Whether the request is in a dialect with a form of its own, as Converse has. Only its body may show that."""
        if (target := target_of(self.path)) is None:
            return False
        # A body may be large, and only that of a token count decides its dialect.
        return dialect_of(target, None if target.endpoint == MESSAGES else parse_body(self.content)).translates

    @property
    def is_for_claude(self) -> bool:
        if "anthropic-version" in self.headers or self.host == API_HOST or _CLOUD_PATH.search(unquote(self.path)):
            return True
        # A Bedrock inference profile hides its model, so only the body tells.
        if "/invoke" in self.path and b'"anthropic_version"' in self.content:
            return True
        return _SDK_AGENT.match(str(self.headers.get("user-agent", ""))) is not None


@dataclass(eq=False)
class Destination:
    """A server that takes the requests for Claude which would otherwise reach a network."""

    server: LazyServer
    # Gives the environment that leads a child process to the server.
    child_variables: Callable[[], Variables] = dict
    # Gives the ports on this machine whose servers may answer in its place.
    open_ports: Callable[[], Collection[int]] = tuple
    # Takes what a fake serves even from a mock or from vcrpy.
    before_mocks: bool = False
    # Says whether that goes for translated requests too.
    takes_translated: Callable[[], bool] = bool
    # Leaves vcrpy to record, with the user's credentials.
    lets_vcrpy_record: bool = False
    # Keeps clients from looking for cloud credentials.
    spares_credentials: bool = False
    # Lets a client that has no key send all the same.
    supplies_key: bool = False
    is_on: bool = True
    ended: threading.Event = field(default_factory=threading.Event)

    def takes(self, request: Outgoing) -> bool:
        if self.server.listens_at(request.origin):
            return True
        names_another_fake = request.host == IN_PROCESS_HOST or request.origin in live_origins
        return not names_another_fake and request.is_for_claude and not request.is_for_port_in(self.open_ports)

    def comes_first(self, request: Outgoing) -> bool:
        """Whether a request that the destination takes is kept from mocks too."""
        if self.server.listens_at(request.origin):
            return True
        # A test may keep its translated traffic on vcrpy, and use the fake for Messages.
        stays = vcrpy.holds(request.method, request.path) and request.is_translated and not self.takes_translated()
        return self.before_mocks and request.is_served and not stays

    def lets_through(self) -> bool:
        """Whether a request that no mock has answered may take its last step, to the network."""
        return self.lets_vcrpy_record and vcrpy.is_recording()


def takes_translated(fake: Fake) -> bool:
    """Whether the fake records translated traffic or plays a recording of it, and so takes it even from vcrpy."""
    return fake.responder.cassette is None or fake.responder.cassette.has_translated_turns


def to_fake(server: LazyServer, fake: Fake, *, before_mocks: bool) -> Destination:
    """The destination for a test's fake. One that records needs the client's real credentials, and no other does."""
    return Destination(
        server,
        lambda: child_variables(server.url, fake),
        before_mocks=before_mocks,
        takes_translated=partial(takes_translated, fake),
        spares_credentials=not fake.forwards,
        supplies_key=not fake.forwards,
    )


class AfterTheTest(Destination):
    """Takes what an ended test left at work, and what a client sends with a test's dummy key, even in a live test."""

    def takes(self, request: Outgoing) -> bool:
        keys = (str(request.headers.get(name)) for name in ("x-api-key", "authorization"))
        has_dummy_key = request.host == API_HOST and any(DUMMY_KEY in key for key in keys)
        return (_is_left_over() or (has_dummy_key and not vcrpy.has_open_cassette())) and super().takes(request)


# The innermost is the last, and `AfterTheTest` the first.
destinations: list[Destination] = []
# The end of the destination that a thread works for. A thread that is not here serves whichever test is running.
_ends: WeakKeyDictionary[threading.Thread, threading.Event] = WeakKeyDictionary()


def _waits_on_a_queue(thread: threading.Thread) -> bool:
    frame = sys._current_frames().get(thread.ident or 0)
    return frame is not None and any(_QUEUE_GET.search(each.line or "") for each in traceback.extract_stack(frame))


@contextmanager
def redirected(destination: Destination) -> Iterator[None]:
    """Make `destination` the innermost. Only clients whose libraries are patched follow it."""
    older_threads = set(threading.enumerate())
    # A worker that is between jobs serves a later fake, but never a test whose requests may reach an upstream.
    for thread in older_threads if destination.supplies_key else ():
        if thread in _ends and _ends[thread].is_set() and _waits_on_a_queue(thread):
            _ends[thread] = destination.ended
    destinations.append(destination)
    try:
        yield
    finally:
        # Python waits for a thread that is no daemon, so that one is taken to be doing this test's work.
        for thread in set(threading.enumerate()) - older_threads:
            if not thread.daemon:
                _ends.setdefault(thread, destination.ended)
        destination.ended.set()
        if destination in destinations:
            destinations.remove(destination)


def _is_left_over() -> bool:
    end = _ends.get(threading.current_thread())
    return end is not None and end.is_set()


def _run_job(end: threading.Event, job: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    _ends[threading.current_thread()] = end
    return job(*arguments, **options)


def for_this_test(job: Callable[..., Any]) -> Callable[..., Any]:
    """A job for a thread pool, which belongs to the test that submits it, whenever and wherever it runs."""
    if (destination := innermost()) is None:
        return job
    return partial(_run_job, _ends[threading.current_thread()] if _is_left_over() else destination.ended, job)


def innermost() -> Destination | None:
    candidates = destinations[:1] if _is_left_over() else reversed(destinations)
    return next((destination for destination in candidates if destination.is_on), None)


def destination_of(request: Outgoing) -> Destination | None:
    destination = innermost()
    return destination if destination is not None and destination.takes(request) else None


def spares_credentials(request: Outgoing | None = None) -> bool:
    destination = innermost() if request is None else destination_of(request)
    if destination is None or not destination.spares_credentials:
        return False
    return not (destination.lets_vcrpy_record and vcrpy.has_open_cassette())
