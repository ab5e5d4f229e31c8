import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from support import ROOT

import replay

LAYERS = [
    {"alias", "errors", "words", "secrets", "protocol", "shapes"},
    {"settings"},
    {"cassette", "rules"},
    {"fake"},
    {"responders", "tools"},
    {"transport"},
    {"checking", "cost", "report"},
    {"recording", "drill", "control"},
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
        is_sse_parser = (file.name, top) == ("assemble.py", "httpx2")  # It parses bytes in memory.
        if own in ("protocol", "rules", "fake") and not is_sse_parser:
            assert top not in ("socket", "subprocess", "httpx2", "anthropic", "pytest", "click")


def test_no_module_imports_itself_by_way_of_others():
    modules = {
        ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file for file in SOURCES
    }
    graph = {
        module: {name if name in modules else name.rpartition(".")[0] for name in imports_of(file)} - {module}
        for module, file in modules.items()
    }
    assert set(TopologicalSorter(graph).static_order()) >= modules.keys()


@pytest.mark.parametrize(
    ("private", "home"),
    [
        (r"\b_pytest\b|_fixtureinfo|_use_item_location", "pytest_internals.py"),
        (r"from vcr\b|import vcr\b|\._to_dict\b", "vcr_watch.py"),
        (r"_validate_headers|__api_exclude__", "sdk.py"),
    ],
)
def test_each_librarys_private_api_is_used_in_one_module(private, home):
    assert [file.name for file in SOURCES if re.search(private, file.read_text("utf-8"))] == [home]


def test_no_submodule_hides_a_public_name():
    assert not HEIGHT.keys() & set(replay.__all__)
