"""The two names of the package. `scripts/check_install.py` tries the same on a wheel, with a type checker too."""

import ast
import os
import re
import subprocess
import sys
from importlib import import_module

import pytest
from support import ROOT

import messages_replay
import replay

OWN = "WHOSE = 'the project'\n"


def python(*arguments, cwd, path=()):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, path)), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
    return done.stdout + done.stderr


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)


def test_both_names_give_the_same_modules_and_classes():
    assert import_module("replay.rules.finding") is import_module("messages_replay.rules.finding")
    assert replay.Finding is messages_replay.Finding
    with pytest.raises(ModuleNotFoundError, match=r"'replay\.nothing'"):
        import_module("replay.nothing")


def test_the_source_never_imports_the_shorter_name():
    for file in (ROOT / "replay").rglob("*.py"):
        source = file.read_text("utf-8")
        for node in ast.walk(ast.parse(source if re.search(r"(import|from) .*\breplay\b", source) else "")):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and not node.level else []
            assert "replay" not in [name.partition(".")[0] for name in names], file


@pytest.mark.parametrize("name", ["replay", "messages_replay"])
def test_either_name_runs_the_command(name, tmp_path):
    assert "Usage: messages-replay" in python("-m", name, cwd=tmp_path)


def test_the_plugin_and_the_fixture_leave_the_name_to_the_project(tmp_path):
    write(tmp_path / "src/replay.py", OWN)
    write(tmp_path / "pytest.ini", "[pytest]\npythonpath = src\n")
    write(
        tmp_path / "test_own.py",
        "import httpx2\n"
        "def test_own(messages_api):\n"
        "    messages_api.reply('Hello')\n"
        "    body = {'model': 'claude-sonnet-5', 'max_tokens': 99, 'messages': [{'role': 'user', 'content': 'Hi'}]}\n"
        "    httpx2.post(messages_api.url + '/v1/messages', json=body, headers={'anthropic-version': '2023-06-01', "
        "'x-api-key': 'dummy'})\n"
        "    import replay\n"
        "    assert replay.WHOSE == 'the project'\n",
    )
    assert "1 passed" in python("-m", "pytest", "-p", "messages_replay.pytest_plugin", cwd=tmp_path)


@pytest.mark.parametrize(
    ("file", "module", "found"),
    [
        ("replay.py", "replay", "the project"),
        ("replay/__init__.py", "replay", "the project"),
        ("replay/player.py", "replay.player", "the project"),
        ("replay/game.yaml", "replay", "messages_replay"),
    ],
)
def test_an_installation_gives_way_to_a_project_later_on_the_path(file, module, found, tmp_path):
    write(tmp_path / "project" / file, OWN)
    # The checkout leaves the path once it is imported, as its `replay/` is not there in an installation.
    program = (
        f"import sys, messages_replay; sys.path[:] = [p for p in sys.path if p != {str(ROOT)!r}]; "
        f"import {module} as m; print(getattr(m, 'WHOSE', m.__name__))"
    )
    assert python("-S", "-c", program, cwd=tmp_path, path=[ROOT / "alias", tmp_path / "project", ROOT]).strip() == found


def run_installed_alias(tmp_path, *arguments):
    """`python -m replay` as in an installation, where that name leads to `alias/replay.py`."""
    program = (
        "import runpy, sys, messages_replay.alias; "
        f"sys.path[:] = [p for p in sys.path if p != {str(ROOT)!r}]; "
        "runpy.run_module('replay', run_name='__main__', alter_sys=True)"
    )
    return python("-c", program, *arguments, cwd=tmp_path, path=[ROOT / "alias", tmp_path / "project", ROOT])


def test_an_installations_shorter_name_runs_the_command(tmp_path):
    assert "parallel-site-check" in run_installed_alias(tmp_path, "list")


@pytest.mark.parametrize("file", ["replay.py", "replay/__main__.py"])
def test_an_installation_runs_the_projects_own_replay(file, tmp_path):
    write(tmp_path / "project" / file, "import sys; print('the project', __name__, *sys.argv[1:])")
    assert run_installed_alias(tmp_path, "list") == "the project __main__ list\n"


def test_dir_lists_the_public_names_and_no_submodule():
    assert [name for name in dir(replay) if not name.startswith("__")] == sorted(replay.__all__)
