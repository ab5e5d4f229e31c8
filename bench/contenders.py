"""Each way to answer the loop: a context that loads its recording and gives a new SDK client.

A contender imports its own library, so that the memory of a process is that contender's alone.
"""

import ssl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import cycle
from json import dumps

import anthropic
import httpx2

DUMMY_KEY = "dummy"

Session = AbstractContextManager[anthropic.Anthropic]

# Building one takes longer than a dozen requests, and no contender speaks TLS.
_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def client_for(url: str, transport: httpx2.BaseTransport | None = None) -> anthropic.Anthropic:
    http = httpx2.Client(transport=transport, verify=_TLS, trust_env=False)
    return anthropic.Anthropic(api_key=DUMMY_KEY, base_url=url, http_client=http, max_retries=0)


def encoded(responses: list[dict]) -> list[bytes]:
    return [dumps(response).encode() for response in responses]


def floor(bodies: list[bytes]) -> anthropic.Anthropic:
    remaining = cycle(bodies)

    def next_response(_: httpx2.Request) -> httpx2.Response:
        return httpx2.Response(200, headers={"content-type": "application/json"}, content=next(remaining))

    return client_for("http://floor.invalid", httpx2.MockTransport(next_response))


@contextmanager
def ours(cassette: str, *, loopback: bool = False) -> Iterator[anthropic.Anthropic]:
    import replay

    # Leaving the block raises on a failing finding: also on drift, and unless the cache model saw reads.
    api = replay.MessagesAPI(cassette, levels={"request-drift": "harmful"}).budget(cache_reads=True)
    with api, client_for(api.url) if loopback else api.client as client:
        yield client


@contextmanager
def vcrpy(cassette: str, url: str, *, body: bool = False, mode: str = "none") -> Iterator[anthropic.Anthropic]:
    import vcr

    recorder = vcr.VCR(record_mode=mode)
    match_on = [*recorder.match_on, "body"] if body else recorder.match_on
    with recorder.use_cassette(cassette, match_on=match_on), client_for(url) as client:
        yield client


@contextmanager
def cassetter(cassette: str, url: str, *, body: bool = False, mode: str = "none") -> Iterator[anthropic.Anthropic]:
    from cassetter import use_cassette

    match_on = ["method", "uri", "json_body"] if body else None
    with use_cassette(cassette, record_mode=mode, match_on=match_on), client_for(url) as client:
        yield client
