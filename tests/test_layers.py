import ast
import asyncio
import re
from graphlib import TopologicalSorter
from importlib.util import find_spec, resolve_name
from pathlib import Path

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
        if own in ("protocol", "rules", "fake"):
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


# The one module that may use each library's private names.
HOMES = {
    "_pytest": "plugin/pytest_internals.py",
    "_socket": "transport/sockets.py",
    "anthropic": "transport/sdk.py",
    "botocore": "transport/libraries/botocore.py",
    "http.client": "transport/libraries/socket_clients.py",
    "httpx": "transport/libraries/httpx.py",
    "multiprocessing": "transport/libraries/processes.py",
    "vcr": "transport/libraries/vcrpy.py",
}
# Python documents or exports these, in spite of their underscore.
PUBLIC = {
    "_replace",
    "_asdict",
    "_fields",
    "_field_defaults",
    "_make",
    "_getframe",
    "_current_frames",
    "_exit",
    *asyncio.__all__,
}


def is_private(name):
    return re.fullmatch(r"_[a-zA-Z]\w*(?<!_)", name) is not None and name not in PUBLIC


def is_self(node):
    return isinstance(node, ast.Name) and node.id in ("self", "cls")


def members_of(tree):
    """The names that a module's classes define."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_self(node.value):
            yield node.attr
        for member in node.body if isinstance(node, ast.ClassDef) else ():
            yield getattr(member, "name", None) or getattr(getattr(member, "target", None), "id", None)


def foreign_private_names(tree, own_members):
    """Private names that are not ours: imported, used as an attribute or a keyword, or spelt in a string."""
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Import):
            names = [part for alias in node.names for part in alias.name.split(".")]
        elif isinstance(node, ast.ImportFrom) and not node.level:
            names = [*node.module.split("."), *(alias.name for alias in node.names)]
        elif isinstance(node, ast.Attribute):
            names = [node.attr]
        elif isinstance(node, ast.keyword):
            names = [node.arg or ""]
        elif isinstance(node, ast.Yield | ast.Subscript) or (
            isinstance(node, ast.Call) and re.search(r"attr$|wrapped$|patch|\.pop$", ast.unparse(node.func))
        ):
            names = [str(each.value) for each in ast.walk(node) if isinstance(each, ast.Constant)]
        yield from (name for name in names if is_private(name) and name not in own_members)


def source_of(library):
    spec = find_spec(library)
    folders = spec.submodule_search_locations
    files = Path(folders[0]).rglob("*.py") if folders else [Path(find_spec(library.lstrip("_")).origin)]
    return "".join(file.read_text("utf-8") for file in files if "types" not in file.parts)


def test_each_librarys_private_api_is_used_in_one_module():
    trees = {file.relative_to(ROOT / "replay").as_posix(): ast.parse(file.read_text("utf-8")) for file in SOURCES}
    own_members = {name for tree in trees.values() for name in members_of(tree)}
    used = {file: names for file, tree in trees.items() if (names := set(foreign_private_names(tree, own_members)))}
    assert {file: names for file, names in used.items() if file not in HOMES.values()} == {}
    for library, home in HOMES.items():
        # vcrpy's stubs are named after the methods of httpx that they replace.
        known = set(re.findall(r"\b_\w+", source_of(library) + (source_of("httpx") if library == "vcr" else "")))
        assert used[home] <= known, f"{home} uses a private name that is not {library}'s"


@pytest.mark.parametrize(
    "code",
    [
        "from vcr._x import y",
        "import a._x",
        "client._x()",
        "f(_x=1)",
        "getattr(a, '_x')",
        "vars(a)['_x']",
        "yield a, '_x'",
    ],
)
def test_a_private_name_is_found_however_it_is_used(code):
    assert set(foreign_private_names(ast.parse(code), set())) == {"_x"}


def test_no_submodule_hides_a_public_name():
    assert not HEIGHT.keys() & set(replay.__all__)
