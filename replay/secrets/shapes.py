"""The secrets whose shape alone gives them away, and what tells a generated value from a word or a placeholder."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from typing import NamedTuple

# What a recorder leaves in place of a secret. It equals whatever stands there in a live request.
SCRUBBED = "<scrubbed>"
UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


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


# A name in code can have a short prefix too, but it has no such run of letters and digits with a digit in it.
_RANDOM = r"(?=[\w.=-]{0,40}?(?=[A-Za-z]{0,15}[0-9])[A-Za-z0-9]{16})[\w=-]{20,}(?:\.[\w=-]{8,})*"
# The kind, its prefixes, and what follows one. Each issuer chose a prefix, so ordinary text does not match. No tail
# can fail after a long run, except a JWT's, which can start only once in a run: matching is linear.
_ISSUERS = (
    ("an Anthropic key", "sk-ant-", r"[\w-]{16,}"),
    ("an OpenAI key", "sk-", r"(?:(?:proj|svcacct|admin)-[\w-]{32,}|[A-Za-z0-9]{32,})"),
    ("an OpenRouter key", "sk-or-", r"v\d-[0-9a-f]{32,}"),
    ("a Groq key", "gsk_", r"[A-Za-z0-9]{40,}"),
    ("an xAI key", "xai-", r"[A-Za-z0-9]{40,}"),
    ("a Hugging Face token", "hf_ api_org_", r"[A-Za-z0-9]{30,}"),
    ("an AWS access key", "AKIA", r"[A-Z0-9]{16}\b"),
    # A word in capitals has no digit.
    ("a temporary AWS access key", "ASIA", r"(?=[A-Z]{0,15}[0-9])[A-Z0-9]{16}\b"),
    ("a short-term Bedrock key", "bedrock-api-key-", r"[A-Za-z0-9+/]{60,}=*"),
    ("a Bedrock key", "ABSKQmVkcm9ja", r"[A-Za-z0-9+/]{60,}=*"),
    ("a Google key", "AIza", r"[\w-]{35,}"),
    ("a Google token", "ya29.", r"[\w.-]{30,}"),
    ("a Google client secret", "GOCSPX-", r"[\w-]{24,}"),
    ("a GitHub token", "ghp_ gho_ ghu_ ghs_ ghr_", r"[A-Za-z0-9]{30,}"),
    ("a GitHub token", "github_pat_", r"\w{30,}"),
    ("a GitLab token", "glpat- gldt- glrt- glptt- gloas- glcbt-", r"[\w-]{20,}(?:\.\w{2,})*"),
    ("a Slack token", "xoxa- xoxb- xoxc- xoxe- xoxp- xoxr- xoxs- xapp-", r"[0-9][A-Za-z0-9-]{20,}"),
    ("a Stripe key", "sk_live_ rk_live_ sk_test_ rk_test_ whsec_", r"[A-Za-z0-9]{20,}"),
    ("an npm token", "npm_", r"[A-Za-z0-9]{36,}"),
    ("a PyPI token", "pypi-AgE", r"[\w-]{40,}"),
    ("a SendGrid key", "SG.", r"[\w-]{22}\.[\w-]{40,}"),
    ("a Databricks token", "dapi", r"[0-9a-f]{32}\b"),
    ("a Twilio key", "SK", r"[0-9a-f]{32}\b"),
    ("a JWT", "eyJ", r"(?<![_-]eyJ)[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]{16,}"),
    (
        "a service's token",
        """
        AGE-SECRET-KEY- AKCp ATATT ATBB CLOJARS_ HRKU- PMAK- dckr_pat_ doo_v1_ dop_v1_ dor_v1_ dp.pt. dp.st. figd_ fo1_
        glc_ glsa_ hvb. hvs. lin_api_ lsv2_ nfp_ ntn_ nvapi- ops_eyJ pcsk_ pnu_ pplx- pscale_ pul- r8_ rubygems_ sbp_
        sb_secret_ sgp_ sha256~ shpat_ shpca_ shppa_ shpss_ sk-lf- sntrys_ sntryu_ sq0atp- sq0csp- tskey- tvly- xkeysib-
        """,
        _RANDOM,
    ),
)
_KEY_SHAPES = [(kind, prefix, tail) for kind, prefixes, tail in _ISSUERS for prefix in prefixes.split()]
PREFIXES = (*(prefix for _, prefix, _ in _KEY_SHAPES), "PRIVATE KEY")

_TEMPLATE = r"^[<\[{$%][\w .|{}<>%\[\]-]*[>\]}%]$|^\$[a-z_]+$|^\$[({]"
_STAND_IN = (
    r"redact|scrub|dummy|placeholder|example|filtered|censored|masked|changeme|not.?a?.?real|x{5}|0{12}|\*{3}|\.{3}|…"
    r"|(?<![a-z])(?:fake|test|mock|your|sample|invalid|hidden|removed|here)(?![a-z])"
)
_FILLER = r"ed|[x0*]|api|key|token|secret|password|access|auth|value|goes|my|the|[\s_.<>\[\]-]"


@cache
def regex(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """`pattern`, compiled on first use: most runs never see a secret."""
    return re.compile(pattern, flags | re.ASCII)


@cache
def _key_regex(prefix: str, tail: str) -> re.Pattern[str]:
    """The pattern for a key, which follows an escape such as `\\n` or `%20`, or starts a word outside base64."""
    # The literal comes first, to be found fast.
    literal = re.escape(prefix)
    starts_word = (
        rf"(?:(?<![A-Za-z0-9]{literal})(?<![\w+/-]{{24}}{literal})|(?<=\\[nrt]{literal})|(?<=%[0-9A-F]{{2}}{literal}))"
    )
    # No word runs into a versioned Anthropic prefix by chance.
    versioned = r"|(?=[a-z]{3,5}\d\d-)" if prefix == "sk-ant-" else ""
    return regex(f"{literal}(?:{starts_word}{versioned}){tail}")


def is_placeholder(value: str) -> bool:
    """Whether `value` says that it is not real. It may still be: `Test-` can begin a password."""
    return not value.strip() or regex(f"{_STAND_IN}|{_TEMPLATE}", re.IGNORECASE).search(value) is not None


def is_only_placeholder(value: str) -> bool:
    """Whether `value` has nothing that could be a secret, like `${TOKEN}` and `your-key-here`."""
    if SCRUBBED in value or regex(_TEMPLATE, re.IGNORECASE).search(value):
        return True
    # Signs alone, a format's field, or the name of an environment variable.
    if re.fullmatch(r"\W{0,3}|%s|[A-Z]+(?:_[A-Z]+)+", value):
        return True
    return is_placeholder(value) and not regex(f"{_STAND_IN}|{_FILLER}", re.IGNORECASE).sub("", value)


def looks_generated(value: str) -> bool:
    """Whether `value` is unlike a word, a sentence or a variable's name."""
    if len(value) < 12 or not value.isascii() or " " in value:
        return False
    if regex(UUID).search(value):
        return True
    pieces = (piece for piece in regex(r"[-_./:]").split(value) if len(piece) >= 8)
    # `password12345` changes between letters and digits once, and `getAccessToken` between cases now and then.
    return any(
        len(regex(r"[A-Za-z]\W?[0-9]|[0-9]\W?[A-Za-z]").findall(piece)) >= 2
        or len(regex("[a-z][A-Z]").findall(piece)) >= max(3, len(piece) / 6)
        for piece in pieces
    )


def is_no_word(value: str) -> bool:
    """Whether `value` mixes letters with digits or signs, as a password that a person chose does."""
    return (
        len(value) >= 6
        and " " not in value
        and any(map(str.isalpha, value))
        and bool(regex(r"[\d!#$%&*+@^~=]").search(value))
    )


def keys_in(text: str) -> Iterator[Secret]:
    """The keys with an issuer's prefix, and the private keys."""
    for kind, prefix, tail in _KEY_SHAPES:
        for match in _key_regex(prefix, tail).finditer(text) if prefix in text else ():
            yield Secret(*match.span(), kind, Certainty.PRIVATE if is_placeholder(match[0]) else Certainty.CREDENTIAL)
    if "PRIVATE KEY" in text:
        # The end line is optional, since a stream may be cut before it.
        begin, end = "-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,6}-----", "(?:-----END [A-Z ]{0,40}-----)?"
        block = begin + r"((?:[\w+/=\s\\:,.]+|-(?!-))*)" + end
        for match in regex(block).finditer(text):
            if regex("[A-Za-z0-9+/]{40}").search(match[1]):
                yield Secret(*match.span(), "a private key", Certainty.CREDENTIAL)
