"""The transcript that Claude Code and the Claude Agent SDK keep of a run.

Its rows form a tree through `parentUuid`. One reply takes several rows, which share a message id, and the request that
it answers is the way from its first row up to a root. A sub-agent and a compaction each start a new root.
"""

from __future__ import annotations

import re
from collections import ChainMap, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ..protocol.blocks import blocks_of, of_type, text_of, type_of
from ..protocol.traffic import Answer, Envelope, Interaction
from ..protocol.values import Json, as_dict, as_list, as_text, without_nulls
from ..secrets.scanner import Steps
from .documents import Document
from .foreign import time_of
from .traces import Trace, failure_of, records_in, reply_of, sendable

_UNKNOWN = ("added_text", "cache_control", "fields")
# The program writes rows of its own in the assistant's name, such as the report of an error.
_NO_MODEL = "<synthetic>"
_AGENT_ID = re.compile(r"[\w-]{1,100}")
_ROW_TYPES = ("user", "assistant", "summary", "queue-operation")
_RUN_KEYS = {"parentUuid", "leafUuid", "sessionId", "session_id"}


@dataclass(eq=False)
class _Row:
    data: Json
    place: Steps
    parent: _Row | None = None
    reply: _Reply | None = None

    @property
    def blocks(self) -> list[Json]:
        return blocks_of(as_dict(self.data.get("message")).get("content"))

    @property
    def agent(self) -> str:
        """What the rows of one sub-agent share. It is empty for the main conversation."""
        name = self.data.get("agentId") or self.data.get("parent_tool_use_id") or self.data.get("isSidechain")
        return str(name or "")

    def ancestors(self) -> Iterator[_Row]:
        row = self.parent
        while row is not None:
            yield row
            row = row.parent


@dataclass(eq=False)
class _Reply:
    # The row after which the request was sent.
    after: _Row | None
    # The request's row of the type `api-request`, which only newer versions write.
    request: Json
    rows: list[_Row] = field(default_factory=list)
    history: list[Json] = field(default_factory=list)
    echo: Json = field(default_factory=dict)

    @property
    def is_summary(self) -> bool:
        return bool(self.rows[0].data.get("isCompactSummary"))

    def answer(self) -> Answer:
        content: list[Json] = []
        known: Json = {}
        for row in self.rows:
            content += [block for block in row.blocks if block not in content]
            # The last row has the final count of tokens.
            known |= {key: value for key, value in as_dict(row.data.get("message")).items() if value is not None}
        first = self.rows[0].data
        if first.get("isApiErrorMessage"):
            return failure_of(text_of(content), first.get("apiErrorStatus"))
        known.pop("content", None)
        return reply_of(content, **({} if self.is_summary else known))


class _Tree:
    def __init__(self) -> None:
        self.replies: dict[object, _Reply] = {}
        self._rows: dict[str, _Row] = {}
        self._results: dict[str, Json] = {}
        self._shapes: dict[str, Json] = {}
        self._requests: dict[str, Json] = {}
        # By agent.
        self._last_requests: dict[str, Json] = defaultdict(dict)
        self._last_rows: dict[str, _Row] = {}

    def add(self, row: _Row) -> None:
        data, uuid = row.data, as_text(row.data.get("uuid"))
        if type_of(data) == "api-request-shape":
            self._shapes[as_text(data.get("shapeHash"))] = as_dict(data.get("shape"))
        elif type_of(data) == "api-request":
            self._requests[as_text(data.get("id"))] = self._last_requests[row.agent] = data
        elif (uuid or "message" in data) and uuid not in self._rows and type_of(data) != "api-request-blob":
            # The messages that the SDK yields name no parent, and simply follow each other.
            has_parent = "parentUuid" in data
            row.parent = self._rows.get(as_text(data["parentUuid"])) if has_parent else self._last_rows.get(row.agent)
            self._rows |= {uuid: row} if uuid else {}
            self._last_rows[row.agent] = row
            self._add_message(row)

    def _add_message(self, row: _Row) -> None:
        data, message = row.data, as_dict(row.data.get("message"))
        for result in of_type(row.blocks, "tool_result"):
            self._results.setdefault(as_text(result.get("tool_use_id")), result)
        if data.get("isCompactSummary"):
            # The request for a summary has no row, but the summary is its reply.
            self.replies[row] = _Reply(self._before_compaction(row), {}, [row])
        elif type_of(data) == "assistant" and (message.get("model") != _NO_MODEL or data.get("isApiErrorMessage")):
            request = self._requests.get(as_text(data.get("requestRef"))) or self._last_requests[row.agent]
            reply = self.replies.setdefault(as_text(message.get("id")) or row, _Reply(row.parent, request))
            reply.rows.append(row)
            row.reply = None if data.get("isApiErrorMessage") else reply

    def _before_compaction(self, row: _Row) -> _Row | None:
        boundary = next((each for each in row.ancestors() if "logicalParentUuid" in each.data), None)
        return boundary and self._rows.get(as_text(boundary.data["logicalParentUuid"]))

    def _history(self, after: _Row | None) -> list[Json]:
        """The messages up to a row. They lack the reminders that the program adds as it sends them."""
        said: list[Json] = []
        while after is not None and after.reply is None:
            said[:0] = after.blocks if type_of(after.data) == "user" else []
            after = after.parent
        before = after.reply if after else None
        # The result of a parallel call hangs from its own call, and so may be on a side branch.
        results = ChainMap({as_text(block.get("tool_use_id")): block for block in said}, self._results)
        calls = [as_text(call.get("id")) for call in of_type(before.echo["content"], "tool_use")] if before else []
        content = [results[call] for call in calls if call in results]
        content += [block for block in said if block.get("tool_use_id") not in calls]
        history = [*before.history, before.echo] if before else []
        return [*history, {"role": "user", "content": content}] if content else history

    def interaction(self, reply: _Reply, model: str | None) -> Interaction:
        """The interaction of a reply, once those of the replies before it have been made."""
        answer, params = reply.answer(), dict(as_dict(reply.request.get("params")))
        reply.history, reply.echo = self._history(reply.after), {"role": "assistant", "content": answer.content}
        shape = self._shapes.get(as_text(reply.request.get("shapeHash")), {})
        betas = tuple(map(str, as_list(params.pop("betas", None)))) or None
        envelope = Envelope(betas=betas, unknown=_UNKNOWN if shape else (*_UNKNOWN, "system", "tools"))
        body = without_nulls(
            {"model": answer.message.get("model", model), **params, **shape, "messages": reply.history}
        )
        first = reply.rows[0]
        answered = time_of(first.data.get("timestamp"))
        sent = time_of(reply.after and reply.after.data.get("timestamp")) or answered
        return Interaction(body, envelope=envelope, time=sent, answer=answer, place=first.place, answered_at=answered)

    def abandoned(self) -> set[_Reply]:
        """The replies of the main conversation that the user took back, by going on from an earlier row."""
        ends = [reply.rows[-1] for reply in self.replies.values() if not reply.rows[0].agent]
        kept: set[_Row] = set()
        roots: set[_Row] = set()
        for end in reversed(ends):
            way = [] if end in kept else [end, *end.ancestors()]
            if way and way[-1] not in roots:
                roots.add(way[-1])
                kept.update(way)
        others = (reply for reply in self.replies.values() if kept.isdisjoint(reply.rows))
        return {reply for reply in others if not reply.rows[0].agent}


def _sub_agent_rows(file: Path, rows: list[_Row]) -> Iterator[_Row]:
    """The rows of the sub-agents that have files of their own. Each gets the place of the row that reports its end."""
    ends = {as_text(as_dict(row.data.get("toolUseResult")).get("agentId")): row.place for row in rows}
    beside = (file.with_name(f"agent-{agent}.jsonl") for agent in ends if _AGENT_ID.fullmatch(agent))
    folder = file.with_name(file.name.partition(".")[0] or file.name) / "subagents"
    for own in [*filter(Path.is_file, beside), *sorted(folder.rglob("agent-*.jsonl"))]:
        agent, document = own.stem.removeprefix("agent-"), Document.open(own)
        for data in sendable(records_in(document.parse()), document):
            yield _Row({"agentId": agent} | data, ends.get(agent, ()))


def read_transcript(data: object, document: Document, *, named: bool) -> Trace | None:
    """The trace in a transcript. Sub-agents' files are read only for a `named` one: a folder's search finds them."""
    records = records_in(data)
    if not any(type_of(each) in _ROW_TYPES and _RUN_KEYS & each.keys() for each in records):
        return None
    rows = [_Row(record, (index,)) for index, record in enumerate(sendable(records, document))]
    tree = _Tree()
    for row in [*rows, *(_sub_agent_rows(document.file, rows) if named else ())]:
        tree.add(row)
    made: dict[_Reply, Interaction] = {}
    # The report of an error names no model.
    model = None
    for reply in tree.replies.values():
        made[reply] = tree.interaction(reply, model)
        model = made[reply].body.get("model")
    is_timed = all(each.time is not None for each in made.values())
    replies = sorted(made, key=lambda reply: made[reply].time or 0.0) if is_timed else list(made)
    abandoned = tree.abandoned()
    found = [made[reply] for reply in replies if not reply.is_summary]
    # Some versions keep the writing of a summary as a sub-agent too, which would play it twice.
    played = (reply for reply in replies if reply not in abandoned and not reply.rows[0].agent.startswith("acompact"))
    return Trace(found, [made[reply] for reply in played])
