"""Where the secrets are in requests, responses and streams. Scrubbing removes them, and `check` reports them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from ..protocol.secrets import SCRUBBED, Certainty, Secret, is_credential_name, named_secret, secrets_in
from ..protocol.values import as_dict

Steps = tuple[str | int, ...]

# A shorter one would turn up in ordinary text.
_SHORTEST_KNOWN_SECRET = 8
# The protocol's own words, ids and opaque values. Changing one would break replay, and none is a secret.
_PROTOCOL_KEYS = frozenset(
    """
    type role model name id tool_use_id tool_id file_id tool_name server_name mcp_server_name container caller
    allowed_callers cache_control media_type signature encrypted_content encrypted_index encrypted_stdout
    stop_reason usage error_code effort previous_message_id request_id service_tier display status tool_choice
    thread
    """.split()  # noqa: SIM905
)
_SCHEMA_KEYS = frozenset(("input_schema", "schema"))
_SCHEMA_PROSE = frozenset(("description", "title", "default", "examples", "const", "enum"))


class Zone(Enum):
    # Keys mean what the API says they mean.
    PROTOCOL = auto()
    # Keys are the user's: a tool's input, or another service's body.
    DATA = auto()
    SCHEMA = auto()
    # What a schema says in words or by example, where `password` names a parameter.
    SCHEMA_PROSE = auto()


class Hit(NamedTuple):
    """The secrets in `holder[place[-1]]`, or with `in_key`, in that key itself."""

    holder: Any
    place: Steps
    text: str
    secrets: list[Secret]
    in_key: bool = False


def _zone_of(key: str, holder: Any, zone: Zone) -> Zone | None:
    """`None` for what is never touched."""
    if zone is Zone.SCHEMA:
        is_parameter = isinstance(holder[key], dict) and "type" in holder[key]
        return Zone.SCHEMA_PROSE if key in _SCHEMA_PROSE and not is_parameter else zone
    if zone is not Zone.PROTOCOL:
        return zone
    if key in _PROTOCOL_KEYS or (key == "data" and holder.get("type") in ("base64", "redacted_thinking")):
        return None
    return Zone.SCHEMA if key in _SCHEMA_KEYS else Zone.DATA if key in ("input", "input_examples") else zone


def _leaves(value: Any, place: Steps) -> Iterator[tuple[Any, Steps]]:
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        if isinstance(child, dict | list):
            yield from _leaves(child, (*place, key))
        elif isinstance(child, str) and key not in _PROTOCOL_KEYS:
            yield value, (*place, key)


class Scanner:
    """`patterns` are the user's regular expressions; `known` are secrets that were seen elsewhere, as in a header."""

    def __init__(self, patterns: Sequence[str] = (), known: Iterable[str] = ()) -> None:
        literals = sorted({secret for secret in known if len(secret) >= _SHORTEST_KNOWN_SECRET})
        self._patterns = [(f"a match of `scrub` pattern {n}", re.compile(p)) for n, p in enumerate(patterns, 1)]
        self._patterns += [("a credential", re.compile(re.escape(secret))) for secret in literals]
        self._found: dict[str, list[Secret]] = {}
        # Holding on to an object keeps its id from being used again.
        self._visited: dict[tuple[int, Zone, bool], object] = {}

    def secrets_in(self, text: str) -> list[Secret]:
        if text not in self._found:
            found, offset = list(secrets_in(text)), 0
            # A pattern must not match a placeholder, or scrubbing twice would differ from scrubbing once.
            for piece in text.split(SCRUBBED) if self._patterns else ():
                for kind, pattern in self._patterns:
                    spans = (match.span() for match in pattern.finditer(piece) if match[0])
                    found += (Secret(offset + a, offset + b, kind, Certainty.CREDENTIAL) for a, b in spans)
                offset += len(piece) + len(SCRUBBED)
            self._found[text] = found
        return self._found[text]

    def hits(self, value: Any, place: Steps = (), zone: Zone = Zone.PROTOCOL, *, served: bool = False) -> Iterator[Hit]:
        """An object that comes again is not looked at again.

        What is `served` is the model's work, on which the client acts. A name alone is no reason to alter that.
        """
        if not isinstance(value, dict | list) or (id(value), zone, served) in self._visited:
            return
        self._visited[id(value), zone, served] = value
        served = served or (zone is Zone.PROTOCOL and as_dict(value).get("role") == "assistant")
        least = Certainty.PRIVATE if served or zone is Zone.SCHEMA_PROSE else Certainty.NAMED
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            inner = _zone_of(key, value, zone) if isinstance(key, str) else zone
            if zone is Zone.DATA and isinstance(key, str) and (secrets := _at_least(least, self.secrets_in(key))):
                yield Hit(value, (*place, key), key, secrets, in_key=True)
            if inner is None:
                continue
            if not isinstance(child, str):
                yield from self.hits(child, (*place, key), inner, served=served)
            elif inner is not Zone.SCHEMA:
                by_field = () if inner is Zone.SCHEMA_PROSE else _by_field(child, (*place, key))
                floor = Certainty.PRIVATE if inner is Zone.SCHEMA_PROSE else least
                if secrets := _at_least(floor, [*self.secrets_in(child), *by_field]):
                    yield Hit(value, (*place, key), child, secrets)
        if isinstance(value, list) and zone is Zone.PROTOCOL:
            texts = [(b, (*place, n, "text")) for n, b in enumerate(value) if isinstance(as_dict(b).get("text"), str)]
            yield from self._across(texts, least)

    def hits_across_events(self, events: list[Any], place: Steps = ()) -> Iterator[Hit]:
        """For deltas that nothing assembled: the strings at one path of one block are pieces of one text."""
        runs: dict[tuple[object, ...], list[tuple[Any, Steps]]] = defaultdict(list)
        for number, event in enumerate(events):
            for holder, path in _leaves(as_dict(event), ()):
                runs[str(event.get("index")), *path].append((holder, (*place, number, *path)))
        for pieces in runs.values():
            yield from self._across(pieces, Certainty.PRIVATE)

    def _across(self, pieces: list[tuple[Any, Steps]], least: Certainty) -> Iterator[Hit]:
        """Each piece's share of the secrets in the whole."""
        if len(pieces) < 2:
            return
        texts = [holder[place[-1]] for holder, place in pieces]
        waiting = sorted(_at_least(least, self.secrets_in("".join(texts))), reverse=True)
        current: list[Secret] = []
        start = 0
        for (holder, place), text in zip(pieces, texts, strict=True):
            end = start + len(text)
            while waiting and waiting[-1].start < end:
                current.append(waiting.pop())
            current = [secret for secret in current if secret.end > start]
            if current and text:
                shares = [s._replace(start=max(s.start, start) - start, end=min(s.end, end) - start) for s in current]
                yield Hit(holder, place, text, shares)
            start = end


def _at_least(certainty: Certainty, secrets: list[Secret]) -> list[Secret]:
    return [secret for secret in secrets if secret.certainty >= certainty]


def _by_field(value: str, place: Steps) -> Iterator[Secret]:
    if not value or value == SCRUBBED or not isinstance(name := place[-1], str):
        return
    if place[-2:] == ("metadata", "user_id"):
        yield Secret(0, len(value), "a user id", Certainty.PRIVATE)
    elif name == "authorization_token":
        yield Secret(0, len(value), "an MCP token", Certainty.PRIVATE)
        yield from named_secret(value, "an MCP token")
    elif is_credential_name(name):
        yield from named_secret(value, "a credential")
