"""Prints docs/api.md, from the docstrings of the public names."""

import dataclasses
import enum
import inspect
import re
from functools import cached_property

import replay

INTRODUCTION = """\
# API reference

These are all the public names. Import them from `replay`, or from `messages_replay` if your project has a `replay` of
its own. Every submodule is private. `make docs` writes this page from the docstrings.
"""
SECTIONS = {
    "The fake": ("api", "fake", "plugin"),
    "Scripted replies": ("responders.script",),
    "Faults and held streams": ("cassette", "protocol.delivery"),
    "Requests": ("protocol",),
    "Findings, rules and errors": ("rules", "errors"),
    "Tool doubles": ("tools",),
}


def section_of(value):
    module = value.__module__.partition(".")[2]
    homes = [(home, title) for title, homes in SECTIONS.items() for home in homes if module.startswith(home)]
    return max(homes, key=lambda pair: len(pair[0]))[1]


def signature(function):
    """Without annotations, which an editor shows better."""
    whole = inspect.signature(function)
    parameters = [each.replace(annotation=each.empty) for each in whole.parameters.values()]
    parameters = [each for each in parameters if each.name not in ("self", "unknown")]
    return str(whole.replace(parameters=parameters, return_annotation=whole.empty))


def docstring(value, name):
    text = inspect.getdoc(value)
    # A dataclass without a docstring is given its signature as one.
    if not text or re.match(r"\w+\(", text):
        raise SystemExit(f"`{name}` is public, and has no docstring")
    return text


def fields_of(kind):
    if issubclass(kind, enum.Enum):
        return list(kind.__members__)
    names = [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    return [name for name in names if not name.startswith("_")]


def members_of(kind):
    ours = [base for base in kind.__mro__ if base.__module__.startswith(replay.__name__)]
    for name, member in {name: member for base in ours for name, member in vars(base).items()}.items():
        is_method = inspect.isfunction(member)
        if not name.startswith("_") and (is_method or isinstance(member, property | cached_property)):
            text = " ".join(docstring(member, f"{kind.__name__}.{name}").split())
            yield f"- **`{name}{signature(member) if is_method else ''}`**: {text}"


def entry(name):
    value = getattr(replay, name)
    is_called = inspect.isfunction(value) or name == "MessagesAPI"
    parts = [f"### {name}", f"`{name}{signature(value)}`" if is_called else "", docstring(value, name)]
    if inspect.isclass(value):
        fields = ", ".join(f"`{field}`" for field in fields_of(value))
        parts += [f"It has {fields}." if fields else "", "\n".join(members_of(value))]
    return "\n\n".join(filter(None, parts))


def page():
    names = sorted(replay.__all__, key=lambda name: (name != "MessagesAPI", name.lower()))
    parts = [INTRODUCTION.strip()]
    for title in SECTIONS:
        parts += [f"## {title}", *(entry(name) for name in names if section_of(getattr(replay, name)) == title)]
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(page())
