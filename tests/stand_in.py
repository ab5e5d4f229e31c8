"""A second loopback server that stands in for the real hosts, and counts what reaches it."""

import os
from contextlib import contextmanager

from upstreams import as_json, message, upstream

from replay.transport.server import live_origins


def _answer(request):
    is_for_claude = "/messages" in request.target or "anthropic" in request.target
    return as_json(message("escaped") if is_for_claude else {"from": "elsewhere"})


@contextmanager
def real_host(monkeypatch, home):
    """It is also the proxy for HTTPS and each cloud's metadata server, so that no mistake reaches another machine."""
    with upstream(_answer) as server:
        live_origins.discard(server.url)
        server.host = server.url.removeprefix("http://")
        for name in [name for name in os.environ if name.upper().startswith(("AWS_", "GOOGLE_", "GCE_", "CLOUDSDK_"))]:
            monkeypatch.delenv(name)
        variables = dict.fromkeys(["HTTPS_PROXY", "https_proxy", "AWS_EC2_METADATA_SERVICE_ENDPOINT"], server.url)
        variables |= dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"], server.host)
        variables |= dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1") | {"HOME": str(home), "REAL_HOST": server.url}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        yield server
