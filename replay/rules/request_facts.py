"""What rules of several families need to know of a request, and of any recording of it."""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import SERVER_CALL_TYPES, blocks_of, is_server_result, of_type, type_of
from ..protocol.conversation import Block, MergedMessage
from ..protocol.exchange import Exchange, Recorded
from ..protocol.models import alias_of
from ..protocol.params import Params
from ..protocol.values import Json, as_dict, as_list


def is_bare_cloud_body(exchange: Exchange) -> bool:
    """Whether this is a body alone for Bedrock or Vertex, and so lacks the URL's model and the headers' betas."""
    return exchange.envelope.is_cloud and exchange.envelope.has_key is None


def with_fallbacks(exchange: Exchange) -> Iterator[tuple[str, Params]]:
    """The request, and each of its `fallbacks` with the start of its path.

    An entry's own fields are validated as a request to its model. What it would inherit, the API adapts, except
    with the first beta for fallbacks.
    """
    yield "", exchange.params
    betas = [beta for beta in exchange.envelope.betas or () if beta.startswith("server-side-fallback-")]
    keys = ("thinking", "output_config") if betas == ["server-side-fallback-2026-06-01"] else ()
    inherited = {key: exchange.params.data.get(key) for key in keys}
    for index, entry in enumerate(as_list(exchange.params.data.get("fallbacks"))):
        yield f"fallbacks.{index}.", Params(inherited | entry, exchange.params.models)


def found_tools(block: Json) -> list[str]:
    """The names that the result of a tool search refers to, be the search the API's or the client's."""
    content = block.get("content") if type_of(block).endswith("tool_result") else None
    references = of_type(blocks_of(as_dict(content).get("tool_references", content)), "tool_reference")
    return [name for reference in references if isinstance(name := reference.get("tool_name"), str)]


def lists_every_tool(exchange: Exchange) -> bool:
    """Whether the request shows the name of every tool. Toolsets and MCP servers bring tools that it does not name."""
    has_toolset = any("name" not in tool for _, tool in exchange.tools.definitions)
    return not (exchange.is_partial or exchange.params.data.get("mcp_servers") or has_toolset)


def was_written_by_fallback(exchange: Exchange) -> bool:
    """Whether a model of `fallbacks` gave the response, in place of the one that the request named."""
    attempts = blocks_of(as_dict(exchange.response.get("usage")).get("iterations"))
    return bool(of_type(attempts, "fallback_message") or of_type(exchange.content, "fallback"))


def earlier_in_run(exchange: Exchange) -> Iterator[Exchange]:
    """The exchanges that were answered before this one, in any conversation, with the latest first."""
    while exchange.previous is not None:
        exchange = exchange.previous
        yield exchange


def earlier_in_conversation(exchange: Exchange) -> Iterator[Exchange]:
    """The exchanges whose responses led to this request, with the latest first."""
    while exchange.echoed is not None:
        exchange = exchange.echoed
        yield exchange


def all_blocks(exchange: Exchange, *types: str) -> list[Block]:
    """The blocks of the whole history, or only those of these types."""
    return [block for turn in exchange.conversation.merged for block in turn.blocks if not types or block.type in types]


def calls_with_results(exchange: Exchange) -> Iterator[tuple[Block, Block]]:
    """The pairs of a call and its result, for the fresh results that answer the turn before."""
    for turn in exchange.conversation.fresh_merged:
        yield from turn.answers


def results_that_mix(exchange: Exchange, kind: str) -> Iterator[Block]:
    """The fresh results that hold blocks of this type and of another."""
    for result in exchange.conversation.fresh_results:
        kinds = set(map(type_of, blocks_of(result.data.get("content"))))
        if kind in kinds and len(kinds) > 1:
            yield result


def prefill(exchange: Exchange) -> MergedMessage | None:
    """The last turn, which is the assistant's, if it is text that the model is to go on from."""
    turn = exchange.conversation.recent_merged[-1]
    resumes = exchange.echoed is not None and exchange.echoed.stop_reason in ("pause_turn", "compaction")
    # A token lets a client send back a turn that stopped early, or one that another model refused to finish.
    fields = exchange.params.data
    resumes |= bool(as_dict(fields.get("resumption")).get("token") or fields.get("fallback_credit_token"))
    # Without knowing what was issued, any turn with server blocks may be a paused one.
    may_resume = any(b.type in (*SERVER_CALL_TYPES, "compaction") or is_server_result(b.data) for b in turn.blocks)
    # Asking for a summary of the history is not asking for more of the turn.
    summarises = fields.get("compaction") is not None
    return turn if turn.of_type("text") and not (resumes or may_resume or summarises or turn.calls) else None


def is_shortened_by_api(exchange: Exchange) -> bool:
    """Whether the API may drop old turns or results before it counts what they hold."""
    return bool(exchange.params.context_edits) or "compaction" in exchange.prefix.features


def recorded_for_model(exchange: Exchange | None, model_id: str) -> Recorded | None:
    recorded = exchange.recorded if exchange else None
    return recorded if recorded and alias_of(recorded.model_id) == alias_of(model_id) else None
