"""The secrets that a name gives away: a credential's name and then a value, in whatever syntax."""

from __future__ import annotations

import re
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache

from .shapes import UUID, Certainty, Secret, is_no_word, is_only_placeholder, is_placeholder, looks_generated, regex


class Name(Enum):
    """What a name says of its value."""

    # `password`, `api_key`: any value is a secret.
    SECRET = auto()
    # `token`, `stripe_key`: a word or a number under such a name is ordinary.
    TOKEN = auto()
    KEY = auto()
    # The value is a list of names and values itself.
    COOKIE = auto()


# Every credential's name has one of these.
CLUES = ("key", "token", "secret", "pass", "pwd", "_pw", "_pat", "jwt", "auth", "cookie", "cred", "sig", "sess")
# The patterns for names are matched against their words, in lower case, with a space before each.
_SUFFIXES = (
    r"(?: (?:\d+|v|value|string|str|data|base|b|hex|raw|plain|text|hash|confirm|confirmation|header|old|new"
    r"|prod|production|staging|dev|test|live))+$"
)
# These page, sort, count or look up. A tool acts on them, so scrubbing one would break the replay.
_ORDINARY = (
    r"(?:page|paging|pagination|next|prev|previous|continuation|continue|cursor|sync|delta|resume|resumption|scroll"
    r"|start|starting|end|stop|last|max|input|output|idempotency|request|change|progress|cancellation"
    r"| (?:sort|partition|primary|foreign|range|row|hash|cache|object|blob|s 3|file|storage|public|pub|publishable|site"
    r"|issue|project|item|record|entity|parent|group|routing|dedup|lookup|unique|evaluated|thread|message|websocket)"
    r"(?= ?key)) ?(?:token|key)s?"
)
_NAMES = (
    (Name.COOKIE, r"cookies?"),
    (
        Name.SECRET,
        r"pass ?(?:word|wort|wd|phrase|code)s?|^ pass|pwd|secret|authorization"
        r"|(?:db|database|sql|pg|redis|smtp|mail|ftp|admin|root|user|key|store|require) ?(?:pass|pw)"
        r"|(?:api|secret|private|access|account|subscription|master|signing|encryption|license|auth) ?keys?"
        r"|(?:access|refresh|auth|authorization|bearer|session|security|api|bot|private) ?token",
    ),
    (Name.TOKEN, r"token| (?:pw|jwt|o?auth|authentication|creds?|credentials?|secrets)|sess(?:ion)?id"),
    (Name.KEY, r"\w key|tokens| pat"),
)
# Anywhere but in a URL's query, these name a mapping's key or a thinking block's signature.
_QUERY_NAMES = (" key", " sig", " signature")
_SCHEME = r"(?:bearer|basic|token|apikey|api-key|key|bot|ssws|negotiate|ntlm) +"
# Cloudflare and load balancers set these on every visitor, and they sign nobody in.
_ROUTING_COOKIES = ("__cf", "_cf", "cf_", "awsalb", "awselb", "arraffinity", "gclb")
_COOKIE_ATTRIBUTES = ("path", "domain", "expires", "max-age", "samesite", "priority")

# A quote, however often its text was escaped.
_QUOTE = r"""(?:\\{0,7}["'`]|&quot;|%22)"""
# What stands between a name and its value: the end of a quote, a subscript or bold type, a type, and then a sign.
_SEPARATOR = (
    rf"(?:{_QUOTE})?\]?\*{{0,2}}(?:(?:: ?\w{{1,12}}(?= =))?"
    r"(?P<sign>[ \t]{0,40}(?:=>|:=|[:=]|%3[ad])(?:\*\*(?= ))?[ \t]{0,40})"
    # The value may be on the next line, in YAML after `|` and in JSON in quotes.
    r"""(?:[|>]-?\r?\n[ \t]{1,40}|\r?\n[ \t]{1,40}(?="[^"\n]{1,256}"(?!:)))?"""
    r"""|(?: [\w:]{1,40}="[^"<]{0,200}"){0,4}>(?P<element>[^<\n]{1,512})</"""
    r"|(?: (?:is|was|to):?|,| {0,40}\|)?[ \t]{1,40}|,)"
)
# Nothing follows a value in these patterns, so no repeat is ever tried again.
_QUOTED = rf"""(?:\[\s{{0,40}}|[bru])?(?P<quote>{_QUOTE})(?P<quoted>(?:[^\\\n"'`&%]+|(?!(?P=quote))(?:\\.|["'`&%]))*)"""
_BARE = rf"""(?:{_SCHEME})?(?:[^\s"'`\\&;,<]+|["'`<](?=\w)|\\(?![\\nrt"'])|[&;,](?!{{next}}))+"""
_COOKIES = r"""(?:[^\s"'\\]+|(?<=[;,]) |(?<==)"[^\s";]{0,4096}")+"""
_LONGEST_NAME = 48
_CLUE = rf"(?:{'|'.join(CLUES)})[\w-]{{0,{_LONGEST_NAME}}}"
_LONGEST_SEARCHED_AGAIN = 256
# Without quotes, these are a type, a state, a structure or a path.
_NO_VALUE = (
    r"(?:true|false|null|nil|none|undefined|yes|no|on|off|required|optional|missing|incorrect|invalid|wrong|expired"
    r"|pending|empty|unset|set|n/a|ok|enabled|disabled|str|string|bytes|text|int|bool|boolean|any|secretstr|.{1,3})[):*]*$"
    r"|\*?[{\[(]|~?/[a-z]{1,40}(?:/|$)"
)
# Code that gets the secret from elsewhere: a call, a subscript, an attribute, or a variable in snake case or named so.
_CODE = (
    r"[a-z_][\w.]{0,80}[(\[]|[a-z_]\w{0,24}(?:\.[a-z_]\w{0,24})+$|[a-z]{0,40}_[a-z_]{1,40}$"
    r"|[a-z]{0,40}(?:password|passwd|pwd|secret|token|key)$"
)
_LABELLED = rf"(?:name|key|id|type)(?:{_QUOTE})? {{0,8}}[:=>] {{0,8}}(?:{_QUOTE})?[\w./:-]{{0,80}}$"
_VALUE_LABEL = rf"(?:values?(?:{_QUOTE})? {{0,8}}[:=>] {{0,8}}|<string>)"
# The other fields of the record that a name is in. A brace, a list's dash or another name begins the next record.
_SAME_RECORD = r"(?:(?!\n\s{0,40}- |/>|(?<!/)\b(?:name|key)\b)[^{}]){0,120}?"


@lru_cache(maxsize=4096)
def meaning_of(name: str, *, in_query: bool = False) -> Name | None:
    """What `name` says of its value, in any case and with any joints. `None` for an ordinary name."""
    name = name[-_LONGEST_NAME:]
    if not any(clue in name.lower() for clue in CLUES):
        return None
    words = "".join(f" {word}" for word in regex(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+").findall(name)).lower()
    words = regex(_SUFFIXES).sub("", words)
    if regex(f"{_ORDINARY}$").search(words):
        return None
    # In an environment, `JIRA_TOKEN` is no word of a text, and `QUEUE_PASS` no ticket.
    if name.isupper() and name.endswith(("_TOKEN", "_PASS")):
        return Name.SECRET
    otherwise = Name.KEY if in_query and words.endswith(_QUERY_NAMES) else None
    return next((meaning for meaning, pattern in _NAMES if regex(f"(?:{pattern})$").search(words)), otherwise)


def secret_at(value: str, kind: str, offset: int = 0) -> Iterator[Secret]:
    """The secret, if any, in a `value` that stands where a credential belongs."""
    scheme = regex(_SCHEME, re.IGNORECASE).match(value)
    start = scheme.end() if scheme else 0
    if is_only_placeholder(rest := value[start:]):
        return
    if not looks_generated(rest):
        certainty = Certainty.NAMED
    else:
        certainty = Certainty.PRIVATE if is_placeholder(rest) else Certainty.CREDENTIAL
    yield Secret(offset + start, offset + len(value), kind, certainty)


def _cookies(value: str, offset: int) -> Iterator[Secret]:
    for match in regex(r"""(?:^|[;,]) {0,8}([^\s=;,]+)="?([^\s;,"]+)""").finditer(value):
        if (name := match[1].lower()) not in _COOKIE_ATTRIBUTES:
            for secret in secret_at(match[2], "a cookie", offset + match.start(2)):
                yield secret._replace(certainty=Certainty.NAMED) if name.startswith(_ROUTING_COOKIES) else secret


def _fits(meaning: Name, value: str) -> bool:
    if meaning is Name.SECRET:
        return True
    if scheme := regex(_SCHEME, re.IGNORECASE).match(value):
        value = value[scheme.end() :]
    # An address on a blockchain, a URL, a file, a date.
    if regex(r"0x[0-9a-fA-F]{40}$|\w{1,12}://|\S*\.[a-z]{2,4}$|\d{4}-\d\d-\d\d").match(value):
        return False
    if meaning is Name.KEY:
        return len(value) >= 16 and looks_generated(value) and not regex(UUID).search(value)
    return looks_generated(value) or (len(value) >= 8 and is_no_word(value)) or (len(value) >= 24 and value.isalnum())


def named_secrets(meaning: Name | None, value: str, offset: int = 0) -> Iterator[Secret]:
    """The secrets in a whole `value` whose name has this `meaning`."""
    if meaning is Name.COOKIE and "=" in value.rstrip("="):
        yield from _cookies(value, offset)
    elif meaning is not None and _fits(meaning, value):
        for secret in secret_at(value, "a credential", offset):
            # Too many ids are called keys for `check` to raise an alarm.
            yield secret._replace(certainty=Certainty.NAMED) if meaning is Name.KEY else secret


def _bare_value(lowered: str, start: int, meaning: Name, *, is_variable: bool) -> tuple[int, int]:
    """Where a value without quotes is. In a query or a connection string, it ends before the next `name=`."""
    following = r"(?<=;)\w[\w ]{0,40}=" if is_variable else r"[\w.%\[\] -]{1,40}[=:]"
    bare = _BARE.replace("{next}", following)
    match = regex(_COOKIES if meaning is Name.COOKIE else bare).match(lowered, start)
    value = match[0].rstrip(".,;&") if match else ""
    # A bracket that the value did not open closes what the name stands in.
    if not regex(r"[(\[{<]").search(value):
        value = value.rstrip(")]}>.,;:")
    return start, start + len(value)


def _is_literal(value: str, sign: str, before: str, after: str, *, is_variable: bool) -> bool:
    """Whether an unquoted value is a secret, and not prose or code: `password: required`, `login(password=given)`."""
    # A connection string may put a password in braces.
    if before == ";" and sign == "=" and value.startswith("{"):
        return True
    if regex(_NO_VALUE, re.IGNORECASE).match(value) and not looks_generated(value):
        return False
    if is_variable and sign == "=":
        return True
    if code := regex(_CODE, re.IGNORECASE).match(value):
        return looks_generated(code[0]) and not code[0].endswith("(")
    # Either cookies, or the next attribute of a tag.
    if regex(r"[\w-]+=[^=]").match(value):
        return bool(sign)
    if looks_generated(value.rpartition(" ")[2]) or is_no_word(value):
        return True
    if sign == "=":
        return not before.endswith("(") and not after.startswith((",", ")"))
    ends_line = regex(r"""[ \t]{0,40}(?:$|[\r\n#"']|\\[nr])""").match(after) is not None
    return bool(sign) and (value.isdigit() or ends_line)


def _value_at(text: str, lowered: str, start: int, meaning: Name, name: slice, sign: str) -> tuple[list[Secret], int]:
    """The secrets in the value at `start`, and where the search goes on. `sign` is empty if only a space came."""
    if quoted := regex(_QUOTED).match(lowered, start):
        start, end = quoted.span("quoted")
        # A list of names has commas too, but SQL writes `PASSWORD 'mellon'`.
        is_value = bool(sign) or is_no_word(text[start:end].rpartition(" ")[2]) or text[name] == "PASSWORD"
    else:
        before = lowered[max(0, name.start - 1) : name.start]
        is_variable = text[name].isupper() and before not in (";", "?", "&")
        start, end = _bare_value(lowered, start, meaning, is_variable=is_variable)
        is_value = _is_literal(text[start:end], sign, before, lowered[end : end + 48], is_variable=is_variable)
    # Prose says "the token gpt-4o-mini", so after a mere space a token has to look like one.
    if not sign and meaning is not Name.SECRET:
        is_value = is_value and looks_generated(text[start:end])
    # `pass` is a verb too.
    if lowered[name] == "pass":
        is_value = is_value and bool(sign) and (bool(quoted) or is_no_word(text[start:end]))
    secrets = list(named_secrets(meaning, text[start:end], start)) if is_value else []
    # To search a long value again from each name in it would take quadratic time.
    return secrets, end if secrets or (not quoted and end - start > _LONGEST_SEARCHED_AGAIN) else name.stop


def _paired_value(lowered: str, name: slice) -> int | None:
    """Where the value begins in a record such as `{"name": "DB_PASSWORD", "value": …}`, in either order."""
    around = lowered[max(0, name.start - 400) : name.stop + 140]
    if "value" not in around and "<string>" not in around:
        return None
    if not (label := regex(_LABELLED).search(lowered, max(0, name.start - 100), name.start)):
        return None
    if later := regex(rf"""(?=[\s\\"'<,]){_SAME_RECORD}{_VALUE_LABEL}""").match(lowered, name.stop):
        return later.end()
    window = max(0, label.start() - 300)
    earlier = regex(rf"{_VALUE_LABEL}(?=(?:(?!\n\s{{0,40}}- |/>)[^{{}}])*$)").search(lowered, window, label.start())
    return earlier.end() if earlier else None


def assignments_in(text: str, lowered: str) -> Iterator[Secret]:
    """The values of credentials in JSON, YAML, XML, code, a command, a query, a connection string or a sentence.

    `lowered` is `text` in lower case, and has the same length.
    """
    position = 0
    while clue := regex(_CLUE).search(lowered, position):
        position = clue.end()
        head = lowered[max(0, clue.start() - _LONGEST_NAME) : clue.start()]
        head = head[len(head.rstrip("abcdefghijklmnopqrstuvwxyz0123456789_-")) :]
        name = slice(clue.start() - len(head), clue.end())
        before = lowered[max(0, name.start - 8) : name.start]
        # Prose has a space in "API key".
        spelled = f"api {text[name]}" if before.endswith(("api ", "secret ", "access ", "license ")) else text[name]
        if (meaning := meaning_of(spelled, in_query=before.endswith(("?", "&", "&amp;")))) is None:
            continue
        separator = regex(_SEPARATOR).match(lowered, name.stop)
        if separator and separator["element"] and separator["element"].strip():
            yield from named_secrets(meaning, text[slice(*separator.span("element"))], separator.start("element"))
            continue
        sign = (separator and separator["sign"]) or ""
        if not sign and (start := _paired_value(lowered, name)) is not None:
            secrets, end = _value_at(text, lowered, start, meaning, name, ":")
        elif separator:
            # A flag takes the next word, unless that is a flag too.
            is_flag = text[name].startswith("--") and not text.startswith("-", separator.end())
            sign = "=" if is_flag and meaning is Name.SECRET else sign
            secrets, end = _value_at(text, lowered, separator.end(), meaning, name, sign)
        else:
            continue
        yield from secrets
        position = max(position, end)
