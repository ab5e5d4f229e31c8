"""What a secret looks like. Findings quote requests, so every layer needs to know."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from functools import cache, lru_cache
from typing import NamedTuple

# What a recorder leaves in place of a secret. It equals whatever stands there in a live request.
SCRUBBED = "<scrubbed>"

Mask = Callable[[str], str]


class Certainty(IntEnum):
    # Only its name says so: `"password": "mellon"`.
    NAMED = 1
    # Not for sharing, but it opens no door: a user id, a key that says it is a dummy.
    PRIVATE = 2
    CREDENTIAL = 3


class Secret(NamedTuple):
    """A span of some text. It does not hold the secret, so it is safe to show."""

    start: int
    end: int
    kind: str
    certainty: Certainty


# Each issuer chose a prefix, so ordinary text does not match. No tail can fail after a long run, except a JWT's,
# which can start only once in a run: matching is linear.
_KEY_SHAPES = (
    ("an Anthropic key", "sk-ant-", r"[\w-]{16,}"),
    ("an OpenAI key", "sk-", r"(?:(?:proj|svcacct|admin)-[\w-]{32,}|[A-Za-z0-9]{32,})"),
    ("an OpenRouter key", "sk-or-", r"v\d-[0-9a-f]{32,}"),
    ("a Groq key", "gsk_", r"[A-Za-z0-9]{40,}"),
    ("an xAI key", "xai-", r"[A-Za-z0-9]{40,}"),
    ("a Hugging Face token", "hf_", r"[A-Za-z0-9]{30,}"),
    ("an AWS access key", "AKIA", r"[A-Z0-9]{16}\b"),
    # A word in capitals has no digit.
    ("a temporary AWS access key", "ASIA", r"(?=[A-Z]{0,15}[0-9])[A-Z0-9]{16}\b"),
    ("a short-term Bedrock key", "bedrock-api-key-", r"[A-Za-z0-9+/]{60,}=*"),
    ("a Bedrock key", "ABSKQmVkcm9ja", r"[A-Za-z0-9+/]{60,}=*"),
    ("a Google key", "AIza", r"[\w-]{35,}"),
    ("a Google token", "ya29.", r"[\w.-]{30,}"),
    *(("a GitHub token", f"gh{letter}_", r"[A-Za-z0-9]{30,}") for letter in "pousr"),
    ("a GitHub token", "github_pat_", r"\w{30,}"),
    ("a GitLab token", "glpat-", r"[\w-]{20,}"),
    ("a Slack token", "xox", r"[abeprs]-[0-9][A-Za-z0-9-]{20,}"),
    ("a Stripe key", "sk_live_", r"[A-Za-z0-9]{20,}"),
    ("a Stripe key", "rk_live_", r"[A-Za-z0-9]{20,}"),
    ("an npm token", "npm_", r"[A-Za-z0-9]{36,}"),
    ("a PyPI token", "pypi-AgE", r"[\w-]{40,}"),
    ("a JWT", "eyJ", r"(?<![_-]eyJ)[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}"),
)
_PREFIXES = (*(prefix for _, prefix, _ in _KEY_SHAPES), "PRIVATE KEY")
_CLUE_WORDS = ("key", "token", "secret", "passw", "passphrase", "authorization", "cookie", "bearer")
# How the name of a credential ends, in lower case.
_CREDENTIAL_NAME = (
    r"(?:api|secret|private|secret[_-]?access|subscription)[_-]?key|(?:access|refresh|auth|authorization|bearer|session"
    r"|security|api|bot|oauth|private)[_-]?token|secret|password|passwd|passphrase|authorization|cookie"
)
_UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_PLACEHOLDER = (
    r"redact|scrub|dummy|placeholder|example|filtered|censored|masked|changeme|not.?a?.?real|x{5}|0{12}|\*{3}|\.{3}|…"
    r"|(?<![a-z])(?:fake|test|mock|your|sample|invalid|hidden|removed|here)(?![a-z])"
    r"|^[<\[{$%][\w .{}<>%\[\]-]*[>\]}%]$|^\$[a-z_]+$"
)


@cache
def _regex(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """Compiled on first use: most runs never see a secret."""
    return re.compile(pattern, flags | re.ASCII)


@cache
def _key_regex(prefix: str, tail: str) -> re.Pattern[str]:
    """A key follows an escape such as `\\n` or `%20`, or starts a word that is not deep in base64."""
    # The literal comes first, to be found fast.
    literal = re.escape(prefix)
    starts_word = (
        rf"(?:(?<![A-Za-z0-9]{literal})(?<![\w+/-]{{24}}{literal})|(?<=\\[nrt]{literal})|(?<=%[0-9A-F]{{2}}{literal}))"
    )
    # No word runs into a versioned Anthropic prefix by chance.
    versioned = r"|(?=[a-z]{3,5}\d\d-)" if prefix == "sk-ant-" else ""
    return _regex(f"{literal}(?:{starts_word}{versioned}){tail}")


def is_placeholder(value: str) -> bool:
    return not value.strip() or _regex(_PLACEHOLDER, re.IGNORECASE).search(value) is not None


@lru_cache(maxsize=4096)
def is_credential_name(name: str) -> bool:
    return _regex(rf"(?:{_CREDENTIAL_NAME})$", re.IGNORECASE).search(name[-24:]) is not None


def looks_generated(value: str) -> bool:
    """Unlike a word, a sentence or a variable's name."""
    if len(value) < 12 or not value.isascii() or " " in value:
        return False
    if _regex(_UUID).search(value):
        return True
    pieces = (piece for piece in _regex(r"[-_./:]").split(value) if len(piece) >= 8)
    # `password12345` changes between letters and digits once, and `getAccessToken` between cases now and then.
    return any(
        len(_regex(r"[A-Za-z]\W?[0-9]|[0-9]\W?[A-Za-z]").findall(piece)) >= 2
        or len(_regex("[a-z][A-Z]").findall(piece)) >= max(3, len(piece) / 6)
        for piece in pieces
    )


def named_secret(value: str, kind: str, offset: int = 0) -> Iterator[Secret]:
    """`value` stands where a credential belongs."""
    scheme = _regex(r"(?:bearer|basic|token) +", re.IGNORECASE).match(value)
    start = scheme.end() if scheme else 0
    if not is_placeholder(value[start:]):
        certainty = Certainty.CREDENTIAL if looks_generated(value[start:]) else Certainty.NAMED
        yield Secret(offset + start, offset + len(value), kind, certainty)


def keys_in(text: str) -> Iterator[Secret]:
    """The secrets whose shape alone gives them away."""
    for kind, prefix, tail in _KEY_SHAPES:
        for match in _key_regex(prefix, tail).finditer(text) if prefix in text else ():
            yield Secret(*match.span(), kind, Certainty.PRIVATE if is_placeholder(match[0]) else Certainty.CREDENTIAL)
    if "PRIVATE KEY" in text:
        # The end line is optional, since a stream may be cut before it.
        begin, end = "-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----", "(?:-----END [A-Z ]{0,40}-----)?"
        block = begin + r"((?:[\w+/=\s\\:,.]+|-(?!-))*)" + end
        for match in _regex(block).finditer(text):
            if _regex("[A-Za-z0-9+/]{40}").search(match[1]):
                yield Secret(*match.span(), "a private key", Certainty.CREDENTIAL)


def _assignments(text: str, lowered: str) -> Iterator[Secret]:
    """`"api_key": "…"` in JSON text, however often it was escaped, in a `repr`, a `.env` file or a query."""
    # Nothing follows a value in the pattern, so no repeat is ever tried again.
    value = r"""(\\{0,7}["'])((?:[^\\\n"']+|(?!\1)(?:\\.|["']))*)|((?:(?:bearer|basic) )?[^\s"'\\&,;<>(){}\[\]]+)"""
    for match in _regex(rf"""(?:{_CREDENTIAL_NAME})\\{{0,7}}["']? {{0,8}}[:=] {{0,8}}(?:{value})""").finditer(lowered):
        start, end = match.span(2 if match[1] else 3)
        for secret in named_secret(text[start:end], "a credential", start):
            # With no quotes, prose and code look the same: `password: required`.
            if match[1] or secret.certainty is Certainty.CREDENTIAL:
                yield secret


def _in_context(text: str) -> Iterator[Secret]:
    # `str.lower` can change the length of other alphabets.
    lowered = text.encode("ascii", "replace").lower().decode()
    yield from _assignments(text, lowered)
    for match in _regex(r"bearer +([\w.~+/-]{16,}=*)").finditer(lowered):
        found = named_secret(text[match.start(1) : match.end()], "a bearer token", match.start(1))
        yield from (secret for secret in found if secret.certainty is Certainty.CREDENTIAL)
    for match in _regex(r"""://[^\s/:@"'\\]{0,128}:([^\s/@"'\\]{1,256})@""").finditer(text):
        yield from named_secret(match[1], "a password in a URL", match.start(1))
    for match in _regex(rf"org(?:ani[sz]ation)?(?![a-z])[^\n]{{0,60}}?\b({_UUID})").finditer(lowered):
        yield Secret(*match.span(1), "an organisation id", Certainty.NAMED)


@cache
def _searches(words: tuple[str, ...]) -> list[re.Pattern[str]]:
    """The engine skips to one literal character far faster than it tries alternatives, so each starts at a rare one."""
    groups: dict[str, list[str]] = defaultdict(list)
    for word in words:
        anchor = next(character for character in "-_AJK2xzkpb" + word if character in word)
        before, _, after = word.partition(anchor)
        groups[anchor].append(f"(?<={re.escape(before + anchor)}){re.escape(after)}")
    return [_regex(f"{re.escape(anchor)}(?:{'|'.join(group)})") for anchor, group in groups.items()]


def _has_any(text: str, words: tuple[str, ...]) -> bool:
    return any(search.search(text) for search in _searches(words))


def may_hold_secret(text: str) -> bool:
    """Looks for what every secret has, and so spares most text the patterns."""
    if _has_any(text, _PREFIXES) or ("@" in text and "://" in text):
        return True
    lowered = text.lower()
    return _has_any(lowered, _CLUE_WORDS) or ("-" in text and "org" in lowered and bool(_regex(_UUID).search(lowered)))


def secrets_in(text: str) -> Iterator[Secret]:
    """Spans may overlap."""
    if may_hold_secret(text):
        yield from keys_in(text)
        yield from _in_context(text)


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
