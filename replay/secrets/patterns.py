"""The secrets in a text, and the text without them. Findings quote requests, so every layer needs this."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache

from .names import CLUES, assignments_in, secret_at
from .shapes import PREFIXES, Secret, keys_in, looks_generated, regex
from .shapes import SCRUBBED as SCRUBBED

Mask = Callable[[str], str]

# The cache outlives a run, so it must not hold on to whole documents.
_LONGEST_REMEMBERED = 2000
_WORD = r"""[^\s"'\\]"""
# Places where a secret stands with no name: the kind, text that the place has, and a pattern for text in lower case,
# whose group is the secret. Each repeat that something follows has a bound, so that matching is linear.
_PLACES = (
    # A password may hold `/` and `@`, but digits and then a path are a port.
    (
        "a password in a URL",
        "://",
        r"""://[^\s/:"'\\\[]{0,128}:(?!\d{1,5}[/?#,])([^\s@"'\\]{1,256}(?:@[^\s@"'\\?,:]{1,64}){0,4})@""",
    ),
    ("a password in a URL", "jdbc:", rf"jdbc:oracle:\w{{1,8}}:\w{{1,64}}/({_WORD}{{1,64}})@"),
    ("a password in a URL", "@tcp(", r":([^\s:\"'\\]{1,128})@tcp\("),
    (
        "a password in a command",
        "curl ",
        rf"""curl [^\n]{{0,256}}?(?<= )(?:-u ?|--user[ =])["']?[^\s:]{{0,128}}:({_WORD}+)""",
    ),
    ("a password in a command", "mysql", rf"""mysql\w{{0,8}} [^\n]{{0,256}}?(?<= )-p["']?({_WORD}+)"""),
    ("a password in a command", "sshpass", rf"""sshpass -p ?["']?({_WORD}+)"""),
    ("a password in a command", " login ", rf""" login [^\n]{{0,128}}?(?<= )-p ["']?({_WORD}+)"""),
    ("a password in code", "auth", r"""auth ?[=(] ?\(?["'][^"'\n]{1,128}["'], ?["']([^"'\n]+)"""),
    ("a password in a command", "identified ", r"identified (?:with \w{1,40} )?by '([^'\n]+)"),
)
# In these places a word is ordinary, and only a generated value is a secret.
_PLACES_OF_TOKENS = (
    ("a bearer token", "bearer ", r"bearer +([\w.~+/-]{16,}=*)"),
    ("a token in a URL", "://", r"://([\w.~%+=-]{16,256})(?::[\w-]{0,16})?@"),
    ("a webhook's token", "hooks", r"(?:hooks\.slack\.com/\w{1,12}|discord(?:app)?\.com/api/webhooks)/([\w/-]+)"),
    ("an Azure client secret", "q~", r"(?<![\w~.])([\w~.]{3}\dq~[\w~.-]{31,})"),
    ("a Telegram token", "telegram", r"telegram\.org/(?:file/)?bot(\d{1,16}:[\w-]+)"),
)
# Most texts with a URL hold no secret, so `may_hold_secret` asks for an `@` too.
_CLUE_WORDS = (*CLUES, *sorted({clue for _, clue, _ in _PLACES + _PLACES_OF_TOKENS} - {"://"}))


def _in_places(text: str, lowered: str) -> Iterator[Secret]:
    for places in _PLACES, _PLACES_OF_TOKENS:
        for kind, clue, pattern in places:
            for match in regex(pattern).finditer(lowered) if clue in lowered else ():
                value = text[match.start(1) : match.end(1)]
                if places is _PLACES or looks_generated(value):
                    yield from secret_at(value, kind, match.start(1))


@cache
def _searches(words: tuple[str, ...]) -> list[re.Pattern[str]]:
    """The engine skips to one literal character far faster than it tries alternatives, so each starts at a rare one."""
    groups: dict[str, list[str]] = defaultdict(list)
    for word in words:
        anchor = next(character for character in "-_~AJKG2xzkwpbu" + word if character in word)
        before, _, after = word.partition(anchor)
        groups[anchor].append(f"(?<={re.escape(before + anchor)}){re.escape(after)}")
    return [regex(f"{re.escape(anchor)}(?:{'|'.join(group)})") for anchor, group in groups.items()]


def _has_any(text: str, words: tuple[str, ...]) -> bool:
    return any(search.search(text) for search in _searches(words))


def may_hold_secret(text: str) -> bool:
    """Looks for what every secret has, and so spares most text the patterns."""
    return _has_any(text, PREFIXES) or ("@" in text and "://" in text) or _has_any(text.lower(), _CLUE_WORDS)


def _search(text: str) -> tuple[Secret, ...]:
    if not may_hold_secret(text):
        return ()
    # `str.lower` can change the length of other alphabets.
    lowered = text.encode("ascii", "replace").lower().decode()
    return (*keys_in(text), *assignments_in(text, lowered), *_in_places(text, lowered))


# Checking, masking and printing each meet the same texts, and the files of one project share prompts and tools.
_remembered_search = lru_cache(maxsize=4096)(_search)


def secrets_in(text: str) -> tuple[Secret, ...]:
    """The secrets in `text`, whose spans may overlap."""
    return _remembered_search(text) if len(text) <= _LONGEST_REMEMBERED else _search(text)


def distinct(secrets: Iterable[Secret]) -> Iterator[Secret]:
    """Of overlapping secrets, the first found. It is the best named: a key's shape says more than its field."""
    taken: set[int] = set()
    for secret in secrets:
        if taken.isdisjoint(span := range(secret.start, secret.end)):
            taken.update(span)
            yield secret


def without(secrets: Iterable[Secret], text: str) -> str:
    pieces: list[str] = []
    position = 0
    for secret in sorted(secrets):
        if secret.start >= position:
            pieces += text[position : secret.start], SCRUBBED
        position = max(position, secret.end)
    return "".join([*pieces, text[position:]])


def mask(text: str) -> str:
    return without(secrets_in(text), text)
