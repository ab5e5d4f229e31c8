"""Citations and search results"""

from __future__ import annotations

from collections.abc import Iterator

from ..protocol.blocks import blocks_of, is_server_result, type_of
from ..protocol.exchange import Exchange
from ..protocol.media import Placed, attachments
from ..protocol.values import Json, as_dict, as_list
from .examples import SEARCH, answered, assistant, body, formatted_as, pick, text, tool_result, user
from .finding import Level
from .media import media_rule
from .registry import DOCS, TOOL_PAGES, Violation, rule
from .request_facts import is_shortened_by_api, results_that_mix

_CITATIONS = f"{DOCS}/build-with-claude/citations"
_SEARCH_RESULTS = f"{DOCS}/build-with-claude/search-results"
_CITABLE = ("document", "search_result")


def _of_type(exchange: Exchange, *types: str) -> list[Placed]:
    return [placed for placed in attachments(exchange.prefix) if placed.attachment.type in types]


def _document(*, cited: bool) -> Json:
    source = {"type": "text", "media_type": "text/plain", "data": "High tide is at six."}
    return {"type": "document", "source": source, "citations": {"enabled": cited}}


def _search_result(words: str = "High tide is at six.", *, cited: bool = False) -> Json:
    fields = {"source": "almanac", "title": "Tides", "content": [text(words)], "citations": {"enabled": cited}}
    return {"type": "search_result", **fields}


@media_rule(
    "citations-mixed",
    Level.REJECTED,
    help="give every document the same `citations` setting, and every search result too; leaving it out means off",
    evidence="B: the citations and search results pages; wording C",
    link=f"{_CITATIONS}#how-citations-work",
    example=lambda bad: body(user(_document(cited=True), _document(cited=not bad), "When?")),
)
def citations_mixed(exchange: Exchange) -> Iterator[Violation]:
    """Citations are on for some documents of a request and off for others. The same holds among search results."""
    for kind in _CITABLE:
        found = _of_type(exchange, kind)
        if odd := next(
            (placed for placed in found if placed.attachment.is_cited != found[0].attachment.is_cited), None
        ):
            yield Violation(
                f"messages.{odd.prefix.merged_index}.content: Citations must be either enabled or disabled on all "
                f"`{kind}` blocks. A mixture of enabling and disabling is not supported at this time.",
                odd.path,
                [f"they are {'off' if odd.attachment.is_cited else 'on'} at {found[0].path}"],
                # The earlier block may be among those that the API drops.
                level=Level.ADVICE if "compaction" in exchange.prefix.features else None,
            )


@media_rule(
    "citations-with-output-format",
    Level.REJECTED,
    help="turn citations off, or ask for the citations and for the format in separate requests",
    evidence="B: the citations page; wording C",
    link=f"{_CITATIONS}#feature-compatibility",
    example=lambda bad: body(user(_document(cited=bad), "When?"), **formatted_as(time={"type": "string"})),
)
def citations_with_output_format(exchange: Exchange) -> Iterator[Violation]:
    """A document or a search result has citations on, and the request has an output format."""
    for placed in _of_type(exchange, *_CITABLE) if exchange.params.output_format else ():
        if placed.attachment.is_cited:
            yield Violation(
                "Citations cannot be enabled when output format is set. "
                "Please disable citations on uploaded document blocks.",
                f"{placed.path}.citations",
            )


@media_rule(
    "search-result-uncited",
    Level.REJECTED,
    help='set `"citations": {"enabled": true}` on every search result',
    evidence="B: the search results page; wording unknown",
    link=f"{_SEARCH_RESULTS}#limitations",
    example=lambda bad: body(user(_search_result(cited=not bad), "When?"), tools=[SEARCH]),
)
def search_result_uncited(exchange: Exchange) -> Iterator[Violation]:
    """A `search_result` block has citations off in a request that has the web search tool."""
    for placed in _of_type(exchange, "search_result") if exchange.tools.declares("web_search_") else ():
        if not placed.attachment.is_cited:
            problem = "citations must be enabled on all `search_result` blocks when web search is enabled"
            yield Violation(f"{placed.wire_path}: {problem}", placed.path)


@media_rule(
    "search-result-not-alone",
    Level.REJECTED,
    help="move the other content into one of the search results, or after the `tool_result`",
    evidence="B: the search results page; wording C",
    link=f"{_SEARCH_RESULTS}#mixing-with-other-content-types",
    example=lambda bad: answered(tool_result(content=[_search_result(), *pick(bad, [text("One result.")], [])])),
)
def search_result_not_alone(exchange: Exchange) -> Iterator[Violation]:
    """A tool result has `search_result` blocks beside blocks of another type."""
    for result in results_that_mix(exchange, "search_result"):
        problem = "if any blocks in a tool result are of type `search_result`, all blocks must be of that type"
        yield Violation(f"{result.wire_path}.tool_result: {problem}", f"{result.path}.content")


@media_rule(
    "search-result-empty",
    Level.REJECTED,
    help="leave out passages that have no text; when nothing was found, say so in a plain text block",
    evidence="B: the search results page; wording unknown",
    link=f"{_SEARCH_RESULTS}#required-fields",
    example=lambda bad: body(user(_search_result(pick(bad, "", "At six.")), "When?")),
)
def search_result_empty(exchange: Exchange) -> Iterator[Violation]:
    """A text block inside a `search_result` is empty."""
    for placed in attachments(exchange.prefix, exchange.fresh_start):
        passages = placed.attachment.data.get("content") if placed.attachment.type == "search_result" else None
        for index, passage in enumerate(blocks_of(passages)):
            if passage.get("text") == "":
                message = f"{placed.wire_path}.search_result.content.{index}: text content blocks must be non-empty"
                yield Violation(message, f"{placed.path}.content.{index}")


_WEB_CITATION = {
    "type": "web_search_result_location",
    "url": "https://example.com/",
    "title": "Tides",
    "cited_text": "At six.",
    "encrypted_index": "abc",
}


@rule(
    "citation-source-missing",
    Level.REJECTED,
    needs="cited",
    unless_accepted=True,
    help="send the whole response back; if you drop its search results, drop `citations` from its text too",
    evidence="C: bug reports",
    link=f"{TOOL_PAGES}/web-search-tool#citations",
    example=lambda bad: body("When?", assistant(text("At six.", citations=pick(bad, [_WEB_CITATION], []))), "Thanks"),
)
def citation_source_missing(exchange: Exchange) -> Iterator[Violation]:
    """Text cites a web search, and the history has lost the results of every server tool."""
    if "server_tools" in exchange.prefix.features or exchange.is_partial or is_shortened_by_api(exchange):
        return
    for block in exchange.conversation.fresh_blocks:
        if any(
            type_of(as_dict(citation)) == _WEB_CITATION["type"] for citation in as_list(block.data.get("citations"))
        ):
            source = exchange.issued.source_of(block.prefix, certain=True)
            # A cassette can cite a search that it never made. That is not the client's doing.
            if source is None or "server_tools" in source.prefix.features or any(map(is_server_result, source.content)):
                message = f"{block.wire_path}: Could not find search result for citation index."
                yield Violation(message, f"{block.path}.citations")
