"""The seams of a request's way: one writer, dialects, and rules that raise."""

import ast
import re
import sys
from pathlib import Path

import pytest
from support import ROOT, _http, assistant, body, echo, post, results_for, tool, tool_use, user
from upstreams import as_json, message, parrot, recording, upstream

import replay
from replay.fake.routes import find_route
from replay.protocol import dialects
from replay.protocol.exchange import Exchange, IssuedResponses
from replay.protocol.traffic import MESSAGES, Answer, Target
from replay.protocol.transcript import Transcript
from replay.rules.registry import Phase
from replay.rules.rulebook import Rulebook

SOURCE = ROOT / "replay"
ADDING = [name for name in vars(Transcript) if name.startswith("add_")]


@pytest.fixture
def writers(monkeypatch):
    """The modules that change an exchange or the index of what was issued, and those that ask the transcript to."""
    found = {"state": set(), "transcript": set()}

    def watched(function, kind):
        def watch(*arguments, **options):
            found[kind].add("/".join(Path(sys._getframe(1).f_code.co_filename).parts[-2:]))
            return function(*arguments, **options)

        return watch

    def guarded(container):
        changing = ("add", "update", "append", "remove", "discard", "pop", "clear", "__setitem__", "__delitem__")
        methods = {name: watched(getattr(container, name), "state") for name in changing if hasattr(container, name)}
        return type("Guarded", (container,), methods)

    def start(issued, **options):
        real_start(issued, **options)
        vars(issued).update({k: guarded(type(v))() for k, v in vars(issued).items() if type(v) in (set, dict)})

    real_start = IssuedResponses.__init__
    monkeypatch.setattr(IssuedResponses, "__init__", start)
    monkeypatch.setattr(IssuedResponses, "add", watched(IssuedResponses.add, "state"))
    for kind in Exchange, IssuedResponses:
        monkeypatch.setattr(kind, "__setattr__", watched(object.__setattr__, "state"))
    for name in ADDING:
        monkeypatch.setattr(Transcript, name, watched(getattr(Transcript, name), "transcript"))
    return found


def test_a_run_has_one_writer(writers, tmp_path):
    with replay.MessagesAPI(expect=["no-matching-turn", "tool-result-missing"]) as api:
        api.fault(replay.overloaded()).reply(replay.call("lookup")).reply("Done").reply("In a batch")
        api.tools.handler("lookup")
        first, _ = (api.client.messages.create(**body(tools=[tool()])).to_dict() for _ in range(2))
        post(api.url, body("Hello", echo(first), results_for(first), tools=[tool()]))
        post(api.url, body("Hi", assistant(tool_use()), "Go on"))
        api.client.messages.batches.create(requests=[{"custom_id": "one", "params": body("Later")}])
        api.client.beta.files.delete(api.client.beta.files.upload(file=("a.txt", b"a", "text/plain")).id)
        post(api.url, body("One too many"))
    file = as_json({"type": "file", "id": "file_1"})
    with upstream(file, as_json(message("Late")), parrot) as server, recording(tmp_path / "c.yaml", server.url) as take:
        take.client.beta.files.upload(file=("a.txt", b"a", "text/plain"))
        for attempt in "01":
            post(take.url, body(stream=attempt == "1"))
            post(take.url, body(), x_stainless_retry_count=attempt)
    assert writers["state"] == {"protocol/transcript.py", "protocol/exchange.py"}
    assert writers["transcript"] == {"protocol/transcript.py", "fake/core.py", "rules/judge.py"}


def test_only_the_owner_of_a_transcript_has_code_that_adds_to_it():
    """This also covers the lines that no run above reaches."""
    calls, makes = re.compile(rf"transcript\.(?:{'|'.join(ADDING)})\b"), re.compile(r"\b(?:Transcript|Judge)\(")
    adding = {file: text for file in SOURCE.rglob("*.py") if calls.search(text := file.read_text("utf-8"))}
    assert adding and [file.name for file, text in adding.items() if not makes.search(text)] == []


def test_no_other_module_assigns_to_an_exchange_or_to_what_was_issued():
    def assigns(file):
        nodes = ast.walk(ast.parse(file.read_text("utf-8")))
        stores = (n for n in nodes if isinstance(n, ast.Attribute | ast.Subscript) and not isinstance(n.ctx, ast.Load))
        return any(re.search(r"\b(exchange|issued)(\.\w+)*$", ast.unparse(node.value)) for node in stores)

    assert [file.name for file in SOURCE.rglob("*.py") if assigns(file)] == ["transcript.py"]


class Terse(dialects.Dialect):
    """`{"say": [texts]}` goes in, and `{"said": text}` or `{"no": why}` comes out."""

    name, paths = "terse", re.compile("/terse$")

    def target(self, path):
        return Target(MESSAGES, "claude-sonnet-5", self.name)

    def fields(self, target, body):
        said = [{"type": "text", "text": each} for each in body["say"]]
        return {"model": target.model, "max_tokens": 99, "messages": [user(*said)]}

    def envelope(self, body, headers):
        return headers._replace(has_key=None, version=None)

    def finding_path(self, path, written):
        return re.sub(r"messages\.0\.content\.(\d+).*", r"say.\1", path)

    def whole(self, answer):
        return {}, {"said": answer.content[0]["text"]}

    def error(self, answer, context):
        return 422, {}, b'{"no": "refused"}'

    def read_value(self, status, headers, value):
        return Answer(message(value["said"])) if "said" in value else None


@pytest.fixture
def terse():
    known = dict(dialects.DIALECTS)
    dialects.DIALECTS.clear()
    dialects.DIALECTS.update({"terse": Terse()} | known)
    yield
    del dialects.DIALECTS["terse"]
    find_route.cache_clear()


def test_a_new_dialect_is_a_class_and_an_entry_in_the_table(terse, tmp_path):
    with upstream(as_json({"said": "Hello"})) as server, recording(tmp_path / "c.yaml", server.url) as take:
        _http.post(f"{take.url}/terse", json={"say": ["Hi"]})
    with replay.MessagesAPI(tmp_path / "c.yaml", expect="text-empty") as api:
        assert _http.post(f"{api.url}/terse", json={"say": ["Hi", ""]}).status_code == 422
        assert _http.post(f"{api.url}/terse", json={"say": ["Hi"]}).json() == {"said": "Hello"}
    assert [finding.path for finding in api.findings] == ["say.1"]
    with replay.MessagesAPI(tmp_path / "c.yaml") as api:
        assert api.client.messages.create(**body("Hi", max_tokens=99)).content[0].text == "Hello"


@pytest.fixture
def broken_rule(monkeypatch):
    """A rule of ours that raises on every request."""
    rules_for = Rulebook.rules_for

    def with_broken(rulebook, phase, features):
        rules = list(rules_for(rulebook, phase, features))
        return [*rules, rules[0]._replace(check=lambda _: None + 1)] if phase is Phase.HISTORY else rules

    monkeypatch.setattr(Rulebook, "rules_for", with_broken)


@pytest.mark.parametrize("misshapen", [body(response_format={}), body(user("Hi") | {"name": "Ann"})])
def test_a_rule_that_raises_is_excused_only_on_a_misshapen_request(broken_rule, misshapen):
    with pytest.raises(Exception, match="a bug in messages-replay"), replay.MessagesAPI(ignore="extra-field") as api:
        first = post(api.reply("One").reply("Two").reply("Three").url, misshapen).json()
        going_on = misshapen | {"messages": [*misshapen["messages"], echo(first), user("More")]}
        statuses = [post(api.url, request).status_code for request in (going_on, body("Well shaped"))]
    assert statuses == [200, 400]
