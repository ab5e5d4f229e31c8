"""Who may use the control routes, and which files they may name."""

from __future__ import annotations

import hmac
import os
import re
from ipaddress import ip_address
from pathlib import Path

from ..cassette.bundled import bundled_cassettes
from ..errors import ReplayError, did_you_mean
from ..protocol.http import HttpRequest


class Refusal(ReplayError):
    """A control request that fails with another status than 400."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers or {}


def is_loopback(host: str) -> bool:
    """No name is looked up: whoever owns a name decides where it leads."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def require_access(request: HttpRequest, token: str | None) -> None:
    if "origin" in request.headers:
        raise Refusal(403, "the control routes answer no web page; call them from the test's own process")
    if token is not None:
        scheme, _, sent = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(sent.strip().encode(), token.encode()):
            message = "send the server's `--token` as `Authorization: Bearer TOKEN`"
            raise Refusal(401, message, {"www-authenticate": "Bearer"})
    # A page whose own name has been pointed at this machine sends a GET with no `Origin`.
    elif not is_loopback(re.sub(r":\d*$", "", request.headers.get("host", "")).strip("[]")):
        raise Refusal(403, "without `--token`, the control routes answer only at `localhost` or a loopback address")


def cassette_file(name: str, folder: Path, cassette_dir: str) -> Path:
    """A file in the folder comes before a bundled cassette. Nothing shows whether a file outside it exists."""

    def inside(path: Path) -> Path | None:
        real = Path(os.path.realpath(path))
        return real if real.is_relative_to(folder) else None

    if "\0" in name or not inside(folder / name):
        raise Refusal(403, f"`{name}` is outside the folder that is served, which is the server's working directory")
    places = (folder, folder / cassette_dir)
    for file in filter(None, (inside(place / f"{name}{suffix}") for place in places for suffix in ("", ".yaml"))):
        if os.path.isfile(file):  # noqa: PTH113 - `Path.is_file` raises for a name that is too long
            return file
    bundled = bundled_cassettes()
    if name in bundled:
        return bundled[name]
    own = [file.stem for file in places[1].glob("*.yaml")] if inside(places[1]) else []
    hint = did_you_mean(name[:200], [*own, *bundled], 0.75)
    raise Refusal(404, f"there is no cassette `{name}` in the folder that is served, or in its `{cassette_dir}`{hint}")
