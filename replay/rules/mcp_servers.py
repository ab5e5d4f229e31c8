"""MCP servers"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from ..errors import did_you_mean
from ..protocol.blocks import type_of
from ..protocol.exchange import Exchange
from ..protocol.values import Json, as_list, as_text
from .examples import body, pick, sent
from .finding import Level
from .registry import DOCS, Phase, Violation, rule
from .request_facts import tools_defined_in_messages, tools_of_type

_MCP_WITHOUT_TOOLSETS = "mcp-client-2025-04-04"


def _with_mcp(*toolsets: str, url: str = "https://mcp.deepwiki.com/mcp") -> Json:
    servers = [{"type": "url", "name": "wiki", "url": url}]
    return body(mcp_servers=servers, tools=[{"type": "mcp_toolset", "mcp_server_name": name} for name in toolsets])


@rule(
    "mcp-server-invalid",
    Level.REJECTED,
    Phase.PARAMS,
    help="give each server a name of its own and a public `https://` URL",
    evidence="B: the page on the MCP connector; wording unknown",
    link=f"{DOCS}/agents-and-tools/mcp-connector",
    example=lambda bad: sent(
        _with_mcp("wiki", **pick(bad, {"url": "http://mcp.example.com"}, {})), "mcp-client-2025-11-20"
    ),
)
def mcp_server_invalid(exchange: Exchange) -> Iterator[Violation]:
    """Two MCP servers share a name, or a server's URL does not start with `https://`."""
    names: set[str] = set()
    for index, server in enumerate(as_list(exchange.params.data.get("mcp_servers"))):
        name, path = as_text(server.get("name")), f"mcp_servers.{index}"
        if type_of(server) == "url" and not server["url"].lower().startswith("https://"):
            yield Violation(f"{path}.url: must start with https://", f"{path}.url")
        if name in names:
            yield Violation(f"{path}.name: MCP server names must be unique, and '{name}' is repeated", f"{path}.name")
        names.add(name)


@rule(
    "mcp-toolset-mismatch",
    Level.REJECTED,
    Phase.PARAMS,
    help="give each entry of `mcp_servers` exactly one `mcp_toolset` in `tools`, with the server's name",
    evidence="B: the page on the MCP connector; wording unknown",
    link=f"{DOCS}/agents-and-tools/mcp-connector",
    example=lambda bad: sent(_with_mcp(pick(bad, "wikki", "wiki")), "mcp-client-2025-11-20"),
)
def mcp_toolset_mismatch(exchange: Exchange) -> Iterator[Violation]:
    """An `mcp_toolset` names no server, or a server has no toolset or several. The beta `mcp-client-2025-04-04`
    has no toolsets, so a request with none is refused only if its headers show a later beta.
    """
    params, betas = exchange.params, exchange.envelope.betas or ()
    servers = [as_text(server.get("name")) for server in as_list(params.data.get("mcp_servers"))]
    used: Counter[str] = Counter()
    for index, toolset in tools_of_type(params, "mcp_toolset"):
        name, path = as_text(toolset.get("mcp_server_name")), f"tools.{index}.mcp_server_name"
        used[name] += 1
        if name not in servers:
            notes = [f"no server has that name{did_you_mean(name, servers)}"]
            yield Violation(f"{path}: MCP server '{name}' is not defined in `mcp_servers`", path, notes)
        elif used[name] > 1:
            yield Violation(f"{path}: MCP server '{name}' is referenced by more than one `mcp_toolset`", path)
    needs_toolsets = _MCP_WITHOUT_TOOLSETS not in betas and (used or any(b.startswith("mcp-client-") for b in betas))
    if servers and needs_toolsets and not exchange.is_partial:
        used.update(as_text(defined.get("mcp_server_name")) for defined in tools_defined_in_messages(exchange))
        for index, name in enumerate(servers):
            if not used[name]:
                problem = f"MCP server '{name}' is defined but not referenced by any `mcp_toolset` in `tools`"
                yield Violation(f"mcp_servers.{index}: {problem}", f"mcp_servers.{index}")
