"""Secrets that are known by value, the user's patterns, and characters that must not be shown as they are."""

import json
from urllib.parse import quote

import pytest
import yaml
from recordings import noise

from replay.cassette.yaml_writer import to_yaml
from replay.errors import ReplayError
from replay.secrets.patterns import SCRUBBED
from replay.secrets.scanner import Scanner
from replay.words import printable


@pytest.mark.parametrize("count", [3, 300])
def test_few_or_many_are_found_wherever_they_stand(count):
    secrets = [noise(8 + n % 30, str(n)) for n in range(count)]
    scanner = Scanner(known=secrets[1:])
    assert scanner.mask(secrets[0]) == secrets[0]
    scanner.learn([secrets[0], secrets[0] + "-longer"])
    assert scanner.mask("é".join(secrets)) == "é".join([SCRUBBED] * count)
    assert scanner.mask(f"{secrets[0]}-longer, {secrets[0]}-long") == f"{SCRUBBED}, {SCRUBBED}-long"
    assert scanner.mask(secrets[1][:-1]) == secrets[1][:-1]


def test_a_secret_in_json_text_or_a_url():
    secret = 'ab/cd+"ef"=é'
    mask = Scanner(known=[secret]).mask
    assert mask(json.dumps(secret)) == mask(json.dumps(secret).replace("/", "\\/")) == f'"{SCRUBBED}"'
    assert mask(f"?q={quote(secret, safe='')}") == f"?q={SCRUBBED}"


def test_the_placeholder_is_never_a_secret():
    assert Scanner(known=["scrubbed", SCRUBBED]).secrets_in(SCRUBBED) == []


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("a{99999999999999999999}", "is not a regular expression: the repetition number is too large"),
        ("(" * 5000 + ")" * 5000, "is too large: its groups nest too deeply"),
        ("a" * 100_001, "is too large: it has more than 100,000 characters"),
        ("(", "is not a regular expression"),
    ],
    ids=["repeat", "depth", "length", "syntax"],
)
def test_a_pattern_that_cannot_be_used(pattern, words):
    with pytest.raises(ReplayError, match=f"pattern 2 of `scrub` {words}"):
        Scanner(["fine", pattern])


@pytest.mark.parametrize("character", "\x1b\x85\u061c\u200b\u200e\u200f\u202e\u2066\u2028\ufeff\U000e0041")
def test_a_control_character_is_escaped_for_people_and_reads_back(character):
    assert printable(f"a{character}b").isascii()
    data = {f"k{character}": [f"a{character}b", f"a\n{character}\\\n"]}
    written = to_yaml(data, shared_from_depth=1)
    assert character not in written
    assert yaml.safe_load(written) == data


def test_words_and_emoji_keep_their_joiners():
    assert printable(words := "Auf\u200clage 👩\u200d💻") == words
