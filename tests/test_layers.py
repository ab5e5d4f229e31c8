import ast
from importlib.util import resolve_name

import pytest
from support import ROOT

import replay

LAYERS = [
    {"alias", "errors", "words"},
    {"secrets", "protocol", "shapes"},
    {"cassette", "rules"},
    {"settings", "fake", "responders", "tools", "transport", "checking", "cost", "report"},
    {"recording", "drill"},
    {"api"},
    {"cli", "plugin"},
    {"__init__", "__main__", "pytest_plugin"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
SOURCES = sorted((ROOT / "replay").rglob("*.py"))


def imports_of(file):
    package = ".".join(file.relative_to(ROOT).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("file", SOURCES, ids=lambda file: file.relative_to(ROOT).as_posix())
def test_imports_point_downward_and_the_core_does_no_io(file):
    own = file.relative_to(ROOT).parts[1].removesuffix(".py")
    for top, *rest in (name.split(".") for name in imports_of(file)):
        if top == "replay" and rest[0] != own:
            assert HEIGHT[rest[0]] <= HEIGHT[own], rest
        if own in ("protocol", "rules", "fake"):
            assert top not in ("socket", "subprocess", "httpx2", "anthropic", "pytest", "click")


def test_no_submodule_hides_a_public_name():
    assert not HEIGHT.keys() & set(replay.__all__)
