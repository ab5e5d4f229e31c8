"""The environment that points a program, in any language, at a run."""

from __future__ import annotations

import atexit
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from uuid import uuid4
from weakref import WeakKeyDictionary

from ..fake.access import TOKEN_PATH
from ..protocol import agent_sdk
from ..protocol.clouds import Platform, platform_of_host

if TYPE_CHECKING:
    from ..fake.core import Fake

DUMMY_KEY = "messages-replay-dummy-key"
DUMMY_PROJECT = "messages-replay-dummy-project"

# LangChain and litellm each prefer a variable of their own.
_URL_VARIABLES = ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE")
_CLOUD_URL_VARIABLES = {
    "ANTHROPIC_AWS_BASE_URL": Platform.AWS,
    "ANTHROPIC_BEDROCK_BASE_URL": Platform.BEDROCK,
    "ANTHROPIC_BEDROCK_MANTLE_BASE_URL": Platform.MANTLE,
    "ANTHROPIC_FOUNDRY_BASE_URL": Platform.FOUNDRY,
    "ANTHROPIC_GOOGLE_CLOUD_BASE_URL": Platform.GOOGLE_CLOUD,
    "ANTHROPIC_VERTEX_BASE_URL": Platform.VERTEX,
    "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": Platform.BEDROCK,
    "AWS_BEDROCK_RUNTIME_ENDPOINT": Platform.BEDROCK,
}
# With these a client ignores its URL, or refuses to start.
_AGAINST_A_URL = {
    "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": Platform.BEDROCK,
    "ANTHROPIC_FOUNDRY_RESOURCE": Platform.FOUNDRY,
}
_KEYS = ("ANTHROPIC_API_KEY", "ANTHROPIC_FOUNDRY_API_KEY")
_OTHER_CREDENTIALS = ("ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_PROFILE", *agent_sdk.LOGIN_VARIABLES)

# `None` removes a variable.
Variables = dict[str, str | None]

_agent_folders: WeakKeyDictionary[Fake, Path] = WeakKeyDictionary()


def _api_variables(url: str, *, keep_credentials: bool) -> Variables:
    variables: Variables = {**dict.fromkeys(_URL_VARIABLES, url), **agent_sdk.ENVIRONMENT}
    if not keep_credentials:
        variables |= dict.fromkeys(_OTHER_CREDENTIALS) | dict.fromkeys(_KEYS, DUMMY_KEY)
    # A proxy on another machine cannot reach this one's loopback.
    exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if exempt != "*":
        variables |= dict.fromkeys(("no_proxy", "NO_PROXY"), f"{exempt},127.0.0.1" if exempt else "127.0.0.1")
    return variables


@cache
def _folder() -> TemporaryDirectory[str]:
    """A folder that is deleted when the process ends."""
    folder = TemporaryDirectory(prefix="messages-replay-")
    atexit.register(folder.cleanup)
    return folder


def _google_credentials(url: str) -> str:
    """A file of credentials for Google's libraries, of the kind that needs no private key and names its own server."""
    file = Path(_folder().name, f"google-{url.rpartition(':')[2]}.json")
    if not file.exists():
        secrets = dict.fromkeys(("refresh_token", "client_id", "client_secret"), DUMMY_KEY)
        file.write_text(
            json.dumps({"type": "external_account_authorized_user", "token_url": url + TOKEN_PATH} | secrets)
        )
    return str(file)


def _agent_variables(fake: Fake, *, for_child: bool) -> Variables:
    """Gives the Claude Agent SDK a new folder in place of the developer's own. It is made when a child may need it."""
    if (folder := _agent_folders.get(fake)) is None:
        folder = _agent_folders.setdefault(fake, Path(_folder().name, f"claude-{uuid4().hex}"))
    if for_child and not (settings := folder / "settings.json").exists():
        folder.mkdir(exist_ok=True)
        home = Path(os.path.expanduser("~"))  # noqa: PTH111 - `Path.home` raises for a user who has none
        settings.write_text(json.dumps(agent_sdk.isolated_settings(home.as_posix())))
    return {agent_sdk.CONFIG_VARIABLE: str(folder)}


def _cloud_url_variables(url: str, only: Platform | None = None) -> Variables:
    variables: Variables = {
        name: f"{url}/v1" if platform is Platform.VERTEX else url
        for name, platform in _CLOUD_URL_VARIABLES.items()
        if only in (None, platform)
    }
    return variables | {name: None for name, platform in _AGAINST_A_URL.items() if only in (None, platform)}


def _cloud_credentials(url: str) -> Variables:
    """Dummy credentials come first in each cloud's search, so that no metadata server or token service is asked."""
    variables: Variables = {
        "AWS_EC2_METADATA_DISABLED": "true",
        "GOOGLE_APPLICATION_CREDENTIALS": _google_credentials(url),
        "GOOGLE_CLOUD_PROJECT": os.environ.get("GOOGLE_CLOUD_PROJECT") or DUMMY_PROJECT,
    }
    # Keys that are there only sign, and the program may need them for other services.
    if not os.environ.get("AWS_ACCESS_KEY_ID"):
        variables |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), DUMMY_KEY)
    return variables


def _cloud_variables(url: str, fake: Fake) -> Variables:
    """The clouds' variables. A recorder takes the cloud that its upstream belongs to, or every cloud for a gateway."""
    if not fake.forwards:
        return _cloud_url_variables(url) | _cloud_credentials(url)
    upstream = fake.settings.upstream
    return _cloud_url_variables(url, platform_of_host(urlsplit(upstream).hostname or "")) if upstream else {}


def program_variables(url: str, fake: Fake) -> Variables:
    """The variables for a command that is run against a fake."""
    return own_variables(url, fake) | child_variables(url, fake)


def own_variables(url: str, fake: Fake) -> Variables:
    """The variables for a test's own process. Those for the clouds would catch its traffic to other services too."""
    return _api_variables(url, keep_credentials=fake.forwards) | _agent_variables(fake, for_child=False)


def child_variables(url: str, fake: Fake) -> Variables:
    """The variables that a test's child needs on top of the test's own, whose keys the test may have changed."""
    clouds = _cloud_variables(url, fake)
    return _api_variables(url, keep_credentials=True) | clouds | _agent_variables(fake, for_child=True)


def url_variables(url: str) -> Variables:
    """The variables that lead every client to `url`, and leave its credentials alone."""
    return _api_variables(url, keep_credentials=True) | _cloud_url_variables(url)


def child_environment(variables: Variables, inherited: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {name: value for name, value in {**inherited, **variables}.items() if value is not None}


def replace_environment(environment: Mapping[str, str]) -> None:
    _apply(dict.fromkeys(os.environ) | dict(environment))


def _apply(variables: Mapping[str, str | None]) -> None:
    for name, value in variables.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


@contextmanager
def patched_environment(variables: Mapping[str, str | None]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    _apply(variables)
    try:
        yield
    finally:
        _apply(before)
