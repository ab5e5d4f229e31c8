"""Edits change the values that differ, and nothing else in a file's text."""

import json
import random
from difflib import ndiff
from pathlib import Path

import pytest
import yaml

from replay.cassette.documents import Document
from replay.cassette.editing import comments_in, edited_text
from replay.cassette.yaml_writer import to_yaml

BY_HAND = """\
# About the site.
version: 1
defaults: &defaults
    model: "old-model"   # the cheap one
    max_tokens: 9  # enough
turns:
    # The first question, über alles.
    - request:
          <<: *defaults
          system: &system |  # on purpose
              You plan site work.
              # Not a comment.

              Be brief.
          tools: [{name: crane, description: 'Lifts # things'}, {name: pump}]

    - system: *system
      folded: >
          One two
          three four.
      empty:
# The end.
"""


def document(text, name="a.yaml"):
    return Document(Path(name), text.encode())


def edit(text, change, name="a.yaml"):
    old = document(text, name).parse()
    new = json.loads(json.dumps(old))
    change(new)
    return edited_text(document(text, name), old, new)


def changed_lines(before, after):
    return [line for line in ndiff(before.splitlines(), after.splitlines()) if line[0] in "+-"]


def set_model(data):
    data["defaults"]["model"] = data["turns"][0]["request"]["model"] = "new-model"


def set_system(data):
    data["turns"][0]["request"]["system"] = data["turns"][1]["system"] = data["turns"][1]["system"] + "Be kind.\n"


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("change", "old", "new"),
    [
        (lambda data: None, "", ""),
        (set_model, "old-model", "new-model"),
        (set_system, "Be brief.\n", "Be brief.\n              Be kind.\n"),
        (lambda data: data["turns"][1].update(folded="One two three five.\n"), "four", "five"),
        (lambda data: data["turns"][0]["request"]["tools"].pop(), ", {name: pump}", ""),
        (
            lambda data: data["turns"][0]["request"].update(max_tokens=5),
            "*defaults\n",
            "*defaults\n          max_tokens: 5\n",
        ),
        (lambda data: data["turns"][1].pop("empty"), "      empty:\n", ""),
    ],
)
def test_only_the_change_shows(change, old, new, newline):
    edited = edit(BY_HAND.replace("\n", newline), change)
    assert edited == BY_HAND.replace(old, new).replace("\n", newline)


def test_an_alias_whose_anchor_changed_alone_is_written_out():
    edited = edit(BY_HAND, lambda data: data["turns"][0]["request"].update(system="Other.\n"))
    assert edited.count("Be brief.") == 1
    assert "*system" not in edited


@pytest.mark.parametrize("style", ["'", '"'])
def test_a_wrapped_text_is_not_wrapped_again(style):
    body = json.dumps({"model": "a", "text": "It's «long»,  indeed. " * 50, "system": "old"}, ensure_ascii=False)
    text = yaml.safe_dump({"body": body}, default_style=style)
    edited = edit(text, lambda data: data.update(body=body.replace('"a"', '"much longer"').replace("old", "it's")))
    assert text.count("\n") > 10
    assert len(changed_lines(text, edited)) == 4


def _value(rng, depth=0):
    texts = ["a", "", "no", "1e3", "a: b", "# c", "it's", "x, y", "é😀", "one\ntwo\n", "end\n\n", " lead", "word " * 40]
    kind = rng.randrange(2 if depth < 1 else 0, 4 if depth < 4 else 2)
    if kind < 2:
        return rng.choice([*texts, 1, True, None, 2.5])
    items = [_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return items if kind == 2 else {rng.choice("abcdé"): item for item in items}


def _mutated(rng, value):
    if rng.random() < 0.15:
        return _value(rng, 2)
    if isinstance(value, list):
        items = [_mutated(rng, item) for item in value if rng.random() < 0.8]
        items.insert(rng.randrange(len(items) + 1), _value(rng, 3))
        return items
    if isinstance(value, dict):
        return {rng.choice("abx"): _value(rng, 3)} | {
            k: _mutated(rng, v) for k, v in value.items() if rng.random() < 0.8
        }
    return value.replace("word", "it's", 2) if isinstance(value, str) else value


def _commented(text):
    """A comment ends every line on which it changes nothing."""
    lines, data = text.splitlines(), yaml.load(text, yaml.BaseLoader)
    for number in range(0, len(lines), 3):
        trial = [*lines[:number], f"{lines[number]} # note {number}", *lines[number + 1 :], ""]
        try:
            lines = trial[:-1] if yaml.load("\n".join(trial), yaml.BaseLoader) == data else lines
        except yaml.YAMLError:
            continue
    return "\n".join([*lines, ""])


LAYOUTS = {
    "ours.yaml": lambda data: _commented(to_yaml(data, shared_from_depth=2)),
    "pyyaml.yaml": lambda data: _commented(yaml.safe_dump(data, indent=4, default_flow_style=None)),
    "tabs.json": lambda data: json.dumps(data, indent="\t"),
    "compact.json": lambda data: json.dumps(data, separators=(",", ":"), ensure_ascii=False),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_any_edit_reads_back_and_loses_no_comment(name):
    for seed in range(60):
        rng = random.Random(seed)
        shared = _value(rng)
        before = document(LAYOUTS[name]({"first": shared, "second": _value(rng), "again": shared}), name)
        old = before.parse()
        new = {key: _mutated(rng, value) for key, value in old.items()}
        after = document(edited_text(before, old, new), name)
        assert after.parse() == new, seed
        assert sorted(text for _, text in comments_in(after)) == sorted(text for _, text in comments_in(before)), seed
        assert edited_text(before, old, old).encode() == before.source, seed
