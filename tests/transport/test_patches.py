"""The patches are few, sit at public methods, and fail clearly where a library has changed."""

import json
import sys
from pathlib import Path
from types import ModuleType

import anthropic
import httpx2
import pytest
from stand_in import real_host
from support import HEADERS, body

import replay
from replay.transport.patching import patched

pytestmark = pytest.mark.usefixtures("host")

COUNTING = """
import importlib, json, sys, pytest
from messages_replay.transport.redirect import _LIBRARIES

for name in [*_LIBRARIES, "botocore.signers", "vcr.errors"]:
    importlib.import_module(name)

def functions():
    modules = [module for name, module in sys.modules.copy().items() if "replay" not in name and "pytest" not in name]
    classes = [each for module in modules for each in vars(module).values() if issubclass(type(each), type)]
    return {(owner, name): value for owner in {*modules, *classes} for name, value in vars(owner).items()}

def is_ours(function):
    return type(function) is type(is_ours) and "replay" in function.__globals__.get("__name__", "")

def test_faked(messages_api): pass

@pytest.mark.vcr
def test_counts():
    ours = [f"{owner.__name__}.{name}" for (owner, name), value in functions().items() if is_ours(value)]
    open("patches.json", "w").write(json.dumps(ours))
"""


@pytest.fixture
def host(monkeypatch, tmp_path):
    with real_host(monkeypatch, tmp_path) as server:
        yield server


def test_there_are_at_most_25_patches_and_one_is_of_a_private_method(pytester, monkeypatch):
    """They are counted in a new process, with every library imported and `check-vcr` on."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyprojecttoml("[tool.pytest.ini_options]\n[tool.messages-replay]\ncheck-vcr = true")
    pytester.makepyfile(COUNTING)
    pytester.runpytest_subprocess("-pmessages_replay.pytest_plugin", timeout=120).assert_outcomes(passed=2)
    patches = json.loads(Path("patches.json").read_text())
    assert {"Client.send", "os.system", "Cassette.play_response"} <= set(patches)
    assert len(patches) <= 25, patches
    assert [name for name in patches if "._" in name and "__init__" not in name] == ["Pool._guarded_task_generation"]


def rename(monkeypatch, classes, old, new):
    """As a later release might: the method, and each use of it in these classes."""
    for owner in classes:
        for name, function in list(vars(owner).items()):
            while hasattr(function, "__wrapped__"):
                function = function.__wrapped__
            if code := getattr(function, "__code__", None):
                names = tuple(new if each == old else each for each in code.co_names)
                monkeypatch.setattr(function, "__code__", code.replace(co_names=names))
            if name == old:
                monkeypatch.setattr(owner, new, vars(owner)[old], raising=False)
                monkeypatch.delattr(owner, old)


@pytest.mark.parametrize("method", ["_send_handling_redirects", "_send_single_request", "_transport_for_url"])
def test_clients_reach_the_fake_when_httpx_renames_a_private_method(method, messages_api, host, monkeypatch):
    rename(monkeypatch, [httpx2.Client], method, "_renamed")
    assert not hasattr(httpx2.Client, method)
    messages_api.reply("one").reply("two")
    for client, text in (messages_api.client, "one"), (anthropic.Anthropic(base_url=host.url), "two"):
        assert client.messages.create(**body(text)).content[0].text == text
    assert host.seen == []


def test_a_client_whose_transport_cannot_be_found_says_so_and_sends_nothing(messages_api, host):
    class Hiding(httpx2.Client):
        _transport = property(lambda client: client.hidden[0], lambda client, it: setattr(client, "hidden", [it]))

    with Hiding(trust_env=False) as client:
        assert client.get(f"{host.url}/weather").is_success
        with pytest.raises(replay.ReplayError, match=r"cannot keep the requests of httpx2 .* holds no transport"):
            client.post(f"{host.url}/v1/messages", json=body(), headers=HEADERS)
    assert [request.target for request in host.seen] == ["/weather"]


@pytest.fixture
def library(monkeypatch):
    module = ModuleType("changed")
    module.__version__, module.Client = "9.0", type("Client", (), {"post": lambda _: "sent", "__module__": "changed"})
    monkeypatch.setitem(sys.modules, "changed", module)
    return module


def test_a_class_that_lacks_the_method_fails_clearly_and_only_when_it_is_used(library):
    older = library.Client()
    with patched({"changed": lambda module: [(module.Client, "send", print)]}):
        for client in (older, library.Client()):
            with pytest.raises(
                replay.ReplayError, match=r"changed 9\.0 from the real API, since `Client` has no `send`"
            ):
                client.post()
    assert older.post() == "sent"


def test_a_library_that_lacks_the_class_is_one_clear_error(library):
    patches = {"changed": lambda module: [(module.Session, "send", print)]}
    with pytest.raises(replay.ReplayError, match=r"changed 9\.0 .*'Session'; upgrade"), patched(patches):
        pass


def test_a_request_that_only_auth_makes_one_for_claude_is_redirected(messages_api, host):
    def auth(request):
        request.headers.update(HEADERS)
        return request

    messages_api.reply("faked")
    with httpx2.Client(auth=auth, mounts={"http://": httpx2.HTTPTransport()}) as client:
        assert client.post(f"{host.url}/v1/messages", json=body()).json()["content"][0]["text"] == "faked"
    assert host.seen == []


def test_the_users_client_stays_open_and_keeps_its_cookies(messages_api, host):
    class ClosesWhenCollected(httpx2.Client):
        def __del__(self):
            closed.append(True)

    transport = httpx2.MockTransport(lambda request: httpx2.Response(200, headers={"set-cookie": "a=b"}))
    client, closed = ClosesWhenCollected(transport=transport), []
    client.get(f"{host.url}/weather")
    assert (closed, client.cookies["a"]) == ([], "b")


def test_a_subclass_with_a_constructor_of_its_own_needs_no_credentials(messages_api, host):
    class Gateway(anthropic.AnthropicVertex):
        def __init__(self, team):
            super().__init__(region="global", project_id="example")
            self.team = team

        @property
        def default_headers(self):
            return {**super().default_headers, "x-team": self.team}

    messages_api.reply("faked")
    response = (client := Gateway("blue")).messages.with_raw_response.create(**body())
    assert (response.http_request.headers["x-team"], client.access_token, host.seen) == ("blue", None, [])


def test_a_send_that_was_wrapped_before_the_patches_is_redirected(pytester, host, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    pytester.makepyfile(f"""
        import functools, httpx2
        client = httpx2.Client(headers={HEADERS})
        client.send = functools.partial(client.send)

        def test_it(messages_api):
            messages_api.reply("faked")
            with client:
                assert "faked" in client.post("{host.url}/v1/messages", json={body()}).text
    """)
    pytester.runpytest_subprocess("-pmessages_replay.pytest_plugin", timeout=120).assert_outcomes(passed=1)
    assert host.seen == []
