"""The clouds that serve Claude, and how a request shows which of them it is for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from enum import Enum
from urllib.parse import unquote

API_HOST = "api.anthropic.com"
API_URL = f"https://{API_HOST}"


class Platform(Enum):
    API = "the Claude API"
    BEDROCK = "Bedrock"
    MANTLE = "Bedrock's Messages endpoint"
    VERTEX = "Vertex"
    FOUNDRY = "Foundry"
    # These two differ from the API only in host and credentials, so a request for them counts as one for the API.
    AWS = "Claude Platform on AWS"
    GOOGLE_CLOUD = "Claude Platform on Google Cloud"


_HOSTS = {
    Platform.API: r"^api\.anthropic\.com$",
    Platform.AWS: r"^aws-external-anthropic\.[\w-]+\.api\.aws$",
    Platform.GOOGLE_CLOUD: r"^claude\.googleapis\.com$",
    Platform.BEDROCK: r"\bbedrock-runtime\b.*\.(?:amazonaws\.com|api\.aws)$",
    Platform.MANTLE: r"^bedrock-mantle\.[\w-]+\.api\.aws$",
    Platform.VERTEX: r"\baiplatform\.(?:\w+\.rep\.)?googleapis\.com$",
    Platform.FOUNDRY: r"\.services\.ai\.azure\.com$",
}
_OWNER_ID = re.compile(
    r'(?<="bucketOwner":")\d{12}|'
    r"(?<=\bprojects/)[^/]{1,100}(?=/locations/)|(?<=project_number:)\d+|(?:(?<=:)|(?<=%3[Aa]))\d{12}(?=:|%3[Aa])"
)
# As long as an AWS account's id, so that an ARN stays one.
_NOBODY = "000000000000"


def path_of(url: str) -> str:
    return unquote(url.partition("?")[0]).rstrip("/")


def is_deployment(model: str, platform: Platform) -> bool:
    """Whether a model's id is one that the customer made, and so says nothing of the model."""
    return platform is Platform.FOUNDRY or (model.startswith("arn:") and "claude" not in model)


def platform_of_headers(headers: Mapping[str, str]) -> Platform:
    """The platform of a request that has the API's path. A client that was given our URL still names itself."""
    client, host = headers.get("user-agent", "").partition("/")[0], headers.get("host", "")
    if client.endswith("AnthropicFoundry") or host.endswith(".services.ai.azure.com"):
        return Platform.FOUNDRY
    if client.endswith("AnthropicBedrockMantle") or host.startswith("bedrock-mantle."):
        return Platform.MANTLE
    return Platform.API


def platform_of_host(host: str) -> Platform | None:
    """The platform at a host. `None` for a gateway, which may stand in front of any."""
    return next((platform for platform, pattern in _HOSTS.items() if re.search(pattern, host)), None)


def ids_in(url: str) -> list[str]:
    """The Google Cloud project or AWS account that a URL or path names."""
    return [found for found in _OWNER_ID.findall(url) if found != _NOBODY]


def without_ids(url: str) -> str:
    """A URL, an ARN or an error's text, made the same for every project and account."""
    return _OWNER_ID.sub(_NOBODY, url)
