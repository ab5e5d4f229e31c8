"""Nested pytest runs, as in a user's repository."""

import subprocess
import sys

import pytest
from nested import run_here
from support import ROOT, body

BROKEN = """
import agent, broken_agent, anthropic, pytest, replay
REQUEST = dict(model="claude-sonnet-5", max_tokens=10, messages=[{"role": "user", "content": "Hi"}])
"""


@pytest.fixture
def run(pytester):
    def run(source, *arguments, **files):
        pytester.makeini(
            f"[pytest]\npythonpath = {(ROOT / 'examples').as_posix()}\nasyncio_mode = auto\n" + files.pop("ini", "")
        )
        pytester.makepyfile(test_it=BROKEN + source, **files)
        return run_here(pytester, *arguments, plugins=["pytest_asyncio.plugin", "xdist.plugin"])

    return run


@pytest.mark.parametrize("arguments", [[], pytest.param(["-n2"], marks=pytest.mark.slow)])
def test_a_swallowed_400_is_one_failure_and_advice_is_summarised(run, arguments):
    result = run(
        """
pytestmark = pytest.mark.messages_cassette("parallel-site-check")

def test_broken(messages_api):
    assert broken_agent.ask(messages_api.client) == "Sorry, something went wrong."

def test_the_marker_alone_is_enough():
    question = "May the crew of project P-104 pour concrete tomorrow? Look up its status, the weather and the permit."
    agent.ask(anthropic.Anthropic(), question)

async def test_async(messages_api):
    await messages_api.async_client.messages.create(**REQUEST)

@pytest.mark.messages_cassette(expect="tool-result-missing")
def test_expected(messages_api):
    broken_agent.ask(messages_api.client)

def test_skipped(messages_api):
    pytest.skip("not today")
""",
        *arguments,
    )
    result.assert_outcomes(passed=2, failed=2, skipped=1)
    for line in (
        "rejected[[]tool-result-missing*",
        "harmful[[]turns-unplayed*",
        "*1 test, test_it.py::test_the_marker_alone_is_enough",
    ):
        result.stdout.fnmatch_lines([line])


@pytest.mark.parametrize("arguments", [(), pytest.param(("-n2",), marks=pytest.mark.slow)])
def test_advice_names_each_unknown_model_once(run, arguments):
    tests = """
@pytest.mark.parametrize("model", ["claude-sonnnet-5", "claude-sonnnet-5", "claude-opsu-5"])
def test_it(messages_api, model):
    messages_api.reply("ok").client.messages.create(**REQUEST | {"model": model})
"""
    lines = run(tests, *arguments).outlines
    assert sum(line.startswith("advice[model-unknown]") for line in lines) == 2
    assert sum(line.endswith("and 1 more with model-unknown") for line in lines) == 1


def test_the_tests_own_failure_is_kept_or_explained(run):
    result = run("""
def test_own(messages_api):
    messages_api.reply("never asked for")
    assert 1 + 1 == 3

def test_caused_by_a_pause(messages_api):
    response = messages_api.pause().reply("ok").client.messages.create(**REQUEST)
    assert response.stop_reason == "end_turn"

def test_computed(messages_api):
    with pytest.raises(anthropic.BadRequestError):
        messages_api.reply_with(lambda request: pytest.fail("not this prompt")).client.messages.create(**REQUEST)
""")
    result.assert_outcomes(failed=3)
    result.stdout.fnmatch_lines(
        [
            "E *assert (1 + 1) == 3",
            "harmful[[]pause-turn-abandoned*",
            "The test then ended with Assert*",
            "*not this prompt*",
        ]
    )
    result.stdout.no_fnmatch_line("*turns-unplayed*")


def test_a_refusal_that_ends_the_test_is_shown_at_the_projects_line(run):
    app = "def ask(client):\n    return client.messages.create(model='claude-sonnet-5', max_tokens=9, messages=[])"
    result = run("import app\ndef test_it(messages_api): app.ask(messages_api.client)", app=app)
    lines = ["The test then ended with BadRequestError", "  --> app.py:2", "  return client.messages.create(*"]
    result.stdout.fnmatch_lines(lines, consecutive=True)


def test_unchanged_application_code_is_redirected_and_other_traffic_is_not(run):
    result = run(
        """
import os, httpx, app

def test_clients_from_import_time(messages_api):
    messages_api.reply("a").reply("b")
    assert app.keyless.messages.create(**REQUEST).content[0].text == "a"
    assert app.plain.post(app.DEAD + "/v1/messages", json=REQUEST).json()["content"][0]["text"] == "b"
    assert app.seen == [200]
    with pytest.raises(httpx.ConnectError):
        httpx.get(app.DEAD)
    with replay.MessagesAPI() as other:
        anthropic.Anthropic(base_url=other.reply("d").url).messages.create(**REQUEST)

async def test_async(messages_api):
    messages_api.reply("a")
    async with app.hard_coded.messages.stream(**REQUEST) as stream:
        assert await stream.get_final_text() == "a"

def test_afterwards():
    assert not [name for name in os.environ if name.startswith("ANTHROPIC_")]
    with pytest.raises(httpx.ConnectError):
        app.plain.post(app.DEAD + "/v1/messages")
""",
        app="""
import socket, anthropic, httpx
bound = socket.socket()
bound.bind(("127.0.0.1", 0))
DEAD = f"http://127.0.0.1:{bound.getsockname()[1]}"
seen = []
keyless = anthropic.Anthropic(base_url=DEAD)
hard_coded = anthropic.AsyncAnthropic(base_url=DEAD, api_key="dummy")
hooks = {"response": [lambda response: seen.append(response.status_code)]}
plain = httpx.Client(headers={"anthropic-version": "2023-06-01"}, event_hooks=hooks)
""",
    )
    result.assert_outcomes(passed=3)


@pytest.mark.slow
def test_the_sdk_in_a_subprocess_reaches_the_fake(messages_api):
    messages_api.reply("c")
    code = f"import anthropic; print(anthropic.Anthropic().messages.create(**{body()}).content[0].text)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "c\n"


def test_a_request_that_outlives_its_test_is_not_charged_to_the_next(run):
    result = run("""
import queue, socket, threading
from concurrent.futures import ThreadPoolExecutor
bound = socket.socket()
bound.bind(("127.0.0.1", 0))
shared = anthropic.Anthropic(api_key="dummy", base_url=f"http://127.0.0.1:{bound.getsockname()[1]}")
go, pool, jobs, late = threading.Event(), ThreadPoolExecutor(1), queue.SimpleQueue(), queue.Queue()

def straggle(client, started):
    started.wait()
    go.wait()
    try:
        late.put(client.messages.create(**REQUEST))
    except anthropic.BadRequestError as error:
        late.put(error)

def work():
    while True:
        job = jobs.get()
        late.put(job())

def test_first(messages_api):
    started = threading.Barrier(5)
    threading.Thread(target=work, daemon=True).start()
    for client in (messages_api.client, anthropic.Anthropic(), shared):
        threading.Thread(target=straggle, args=[client, started]).start()
    pool.submit(straggle, shared, started)
    started.wait()

def test_second(messages_api):
    messages_api.reply("for the pool").reply("for the worker")
    go.set()
    assert all("had ended" in str(late.get()) for _ in range(4))
    assert messages_api.requests == []
    ask = lambda: shared.messages.create(**REQUEST).content[0].text
    assert pool.submit(ask).result() == "for the pool"
    jobs.put(ask)
    assert late.get(timeout=30) == "for the worker"
""")
    result.assert_outcomes(passed=2)


def test_cassettes_are_found_and_mistakes_are_named(run, pytester):
    folder = pytester.path / "cassettes" / "test_it"
    folder.mkdir(parents=True)
    for file in (folder / "test_own.yaml", folder.parent / "shared.yaml"):
        file.write_text(f"version: 1\norigin: scripted\nturns:\n- response: {file.stem}\n")
    (folder / "test_damaged.yaml").write_text("version: 1\norigin: scripted\nturns:\n- respons: a\n")
    result = run("""
@pytest.mark.messages_cassette
def test_own(messages_api):
    assert messages_api.client.messages.create(**REQUEST).content[0].text == "test_own"

NAMES = ("shared", "cassettes/shared.yaml")

@pytest.mark.parametrize("name", [pytest.param(n, marks=pytest.mark.messages_cassette(n)) for n in NAMES])
def test_named(messages_api, name):
    assert messages_api.client.messages.create(**REQUEST).content[0].text == "shared"

@pytest.mark.messages_cassette
def test_missing(): ...

@pytest.mark.messages_cassette
def test_damaged(): ...

@pytest.mark.messages_cassette("shared", ignor="request-drift")
def test_misspelt(): ...
""")
    result.assert_outcomes(passed=3, errors=3)
    result.stdout.fnmatch_lines(
        [
            "*no cassette at cassettes/test_it/test_missing.yaml*--messages-record=missing*",
            "*test_damaged.yaml:4: unknown key `respons`; did you mean `response`?",
            "*no option `ignor`; did you mean `ignore`?",
        ]
    )


def test_flags_change_levels(run):
    source = """
@pytest.mark.messages_cassette("parallel-site-check")
def test_drift(messages_api):
    question = "May the crew of project P-104 pour concrete tomorrow? Look up its status, the weather and the permit."
    agent.ask(messages_api.client, question)

def test_unplayed(messages_api):
    messages_api.reply("never")
"""
    result = run(source, "--messages-level=request-drift=harmful", "--messages-ignore=turns-unplayed")
    result.assert_outcomes(passed=1, failed=1)
    result.stdout.fnmatch_lines(["harmful[[]request-drift*"])


def test_an_early_key_serves_code_that_reads_it_at_import_time(run):
    source = "import os\nKEY = os.environ['ANTHROPIC_API_KEY']\ndef test_it(): assert 'dummy' in KEY"
    run(source, ini="messages_early_key = true").assert_outcomes(passed=1)


def test_an_unused_plugin_imports_nothing_heavy(pytester, monkeypatch):
    pytester.makepyfile("""
        import sys
        def test_it():
            heavy = {"anthropic", "orjson", "jsonschema", "httptools", "freezegun", "messages_replay.rules"}
            assert not heavy & set(sys.modules)
    """)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.runpytest_subprocess("-p", "messages_replay.pytest_plugin").assert_outcomes(passed=1)


def test_the_tests_other_fixtures_reach_the_fake_and_cannot_unset_it(run):
    result = run("""
import os

@pytest.fixture(autouse=True)
def answer(monkeypatch):
    assert os.environ["ANTHROPIC_BASE_URL"].startswith("http://127.0.0.1:")
    text = agent.ask(anthropic.Anthropic(api_key=os.environ["ANTHROPIC_API_KEY"]))
    monkeypatch.delenv("ANTHROPIC_BASE_URL")
    return text

@pytest.mark.messages_cassette("parallel-site-check")
def test_it(answer, request):
    assert answer.startswith("Yes")
    assert os.environ["ANTHROPIC_BASE_URL"] == request.getfixturevalue("messages_api").url
""")
    result.assert_outcomes(passed=1)
