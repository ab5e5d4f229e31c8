import os
import socket
import threading

import pytest

from replay.responders.code import cpython, sandbox
from replay.responders.code.container import ScriptEnding, ToolCall

TOOLS = ["rows", "get-page"]


def sandbox_container():
    pytest.importorskip("pydantic_monty")
    return sandbox.SandboxContainer(now=86400.0)


@pytest.fixture(scope="module", params=[cpython.CPythonContainer, sandbox_container], ids=["cpython", "sandbox"])
def container(request):
    container = request.param()
    yield container
    container.close()


@pytest.fixture
def sandboxed():
    container = sandbox_container()
    yield container
    container.close()


@pytest.fixture(scope="module")
def own():
    container = cpython.CPythonContainer()
    yield container
    container.close()


@pytest.mark.parametrize(
    "source",
    [
        "print(await rows({'day': 1}), 'é')",
        "print(await rows(day=1), 'é')",
        "import asyncio\nasync def main():\n    print(await rows({'day': 1}), 'é')\nasyncio.run(main())",
        "await asyncio.sleep(0)\nprint(asyncio.run(rows({'day': 1})), 'é')",
        "def main():\n    return asyncio.run(rows({'day': 1}))\nprint(main(), 'é')",
        "await asyncio.sleep(3600)\nprint(await rows({'day': 1}), 'é')",
    ],
)
def test_a_script_waits_for_its_call_and_goes_on_with_the_result(container, source):
    assert container.start(source, TOOLS) == [ToolCall("rows", {"day": 1})]
    assert container.resume(["forty"]) == ScriptEnding("forty é\n")


def test_a_gather_is_one_round_and_what_depends_on_it_is_the_next(container):
    source = """
async def both(day):
    return await get_page({"of": await rows({"day": day})})
print(await asyncio.gather(both(1), both(2)))
"""
    assert container.start(source, TOOLS) == [ToolCall("rows", {"day": 1}), ToolCall("rows", {"day": 2})]
    assert container.resume(["a", "b"]) == [ToolCall("get-page", {"of": "a"}), ToolCall("get-page", {"of": "b"})]
    assert container.resume(["A", "B"]).stdout == "['A', 'B']\n"


def test_an_exception_keeps_the_output_and_the_variables(container):
    ending = container.start("import sys\nkept = 7\nprint('so far')\nprint('odd', file=sys.stderr)\n{}['id']", TOOLS)
    assert (ending.stdout, ending.return_code, ending.error) == ("so far\n", 1, "KeyError: 'id'")
    assert ending.stderr.startswith("odd\nTraceback (most recent call last):\n")
    assert "line 5" in ending.stderr and "{}['id']" in ending.stderr and "worker" not in ending.stderr
    assert not ending.stopped and not ending.unsupported
    assert container.start("print(kept)", TOOLS) == ScriptEnding("7\n")


@pytest.mark.parametrize(
    ("source", "error"),
    [
        ("def (", "SyntaxError"),
        ("await direct_only({})", "NameError"),
        ("print(missing)", "NameError"),
        ("await rows('text')", "TypeError: rows() takes one dict"),
        ("await rows({'days': {1, 2}})", "TypeError"),
        ("await rows({'days': float('nan')})", "ValueError"),
        ("None.get('id')", "AttributeError"),
        ("raise ValueError('2 bad rows:\\nfirst\\nsecond')", "ValueError: 2 bad rows"),
    ],
)
def test_a_mistake_is_the_scripts_own_error(container, source, error):
    ending = container.start(source, TOOLS)
    assert (ending.return_code, ending.stopped, ending.unsupported) == (1, "", "")
    assert ending.error.startswith(error)


def test_a_tool_is_gone_once_it_is_no_longer_declared(container):
    container.start("", TOOLS)
    assert container.start("await rows({})", []).error == "NameError: name 'rows' is not defined"


def test_a_timeout_can_be_caught(container):
    container.start("try:\n    await rows({})\nexcept TimeoutError as error:\n    print(error)", TOOLS)
    assert container.resume(["too late"], timed_out=True) == ScriptEnding("too late\n")


def test_a_new_script_replaces_one_that_is_waiting(container):
    container.start("earlier = 3", TOOLS)
    container.start("print('dropped')\nawait rows({})", TOOLS)
    assert container.start("print(earlier)", TOOLS) == ScriptEnding("3\n")


@pytest.mark.parametrize("make", [cpython.CPythonContainer, sandbox_container])
def test_chance_and_set_order_are_the_same_in_every_container(make):
    outputs = []
    for container in (make(), make()):
        outputs.append(container.start("import random\nprint(random.random(), set('abcdefgh'))", []))
        container.close()
    assert outputs[0] == outputs[1] and outputs[0].return_code == 0


async def test_own_code_leaves_the_tests_output_loop_and_threads_alone(capfd):
    threads, container = threading.enumerate(), cpython.CPythonContainer()
    source = "import os\nos.write(1, f'{os.getpid()} {os.getcwd()}'.encode())"
    pid, folder = container.start(source, TOOLS).stdout.split(" ", 1)
    assert container.start("asyncio.run(rows({}))", TOOLS) == [ToolCall("rows", {})]
    container.close()
    assert capfd.readouterr() == ("", "") and threading.enumerate() == threads
    assert not os.path.exists(folder)  # noqa: PTH110
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


@pytest.mark.parametrize(
    ("source", "ending"),
    [
        ("import sys; sys.exit()", ScriptEnding()),
        ("await asyncio.sleep(0); raise SystemExit(3)", ScriptEnding(return_code=3)),
        ("import sys; sys.exit('no rows')", ScriptEnding("", "no rows\n", 1)),
        ("import support; print(support.HEADERS['x-api-key'])", ScriptEnding("dummy\n")),
        ("print(await asyncio.wait_for(asyncio.to_thread(int, '4'), 5))", ScriptEnding("4\n")),
        ("import os; print('last'); os._exit(9)", ScriptEnding("last\n", "", 9)),
    ],
)
def test_own_code_has_all_of_python(own, source, ending):
    assert own.start(source, TOOLS) == ending


def test_own_code_that_never_ends_is_stopped(monkeypatch):
    monkeypatch.setattr(cpython, "MAX_SECONDS", 0.2)
    container = cpython.CPythonContainer()
    ending = container.start("await asyncio.Event().wait()", [])
    container.close()
    assert (ending.return_code, ending.stopped) == (1, "runs for more than 0.2 seconds")


@pytest.mark.parametrize(
    "source",
    [
        "print(open(FILE).read())",
        "open(FILE, 'w').write('changed')",
        "from pathlib import Path\nprint(Path(FILE).read_text())",
        "try:\n    open(FILE)\nexcept BaseException:\n    print('caught')",
    ],
)
def test_the_sandbox_stops_at_a_file(sandboxed, tmp_path, source):
    file = tmp_path / "private.txt"
    file.write_text("private")
    ending = sandboxed.start(source.replace("FILE", repr(str(file))), [])
    assert (ending.stdout, ending.return_code, ending.stopped) == ("", 1, f"opens the file `{file}`")
    assert file.read_text() == "private"


def test_the_sandbox_stops_at_a_socket(sandboxed):
    with socket.create_server(("127.0.0.1", 0)) as server:
        ending = sandboxed.start(f"import socket\nsocket.create_connection({server.getsockname()})", [])
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert ending.stopped == "imports `socket` to reach the network"


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("while True: pass", "runs for more than 0.3 seconds"),
        ("'a' * 10**10", "uses more than 256 MB"),
        ("import subprocess", "imports `subprocess`"),
        ("import os\nos.getenv('A_NAME_OF_THIS_TEST')", "reaches outside the sandbox"),
        ("await _call_tool('rows', 'not JSON')", "gives a tool an input that is not plain JSON"),
        ("await rows({'a': 'a' * 11 * 2**20})", "sends more than 10 MB"),
    ],
)
def test_the_sandbox_stops_at_its_limits_and_keeps_earlier_variables(sandboxed, monkeypatch, source, why):
    monkeypatch.setattr(sandbox, "MAX_SECONDS", 0.3 if "seconds" in why else 5)
    sandboxed.start("kept = 7", TOOLS)
    assert sandboxed.start(source, TOOLS).stopped.startswith(why)
    assert sandboxed.start("print(kept)", TOOLS) == ScriptEnding("7\n")


@pytest.mark.parametrize("source", ["import pandas", "asyncio.Semaphore(2)", "dir(1)", "class Odd(Exception): pass"])
def test_what_the_sandbox_lacks_is_not_blamed_on_the_script(sandboxed, source):
    ending = sandboxed.start(source, [])
    assert ending.unsupported and not ending.stopped


def test_the_sandbox_reads_the_fakes_clock(sandboxed):
    assert sandboxed.start("import datetime\nprint(datetime.date.today())", []).stdout == "1970-01-02\n"
