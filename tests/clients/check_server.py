"""The JavaScript helper and the examples in examples/js, with the packages that `run` installs."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
MODULES = HERE / "node_modules"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("ANTHROPIC_", "MESSAGES_"))}
ENVIRONMENT |= {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", "NO_COLOR": "1"}

VITEST = ["node", MODULES / "vitest/vitest.mjs", "run"]
NODE_TEST = ["node", "--test", "--test-reporter=tap"]


@pytest.fixture
def examples(tmp_path):
    """A copy, as `npm install` would leave it."""
    copy = shutil.copytree(ROOT / "examples/js", tmp_path / "js", ignore=shutil.ignore_patterns("node_modules"))
    shutil.copytree(ROOT / "js", copy / "node_modules/messages-replay")
    for name in ("@anthropic-ai", "@types", "vitest"):
        (copy / "node_modules" / name).symlink_to(MODULES / name)
    return copy


def start(command, folder, **variables):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(command, cwd=folder, env=ENVIRONMENT | variables, text=True, **pipes)


def output_of(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0, output
    return output


def test_the_examples_pass_in_parallel_against_one_server(examples):
    with start(["messages-replay", "serve"], examples) as server:
        try:
            url = server.stdout.readline().strip()
            commands = [VITEST, [*NODE_TEST, "node/agent.test.js"], ["sh", ROOT / "examples/curl.sh"]]
            running = [start(command, examples, MESSAGES_REPLAY_URL=url) for command in commands]
            vitest, node, curl = map(output_of, running)
        finally:
            server.terminate()
        assert output_of(server) == ""
    assert re.search(r"Tests +25 passed \(25\)", vitest) and "# pass 23\n" in node and curl.endswith("true\n")


@pytest.mark.parametrize("command", [[*VITEST, "service"], [*NODE_TEST, "node/agent.test.js"]], ids=["vitest", "node"])
def test_each_example_can_start_its_own_server(examples, command):
    assert re.search(r"Tests +2 passed|# pass 23\n", output_of(start(command, examples)))


def test_the_javascript_in_the_docs_passes(examples):
    setup, test, _ = re.findall(r"^```js\n(.*?)^```", (ROOT / "docs/server.md").read_text("utf-8"), re.M | re.S)
    (examples / "vitest/setup.js").write_text(setup, "utf-8")
    (examples / "vitest/docs.test.js").write_text(test.replace("./agent.js", "../agent.js"), "utf-8")
    assert re.search(r"Tests +1 passed", output_of(start([*VITEST, "docs"], examples)))


def test_the_helper(examples):
    shutil.copy(HERE / "helper.test.cjs", examples)
    assert "# pass 9\n" in output_of(start([*NODE_TEST, "helper.test.cjs"], examples))


def test_the_examples_and_the_helper_fit_its_types(examples):
    # TypeScript would read the declarations in place of a source that has their name.
    shutil.copy(ROOT / "js/messages-replay.d.cts", examples)
    shutil.copy(ROOT / "js/messages-replay.cjs", examples / "source.cjs")
    tsc = ["node", MODULES / "typescript/bin/tsc", "--noEmit", "--strict", "--allowJs", "--skipLibCheck"]
    tsc += ["--module", "nodenext", "--target", "es2022"]
    checks = [[*tsc, "--checkJs", "source.cjs"], [*tsc, *examples.glob("vitest/*.ts")]]
    assert [output_of(process) for process in [start(command, examples) for command in checks]] == ["", ""]


def test_the_examples_name_the_versions_that_are_checked_and_the_helper_needs_nothing():
    def packages(folder):
        manifest = json.loads((folder / "package.json").read_text())
        return manifest.get("dependencies", {}) | manifest.get("devDependencies", {})

    assert packages(ROOT / "examples/js").items() - packages(HERE).items() == {("messages-replay", "file:../../js")}
    assert packages(ROOT / "js") == {}
