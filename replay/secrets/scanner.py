"""Where the secrets are in requests, responses and streams. Scrubbing removes them, and `check` reports them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from functools import lru_cache
from typing import Any, NamedTuple

from ..errors import ReplayError
from ..protocol.values import from_json, to_json
from .known import KnownSecrets
from .names import meaning_of, named_secrets, secret_at
from .patterns import may_hold_secret, secrets_in, without
from .shapes import SCRUBBED, UUID, Certainty, Secret, is_no_word, keys_in, looks_generated, regex

Steps = tuple[str | int, ...]

MAX_PATTERN_LENGTH = 100_000
_SHORTEST_KEY = 20
_SHORTEST_BLOB = 200
_OPAQUE_KEYS = frozenset(("signature", "encrypted_content", "encrypted_index", "encrypted_stdout", "usage"))
# Under these stand the protocol's own words and ids, which replay needs as they are.
_WORD_KEYS = frozenset(
    """
    type role model name id tool_use_id tool_id file_id tool_name server_name mcp_server_name container caller
    allowed_callers cache_control media_type stop_reason error_code effort previous_message_id request_id
    service_tier display status tool_choice thread headers
    """.split()  # noqa: SIM905
)
# The keys that hold the name in a record such as `{"name": "DB_PASSWORD", "value": …}`.
_NAME_KEYS = ("name", "Name", "key", "Key", "ParameterKey")
_SCHEMA_KEYS = frozenset(("input_schema", "schema"))
_SCHEMA_PROSE = frozenset(("description", "title", "default", "examples", "const", "enum"))


class Zone(Enum):
    # Keys mean what the API says they mean.
    PROTOCOL = auto()
    # Keys are the user's: a tool's input, or another service's body.
    DATA = auto()
    # In these two, only what is shaped like an issuer's key is a secret.
    WORDS = auto()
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
    # For a piece of a longer text: that text, and those of its secrets that begin in this piece.
    whole: tuple[str, list[Secret]] | None = None


def _zone_of(key: str | int, holder: Any, zone: Zone) -> Zone | None:
    """The zone of the value under `key`, or `None` if that value is never touched."""
    if zone is Zone.SCHEMA:
        is_parameter = isinstance(holder[key], dict) and "type" in holder[key]
        return Zone.SCHEMA_PROSE if key in _SCHEMA_PROSE and not is_parameter else zone
    if zone is not Zone.PROTOCOL:
        return zone
    if key in _OPAQUE_KEYS or (key == "data" and holder.get("type") in ("base64", "redacted_thinking")):
        return None
    if key in _WORD_KEYS:
        return Zone.WORDS
    return Zone.SCHEMA if key in _SCHEMA_KEYS else Zone.DATA if key in ("input", "input_examples") else zone


def _leaves(event: Any) -> Iterator[tuple[Any, Steps]]:
    waiting: list[tuple[Any, Steps]] = [(event, ())]
    while waiting:
        value, place = waiting.pop()
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(child, dict | list):
                waiting.append((child, (*place, key)))
            elif isinstance(child, str) and key not in _OPAQUE_KEYS and key not in _WORD_KEYS:
                yield value, (*place, key)


def _runs(events: list[Any], place: Steps) -> Iterable[list[tuple[Any, Steps]]]:
    runs: dict[tuple[object, ...], list[tuple[Any, Steps]]] = defaultdict(list)
    for number, event in enumerate(events):
        for holder, path in _leaves(event if isinstance(event, dict) else {}):
            runs[(str(event.get("index")), *path)].append((holder, (*place, number, *path)))
    return runs.values()


@lru_cache(maxsize=4096)
def _is_telling_key(key: object) -> bool:
    return isinstance(key, str) and (key in ("user_id", "error") or bool(meaning_of(key)) or bool(secrets_in(key)))


def _text_and_keys(value: Any, zone: Zone, met: dict[int, object]) -> tuple[str, set[object]] | None:
    """A value's strings as one text, without blobs, and its keys. `None` if it holds an object `met` before."""
    texts, others, keys = [], set(), set()
    waiting = [(value, zone)]
    # Breadth first, so that the text blocks of a list stay in order and together.
    for holder, outer in waiting:
        if id(holder) in met:
            return None
        met[id(holder)] = holder
        for key, child in holder.items() if type(holder) is dict else enumerate(holder):
            keys.add(key)
            if type(child) is not str:
                if type(child) is dict or type(child) is list:
                    waiting.append((child, _zone_of(key, holder, outer) or outer))
            elif key == "text":
                texts.append(child)
            elif len(child) < _SHORTEST_BLOB or _zone_of(key, holder, outer) is not None:
                others.add(child)
    return "".join(texts) + "\n".join(others), keys


def _may_hold_secret(value: Any, zone: Zone, met: dict[int, object], known: KnownSecrets) -> bool:
    """Whether a value is worth a search. This glance ignores places, and is many times faster than the search."""
    # The search remembers what is shared, and so stays linear.
    if (found := _text_and_keys(value, zone, met)) is None:
        return True
    text, keys = found
    if any(map(_is_telling_key, keys)) or may_hold_secret(text):
        return True
    return bool(known) and any(known.spans_in("\n".join([text, *map(str, keys)])))


def searched_text(value: Any, events: list[Any], zone: Zone = Zone.PROTOCOL) -> str:
    """A text that holds every known secret that the scanner would find in `value`, or across `events`."""
    # A copy through JSON shares no objects.
    found = _text_and_keys(from_json(to_json(value)), zone, {})
    assert found is not None
    runs = ("".join(holder[place[-1]] for holder, place in pieces) for pieces in _runs(events, ()))
    return "\n".join([found[0], *map(str, found[1]), *runs])


def compiled(patterns: Sequence[str], source: str = "scrub") -> list[re.Pattern[str]]:
    """The patterns of the setting or flag `source`. An error does not quote a pattern, which may be a secret."""
    regexes = []
    for number, pattern in enumerate(patterns, 1):
        name = f"pattern {number} of `{source}`"
        if len(pattern) > MAX_PATTERN_LENGTH:
            raise ReplayError(f"{name} is too large: it has more than {MAX_PATTERN_LENGTH:,} characters")
        try:
            regexes.append(re.compile(pattern))
        except RecursionError:
            raise ReplayError(f"{name} is too large: its groups nest too deeply") from None
        except (re.error, OverflowError, ValueError) as error:
            raise ReplayError(f"{name} is not a regular expression: {error}") from None
    return regexes


class Scanner:
    """Finds and masks secrets, with the user's `patterns` and the `known` secrets from elsewhere, as from a header."""

    def __init__(self, patterns: Sequence[str] = (), known: Iterable[str] = ()) -> None:
        self._patterns = [(f"a match of `scrub` pattern {n}", p) for n, p in enumerate(compiled(patterns), 1)]
        self.has_patterns = bool(patterns)
        self._known = KnownSecrets()
        self._known.add(known)
        self._found: dict[str, list[Secret]] = {}
        # Holding on to an object keeps its id from being used again.
        self._visited: dict[tuple[int, Zone, bool], object] = {}
        self._met: dict[int, object] = {}

    def learn(self, secrets: Iterable[str]) -> set[str]:
        """From now on these are secrets wherever they stand. Gives the spellings of those that were new."""
        return self._known.add(secrets)

    def learn_from(self, hits: Iterable[Hit]) -> set[str]:
        """What is a secret in one place is one wherever it is repeated."""
        return self.learn(value for hit in hits for value in _worth_following(hit))

    def with_patterns(self, patterns: Sequence[str]) -> Scanner:
        """A scanner with other patterns, which knows the same secrets as this one, now and later."""
        scanner = Scanner(patterns)
        scanner._known = self._known
        return scanner

    def search_again(self) -> None:
        """Lets `hits` look at the objects that it has seen."""
        self._visited.clear()
        self._met.clear()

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
        repeats = (Secret(*span, "a credential", Certainty.CREDENTIAL) for span in self._known.spans_in(text))
        return [*self._found[text], *repeats] if self._known else self._found[text]

    def mask(self, text: str) -> str:
        return without(self.secrets_in(text), text)

    def mask_value(self, value: Any, place: Steps = (), holder: Any = None) -> Any:
        """A copy for showing. Strings are masked one by one, since JSON's escapes would hide them from a pattern."""
        if isinstance(value, list):
            return [self.mask_value(item, (*place[-1:], n), value) for n, item in enumerate(value)]
        if isinstance(value, dict):
            copy: dict[str, Any] = {}
            for key, item in value.items():
                name = self.mask(str(key))
                copy[f"{name} {len(copy)}" if name in copy else name] = self.mask_value(item, (*place[-1:], key), value)
            return copy
        if not isinstance(value, str):
            return value
        by_field = _by_field(value, holder, place) if place else ()
        return without([*self.secrets_in(value), *by_field], value)

    def hits(self, value: Any, place: Steps = (), zone: Zone = Zone.PROTOCOL, *, served: bool = False) -> Iterator[Hit]:
        """An object that comes again is not looked at again.

        What is `served` is the model's work, on which the client acts. A name alone is no reason to alter that.
        """
        if not isinstance(value, dict | list):
            return
        if not (self.has_patterns or _may_hold_secret(value, zone, self._met, self._known)):
            return
        waiting: list[tuple[Any, Steps, Zone, bool]] = [(value, place, zone, served)]
        while waiting:
            value, place, zone, served = waiting.pop()
            if (id(value), zone, served) in self._visited:
                continue
            self._visited[id(value), zone, served] = value
            is_object = isinstance(value, dict)
            served = served or (is_object and zone is Zone.PROTOCOL and value.get("role") == "assistant")
            least = Certainty.PRIVATE if served else Certainty.NAMED
            inside = []
            items: Iterable[tuple[Any, Any]] = value.items() if is_object else enumerate(value)
            for key, child in items:
                if is_object and zone is Zone.DATA and (secrets := _at_least(least, self.secrets_in(key))):
                    yield Hit(value, (*place, key), key, secrets, in_key=True)
                if not isinstance(child, str | dict | list):
                    continue
                if (inner := _zone_of(key, value, zone) if is_object else zone) is None:
                    continue
                if not isinstance(child, str):
                    inside.append((child, (*place, key), inner, served))
                elif secrets := self._secrets_at(child, value, (*place, key), inner, least):
                    yield Hit(value, (*place, key), child, secrets)
            waiting += reversed(inside)
            if not is_object and zone is Zone.PROTOCOL and len(value) > 1:
                blocks = [(n, b) for n, b in enumerate(value) if isinstance(b, dict) and isinstance(b.get("text"), str)]
                yield from self._across([(block, (*place, n, "text")) for n, block in blocks], least)

    def _secrets_at(self, text: str, holder: Any, place: Steps, zone: Zone, least: Certainty) -> list[Secret]:
        if zone is Zone.WORDS or zone is Zone.SCHEMA:
            return list(keys_in(text)) if len(text) >= _SHORTEST_KEY and may_hold_secret(text) else []
        if zone is Zone.SCHEMA_PROSE:
            return _at_least(Certainty.PRIVATE, self.secrets_in(text))
        return _at_least(least, [*self.secrets_in(text), *_by_field(text, holder, place)])

    def hits_across_events(self, events: list[Any], place: Steps = ()) -> Iterator[Hit]:
        """The secrets in deltas that nothing assembled. The strings at one path of one block make one text."""
        for pieces in _runs(events, place):
            yield from self._across(pieces, Certainty.PRIVATE)

    def _across(self, pieces: list[tuple[Any, Steps]], least: Certainty) -> Iterator[Hit]:
        """The secrets of a text that comes in pieces, divided among those pieces."""
        if len(pieces) < 2:
            return
        texts = [holder[place[-1]] for holder, place in pieces]
        whole = "".join(texts)
        waiting = sorted(_at_least(least, self.secrets_in(whole)), key=lambda secret: secret.start)[::-1]
        current: list[Secret] = []
        start = 0
        for (holder, place), text in zip(pieces, texts, strict=True):
            end = start + len(text)
            while waiting and waiting[-1].start < end:
                current.append(waiting.pop())
            current = [secret for secret in current if secret.end > start]
            if current and text:
                shares = [s._replace(start=max(s.start, start) - start, end=min(s.end, end) - start) for s in current]
                yield Hit(holder, place, text, shares, whole=(whole, [s for s in current if s.start >= start]))
            start = end


def _worth_following(hit: Hit) -> Iterator[str]:
    """The values of a hit's secrets, but for those that may be plain words."""
    for secret in hit.secrets:
        value = hit.text[secret.start : secret.end]
        if looks_generated(value) or (secret.certainty is not Certainty.CREDENTIAL and is_no_word(value)):
            yield value


def _at_least(certainty: Certainty, secrets: list[Secret]) -> list[Secret]:
    return [secret for secret in secrets if secret.certainty >= certainty]


def _names_of(holder: Any, place: Steps) -> list[object]:
    """What names the value at `place`: its key, the name beside it in a record or a pair, or the key of its list."""
    key = place[-1]
    if isinstance(holder, dict) and key in ("value", "Value", "ParameterValue"):
        return [*(holder.get(name) for name in _NAME_KEYS), *place[-2:-1]]
    if isinstance(holder, list):
        # A list of two fields, `["password", "email"]`, is no pair.
        is_pair = key == 1 and len(holder) == 2 and is_no_word(holder[1].rpartition(" ")[2])
        return [*holder[: int(is_pair)], *place[-2:-1]]
    return [key]


def _by_field(value: str, holder: Any, place: Steps) -> Iterator[Secret]:
    """The secrets that `value` holds by standing at `place`, which ends with its key in `holder`."""
    if not value or value == SCRUBBED:
        return
    if place[-2:] == ("metadata", "user_id"):
        yield Secret(0, len(value), "a user id", Certainty.PRIVATE)
    elif place[-2:] == ("error", "message"):
        for match in regex(rf"(?<![\w.])org(?:ani[sz]ation)?\b[\w :(\"'=]{{1,12}}?({UUID})", re.IGNORECASE).finditer(
            value
        ):
            yield Secret(*match.span(1), "an organisation id", Certainty.NAMED)
    elif place[-1] == "authorization_token":
        yield Secret(0, len(value), "an MCP token", Certainty.PRIVATE)
        yield from secret_at(value, "an MCP token")
    else:
        for name in _names_of(holder, place):
            yield from named_secrets(meaning_of(name), value) if isinstance(name, str) else ()
