"""Checks the package as its users get it: built, installed in fresh environments, and run outside the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import click

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

ROOT = Path(__file__).resolve().parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
PYTHONS = [line.split()[-1] for line in PROJECT["classifiers"] if line.startswith("Programming Language :: Python :: ")]
PARTS = ["wheel", "git", "pythons", "oldest"]
SDK_TESTS = ["tests/api/test_loop_matrix.py", "tests/api/test_sdk_loops.py", "tests/plugin/test_plugin.py"]
# All that those tests need. The `dev` extra takes longer to install than they take to run.
SDK_TEST_NEEDS = ["httpx", "hypothesis", "pytest-asyncio", "pytest-xdist"]

# No real key or URL, and no way back to the checkout's own code.
_CLEARED = ("ANTHROPIC_", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH", "PYTEST_", "COVERAGE_", "VIRTUAL_ENV")
_ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(_CLEARED)}

_CASSETTE = "parallel-site-check"
_USER_TEST = f"""\
import anthropic, pytest, {{module}}

@pytest.mark.messages_cassette("{_CASSETTE}")
def test_site_check(messages_api):
    assert {{module}}.ask(anthropic.Anthropic())
"""
_OWN_REPLAY_TEST = """
def test_the_name_is_the_projects():
    import replay
    assert replay.WHOSE == "the project"
"""
_TYPED_USE = """
import messages_replay, replay
reveal_type((replay.MessagesAPI().url, messages_replay.MessagesAPI().url))
"""
_MODULE_NAMES = ("replay", "messages_replay")
_REFUSED_REQUEST = '{"model": "claude-sonnet-5", "max_tokens": 9, "messages": []}'
_MISTYPED_CASSETTE = "version: 1\norigin: scripted\nturns:\n- respones: Hello\n"


class CheckFailed(Exception):
    """Its text says what was run and what came of it."""


class Unavailable(Exception):
    """This machine lacks what a check needs."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise CheckFailed(problem)


def run(*command: str | Path, cwd: Path, status: int = 0, says: str = "") -> str:
    """Gives the standard output."""
    done = subprocess.run(command, cwd=cwd, env=_ENVIRONMENT, capture_output=True, encoding="utf-8", errors="replace")
    output = done.stdout + done.stderr
    account = f"$ {shlex.join(map(str, command))}\n{output}"
    require(done.returncode == status, f"{account}\nIt exited with {done.returncode}, not {status}.")
    require(says in output, f"{account}\nIt did not say `{says}`.")
    return done.stdout.strip()


def uv(*arguments: str | Path, cwd: Path) -> str:
    return run(sys.executable, "-m", "uv", "--quiet", "--no-python-downloads", *arguments, cwd=cwd)


def find_python(version: str) -> Path:
    """pyenv's shims are on the path even for versions that they refuse to run, so each candidate is tried."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for candidate in (
        sys.executable,
        shutil.which(f"python{version}"),
        *pyenv.glob(f"versions/{version}.*/bin/python"),
    ):
        answer = candidate and subprocess.run([candidate, "--version"], capture_output=True, text=True).stdout
        if answer and answer.startswith(f"Python {version}."):
            return Path(candidate)
    raise Unavailable(f"Python {version} is neither on the path nor installed by pyenv")


class Installation:
    """A fresh virtual environment, in a folder of its own."""

    def __init__(self, work: Path, python: Path, *requirements: str | Path) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=work))
        venv = self.folder / "venv"
        self.scripts = venv / ("Scripts" if os.name == "nt" else "bin")
        self.python = self.scripts / "python"
        uv("venv", "--python", python, venv, cwd=self.folder)
        uv("pip", "install", "--python", venv, *requirements, cwd=self.folder)
        self.package = Path(self.evaluate("replay", "replay.__file__")).parent
        require(self.package.is_relative_to(venv), f"`replay` comes from {self.package}, not from the installation")

    def evaluate(self, module: str, expression: str) -> str:
        return run(self.python, "-c", f"import {module}; print({expression})", cwd=self.folder)

    @property
    def sdk(self) -> str:
        return "anthropic " + self.evaluate("importlib.metadata", "importlib.metadata.version('anthropic')")


def _names(folder: Path, pattern: str) -> list[str]:
    return sorted(file.name for file in folder.glob(pattern))


def check_as_a_user(installed: Installation) -> str:
    repo = installed.folder / "repo"
    repo.mkdir()
    for name in ("agent.py", "broken_agent.py"):
        shutil.copy(ROOT / "examples" / name, repo)
    cli = partial(run, installed.scripts / "messages-replay", cwd=repo)

    require((installed.package / "py.typed").is_file(), "`py.typed` is not installed")
    schemas = Path(cli("list", "--schemas"))
    require(schemas.is_relative_to(installed.package), f"the schemas are read from {schemas}")
    require(_names(schemas, "*.json") == _names(ROOT / "schemas", "*.json"), "the installed schemas are not all there")
    listed = sorted(f"{line.split()[0]}.yaml" for line in cli("list").splitlines())
    require(listed == _names(ROOT / "cassettes", "*.yaml"), f"the installed cassettes are only {listed}")

    cli("run", _CASSETTE, "--", installed.python, "agent.py", says="the permit is valid")
    cli("run", _CASSETTE, "--", installed.python, "broken_agent.py", status=1, says="tool-result-missing")
    (repo / "mistyped.yaml").write_text(_MISTYPED_CASSETTE)
    cli("check", "mistyped.yaml", status=2, says="unknown key `respones`")
    (repo / "refused.json").write_text(_REFUSED_REQUEST)
    for entry_point in (cli, *(partial(run, installed.python, "-m", name, cwd=repo) for name in _MODULE_NAMES)):
        entry_point("check", "refused.json", status=1, says="rejected[")
        entry_point("check", _CASSETTE, says="no findings")
    cli("cost", _CASSETTE, says="$")
    cli("report", _CASSETTE, "-o", "report.html")
    require("get_site_weather" in (repo / "report.html").read_text(encoding="utf-8"), "the report lacks the tool calls")

    (repo / "replay.py").write_text('WHOSE = "the project"\n')
    (repo / "test_agent.py").write_text(_USER_TEST.format(module="agent") + _OWN_REPLAY_TEST)
    (repo / "test_broken_agent.py").write_text(_USER_TEST.format(module="broken_agent"))
    output = run(installed.scripts / "pytest", cwd=repo, status=1, says="1 failed, 2 passed")
    require("FAILED test_broken_agent.py" in output and "tool-result-missing" in output, output)
    return installed.sdk


def check_types(installed: Installation) -> None:
    (installed.folder / "typed.py").write_text(_TYPED_USE)
    # The SDK's types would take mypy most of a minute to read.
    (installed.folder / "mypy.ini").write_text("[mypy]\n[mypy-anthropic.*]\nfollow_imports = skip\n")
    mypy = [sys.executable, "-m", "mypy", "--python-executable", installed.python, "typed.py"]
    output = run(*mypy, cwd=installed.folder)
    require("tuple[str, str]" in output.replace("builtins.", ""), f"the two names do not both have types:\n{output}")


class Build:
    """The sdist, unpacked, and the wheel that is built from it."""

    def __init__(self, work: Path, tests: list[str]) -> None:
        self.work, self.tests = work, tests
        uv("build", "--python", sys.executable, "--out-dir", work, ROOT, cwd=work)
        [self.wheel], [sdist] = work.glob("*.whl"), work.glob("*.tar.gz")
        with tarfile.open(sdist) as archive:
            archive.extractall(work, filter="data")
        self.source = work / sdist.name.removesuffix(".tar.gz")

    def check_wheel(self) -> str:
        installed = Installation(self.work, Path(sys.executable), self.wheel)
        check_types(installed)
        return check_as_a_user(installed)

    def check_git(self) -> str:
        return check_as_a_user(Installation(self.work, Path(sys.executable), f"git+{ROOT.as_uri()}"))

    def check_tests(self, version: str, *pins: str) -> str:
        needs = [str(self.wheel), *SDK_TEST_NEEDS] if self.tests else [f"{self.wheel}[dev]"]
        installed = Installation(self.work, find_python(version), *needs, *pins)
        # The script, unlike `python -m pytest`, keeps the sdist's own `replay` off the path.
        pytest = [installed.scripts / "pytest", "-q", "--tb=short", "--disable-warnings"]
        summary = run(*pytest, *self.tests, cwd=self.source).splitlines()[-1]
        return f"{check_as_a_user(installed)}; {summary}"

    def check_lower_bounds(self) -> str:
        options = ["--resolution", "lowest-direct", "--no-deps", "--no-annotate", "--no-header"]
        pins = uv("pip", "compile", *options, "--python-version", PYTHONS[0], "pyproject.toml", cwd=self.source)
        require(len(pins.split()) == len(PROJECT["dependencies"]), f"not every dependency was pinned:\n{pins}")
        return self.check_tests(PYTHONS[0], *pins.split())


def checks(build: Build, parts: tuple[str, ...], sdks: tuple[str, ...]) -> Iterator[tuple[str, Callable[[], str]]]:
    if "wheel" in parts:
        yield "Installed from the wheel", build.check_wheel
    if "git" in parts:
        yield "Installed from the last commit's git URL", build.check_git
    for version in PYTHONS if "pythons" in parts else ():
        yield f"Python {version}, newest dependencies", partial(build.check_tests, version)
    if "oldest" in parts:
        yield f"Python {PYTHONS[0]}, oldest dependencies", build.check_lower_bounds
    for sdk in sdks:
        yield f"Python {PYTHONS[0]}, SDK {sdk}", partial(build.check_tests, PYTHONS[0], f"anthropic=={sdk}")


def outcome(title: str, check: Callable[[], str]) -> str:
    try:
        return f"ok       {title}: {check()}"
    except Unavailable as reason:
        return f"NOT RUN  {title}: {reason}"
    except CheckFailed as failure:
        return f"FAILED   {title}\n{failure}\n"


@click.command(help=f"{__doc__} With no argument, run every part.")
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--all", "whole_suite", is_flag=True, help="Run the whole test suite, not only the SDK-facing tests.")
@click.option("--sdk", "sdks", multiple=True, metavar="VERSION", help="Run the tests with this release of the SDK.")
def main(parts: tuple[str, ...], whole_suite: bool, sdks: tuple[str, ...]) -> None:
    with tempfile.TemporaryDirectory(prefix="messages-replay-install-") as work:
        try:
            build = Build(Path(work).resolve(), [] if whole_suite else SDK_TESTS)
        except CheckFailed as failure:
            raise click.ClickException(f"the package does not build\n{failure}") from None
        chosen = checks(build, parts if parts or sdks else tuple(PARTS), sdks)
        failed = False
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for line in pool.map(lambda check: outcome(*check), chosen):
                click.echo(line)
                failed = failed or line.startswith("FAILED")
    sys.exit(failed)


if __name__ == "__main__":
    main()
