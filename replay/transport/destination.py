"""Which requests are for Claude, and where they go while clients are redirected."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from ..fake.core import Fake
from ..fake.routes import find_route
from .environment import DUMMY_KEY, Variables, api_variables, cloud_url_variables, cloud_variables, recorder_variables
from .in_process import IN_PROCESS_HOST
from .lazy_server import LazyServer
from .leftover_threads import is_left_over
from .libraries import vcrpy
from .server import live_origins

API_HOST = "api.anthropic.com"

_CLOUD_PATH = re.compile(r"/publishers/anthropic/models/|/model/.*anthropic\..*/(?:invoke|converse|count-tokens)")
_CONVERSE_INPUT = re.compile(rb'\W*input\W*converse"')
# The SDK's clients for the clouds, whose model may be an id that names no maker.
_SDK_AGENT = re.compile(r"(?:Async)?Anthropic\w*/Python")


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

    @property
    def content(self) -> bytes:
        body = self.body.encode(errors="replace") if isinstance(self.body, str) else self.body
        return body if isinstance(body, bytes) else b""

    @property
    def is_served(self) -> bool:
        """Bedrock counts tokens at one path for Messages and for Converse, which is another API."""
        is_for_converse = self.path.endswith("/count-tokens") and _CONVERSE_INPUT.match(self.content)
        return not is_for_converse and find_route(self.method, self.path).to is not None

    @property
    def is_for_claude(self) -> bool:
        if "anthropic-version" in self.headers or self.host == API_HOST or _CLOUD_PATH.search(unquote(self.path)):
            return True
        # A Bedrock inference profile hides its model, so only the body tells.
        if "/invoke" in self.path and b'"anthropic_version"' in self.content:
            return True
        return _SDK_AGENT.match(str(self.headers.get("user-agent", ""))) is not None


class Destination:
    """Takes the requests for Claude that would reach a network. Mocks and other recorders come first."""

    def __init__(self, server: LazyServer) -> None:
        self.server = server
        self.is_on = True

    def takes(self, request: Outgoing) -> bool:
        """A request that already names a fake goes its way."""
        return request.is_for_claude and request.host != IN_PROCESS_HOST and request.origin not in live_origins

    def comes_first(self, request: Outgoing) -> bool:
        """Whether it takes this request even from a mock."""
        return False

    def lets_through(self) -> bool:
        """Asked at the last step before the network, of a request that it takes and that no mock has answered."""
        return False

    @property
    def spares_credentials(self) -> bool:
        """Whether clients are kept from looking for cloud credentials."""
        return False

    @property
    def supplies_key(self) -> bool:
        """Whether a client that has no key may send all the same."""
        return False

    def child_variables(self) -> Variables:
        """The environment that leads a child process here."""
        return {}


class Refusing(Destination):
    """Refuses what no other recorder takes."""

    # A child that pytest starts between tests may be a worker, whose live tests must reach the API.
    takes_children = False

    def lets_through(self) -> bool:
        return vcrpy.is_recording()

    @property
    def spares_credentials(self) -> bool:
        return not vcrpy.has_open_cassette()

    def child_variables(self) -> Variables:
        if not self.takes_children:
            return {}
        return api_variables(self.server.url, keep_credentials=True) | cloud_url_variables(self.server.url)


class BetweenTests(Destination):
    """Refuses what a test's thread, or a client that got the dummy key in a test, sends once the test has ended."""

    def takes(self, request: Outgoing) -> bool:
        keys = (str(request.headers.get(name)) for name in ("x-api-key", "authorization"))
        has_dummy_key = request.host == API_HOST and any(DUMMY_KEY in key for key in keys)
        return super().takes(request) and (is_left_over() or (has_dummy_key and not vcrpy.has_open_cassette()))


class ToFake(Destination):
    def __init__(self, server: LazyServer, fake: Fake, *, mocks_first: bool = False) -> None:
        super().__init__(server)
        self.fake, self._mocks_first = fake, mocks_first

    def takes(self, request: Outgoing) -> bool:
        return self.server.listens_at(request.origin) or super().takes(request)

    def comes_first(self, request: Outgoing) -> bool:
        return (request.is_served and not self._mocks_first) or self.server.listens_at(request.origin)

    @property
    def spares_credentials(self) -> bool:
        return not self.fake.forwards

    @property
    def supplies_key(self) -> bool:
        return not self.fake.forwards

    def child_variables(self) -> Variables:
        url = self.server.url
        clouds = recorder_variables(url, self.fake.settings.upstream) if self.fake.forwards else cloud_variables(url)
        return api_variables(url, keep_credentials=True) | clouds


# The innermost is the last, and `BetweenTests` the first.
destinations: list[Destination] = []


def innermost() -> Destination | None:
    candidates = destinations[:1] if is_left_over() else reversed(destinations)
    return next((destination for destination in candidates if destination.is_on), None)


def destination_of(request: Outgoing) -> Destination | None:
    destination = innermost()
    return destination if destination is not None and destination.takes(request) else None


def spares_credentials(request: Outgoing | None = None) -> bool:
    destination = innermost() if request is None else destination_of(request)
    return destination is not None and destination.spares_credentials
