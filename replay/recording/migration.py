"""What it takes to move a suite from vcrpy: which files can become cassettes, and what each test then needs."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from ..cassette.files import Recording
from ..checking.files import judge_recording
from ..errors import FileError
from ..settings import Settings
from ..words import counted
from .conversion import Conversion, extra_keys, unconverted

# A colon straight after the name begins an annotation, which says nothing of the value.
_MATCH_ON = re.compile(r"match_on(?!:)\W+([^\])\n]*)")
_MOST_PLACES = 3

_Function = ast.FunctionDef | ast.AsyncFunctionDef


class SuiteTest(NamedTuple):
    """The test function that a recording is named after, or all the tests of a module that names its own files."""

    module: Path
    name: str
    reads_vcr_fixture: bool


@dataclass
class Migration:
    """What becomes of one file. It has either a `conversion` to be replaced with, or an `obstacle`."""

    file: Path
    test: SuiteTest | None
    # Whether vcrpy compares the bodies of its requests.
    is_strict: bool
    conversion: Conversion | None = None
    obstacle: str | None = None
    # Whether vcrpy has to go on answering its test.
    needs_vcrpy: bool = False
    # The rules that its requests break, as they were recorded.
    broken_rules: set[str] = field(default_factory=set)


class _Module:
    """A Python file of the suite, read and never run."""

    def __init__(self, file: Path) -> None:
        self.file = file
        # By name, as in `Class.test_name`, each with the decorators of its class.
        self.tests: dict[str, tuple[_Function, list[ast.expr]]] = {}
        self.settings: list[ast.AST] = []
        with suppress(OSError, SyntaxError, ValueError):
            self._read(ast.parse(file.read_bytes()).body, "", [])
        self.functions = [function for function, _ in self.tests.values()]
        # Whether it has a fixture that names the files in the project's own way, which our marker follows too.
        self.names_files = any(getattr(node, "name", "").endswith("_cassette_name") for node in self.settings)

    def _read(self, statements: list[ast.stmt], prefix: str, decorators: list[ast.expr]) -> None:
        for node in statements:
            if isinstance(node, ast.ClassDef):
                self._read(node.body, f"{node.name}.", decorators + node.decorator_list)
            elif isinstance(node, _Function) and node.name.startswith("test"):
                self.tests[prefix + node.name] = node, decorators
            else:
                self.settings.append(node)


def _reads_vcr(test: _Function) -> bool:
    return any(argument.arg == "vcr" for argument in test.args.args)


def _compares_bodies(nodes: Sequence[ast.AST]) -> bool | None:
    """Whether the code has vcrpy compare bodies, as a matcher such as `json_body` does. `None` if it does not say."""
    # Parsing drops comments, and puts each statement on one line.
    code = "\n".join(map(ast.unparse, nodes))
    if not (matchers := _MATCH_ON.findall(code)):
        return False if "def vcr_config" in code else None
    # A hook may edit a body before vcrpy compares it.
    return all("body" in each for each in matchers) and ".body = " not in code


class Suite:
    """The Python files in the folders above the recordings, up to the project's root."""

    def __init__(self) -> None:
        self._modules_in = cache(lambda folder: [_Module(file) for file in sorted(folder.glob("*.py"))])
        self._module_compares_bodies = cache(lambda module: _compares_bodies(module.settings))

    def _modules_above(self, file: Path) -> Iterator[_Module]:
        for folder in file.absolute().parents:
            yield from self._modules_in(folder)
            if (folder / "pyproject.toml").exists() or (folder / ".git").exists():
                return

    def _module_of(self, file: Path, names: list[str]) -> _Module | None:
        """The module that plays a file.

        pytest-recording names a folder after it; otherwise only a test's name tells.
        """
        modules = list(self._modules_above(file))
        named = (module for module in modules if module.file.stem in file.parts[:-1])
        with_test = (module for module in modules if module.tests.keys() & names)
        # A project's fixture may give one folder to `test_x_sync` and `test_x_async`.
        families = tuple(f"{name}_" for name in names[1:] if name.startswith("test_"))
        with_family = (module for module in modules if any(test.startswith(families) for test in module.tests))
        return next(chain(named, with_test, with_family), None)

    def migration_for(self, file: Path) -> Migration:
        names = [re.sub(r"\[.*|\.(?:ya?ml|json)$", "", file.name), *reversed(file.parts[:-1])]
        module, test, is_strict = self._module_of(file, names), None, None
        conftests = [each for each in self._modules_above(file) if each.file.name == "conftest.py"]
        if module is not None:
            if name := next((name for name in names if name in module.tests), None):
                function, decorators = module.tests[name]
                test = SuiteTest(module.file, name, _reads_vcr(function))
                is_strict = _compares_bodies([*decorators, *function.decorator_list])
            else:
                is_strict = _compares_bodies(module.functions)
                if any(each.names_files for each in [module, *conftests]):
                    test = SuiteTest(module.file, "all that have it", any(map(_reads_vcr, module.functions)))
        levels = [is_strict, *map(self._module_compares_bodies, filter(None, [module, *conftests]))]
        return Migration(file, test, next((level for level in levels if level is not None), False))


def _other_traffic(recording: Recording) -> str:
    kept = {item.place for item in recording.found} | {item.place for item in recording.others}
    urls = (record.url for record in recording.records if tuple(record.request.place) not in kept)
    places = list(dict.fromkeys(map(_place, urls)))
    named = ", ".join(places[:_MOST_PLACES]) + ", …" * (len(places) > _MOST_PLACES)
    return f"{counted(recording.for_other_services, 'request')} to {named}"


def _place(url: str) -> str:
    """A URL's host, with no user, query or deep path, which may hold a secret."""
    with suppress(ValueError):
        parts = urlsplit(url)
        return f"{parts.hostname}{'/'.join(parts.path.split('/')[:3]) if parts.hostname == 'api.anthropic.com' else ''}"
    return "a URL that cannot be read"


def _failing_rules(recording: Recording, settings: Settings) -> set[str]:
    rules: set[str] = set()
    # A request is refused for one rule, and the next shows only once that is lowered.
    while True:
        lowered = settings.with_options({"levels": dict.fromkeys(rules, "advice")})
        failures = judge_recording(recording, str(recording.document.file), lowered).failures
        if not (more := {finding.rule for finding in failures} - rules):
            return rules
        rules |= more


def _broken_rules(recording: Recording, settings: Settings) -> set[str]:
    """The rules that a test may fail on. A 200 vouches for its model, but not for today's request, which may differ."""
    unproven = replace(recording, found=[replace(interaction, is_scripted=True) for interaction in recording.found])
    rules = _failing_rules(unproven, settings)
    if any(interaction.answer is None or interaction.answer.status != 200 for interaction in recording.found):
        return rules | _failing_rules(recording, settings)
    return rules - {"model-unknown"}


def _whole_conversion(recording: Recording, settings: Settings, paths: Sequence[str], force: bool) -> Conversion:
    """A file's conversion. Raises if writing it would lose something, or change a file that is not under `paths`."""
    file = recording.document.file
    if not recording.is_vcrpy:
        raise FileError(file, "it is not a plain file of vcrpy; `convert` writes a cassette beside it")
    if recording.for_other_services:
        raise FileError(file, f"it also holds {_other_traffic(recording)}; keep `@pytest.mark.vcr` on its test")
    target = file.resolve()
    if file.is_symlink() and not any(target.is_relative_to(os.path.realpath(p)) for p in filter(os.path.isdir, paths)):
        raise FileError(file, f"it is a link to {target}, which is outside the given path; name that file to move it")
    conversion = Conversion(recording, file, settings.scrub)
    if lost := unconverted(recording):
        raise FileError(file, f"a cassette cannot hold {counted(lost, 'request')} of it, whose body or answer is lost")
    if extra_keys(recording) and not force:
        raise FileError(file, f"a cassette cannot hold {', '.join(conversion.left_out)}; --force moves it all the same")
    return conversion


def plan(migration: Migration, recording: Recording, settings: Settings, paths: Sequence[str], *, force: bool) -> None:
    """Fills in what `recording` means for its `migration`."""
    migration.broken_rules = _broken_rules(recording, settings)
    migration.needs_vcrpy = bool(recording.for_other_services or (migration.test and migration.test.reads_vcr_fixture))
    try:
        migration.conversion = _whole_conversion(recording, settings, paths, force)
    except FileError as error:
        migration.obstacle = error.problem
