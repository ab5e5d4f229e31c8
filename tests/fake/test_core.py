import anthropic
import pytest
from support import assistant, body, failing_rules, post, tool_use

import replay
from replay.cassette.faults import FAULT_TYPES
from replay.cassette.model import Turn
from replay.cassette.schema import schemas
from replay.fake.core import Fake
from replay.fake.responder import FaultPlayer, Responder, answer_for
from replay.protocol.traffic import Answer
from replay.rules.rulebook import Rulebook
from replay.settings import Settings


class Parrot(Responder):
    turn, faults = Turn(faults=[replay.overloaded()]), FaultPlayer()

    def respond(self, incoming):
        if incoming.refusal:
            return None
        text = replay.Request(incoming.exchange).text
        return self.faults.answer(self.turn, incoming, lambda: answer_for(text, incoming.exchange, "seed"))


def test_any_responder_gets_the_rules_the_faults_and_the_wire_formats():
    api = replay.MessagesAPI._over(Fake(Parrot(), Rulebook(Settings())))
    with api.client.messages.stream(**body("Hello")) as stream:
        assert stream.get_final_text() == "Hello"
    with pytest.raises(anthropic.BadRequestError):
        api.client.messages.create(**body("Hi", assistant(tool_use()), "Go on"))
    assert [request.status for request in api.requests] == [529, 200, 400]


def test_a_bug_of_ours_fails_the_test_with_its_traceback(monkeypatch):
    monkeypatch.setattr(Answer, "content", property(lambda _: 1 / 0))
    with pytest.raises(Exception, match="a bug in messages-replay") as raised, replay.MessagesAPI() as api:
        assert post(api.reply_with(lambda _: "Hi").url, body()).status_code == 400
    assert raised.value.__cause__.__traceback__ and isinstance(raised.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: replay.MessagesAPI(max_requests="5"), "`max_requests` must be a whole number"),
        (lambda: replay.MessagesAPI(simulate_usage="no"), "`simulate_usage` must be true or false"),
        (lambda: replay.MessagesAPI(ignore=[5]), "`ignore` must be a list of strings"),
        (lambda: replay.MessagesAPI(levels=["text-empty"]), "`levels` must be a table"),
        (lambda: replay.Fault("overlaoded"), "did you mean `overloaded`"),
        (lambda: replay.overloaded("2"), "`times` must be a number"),
        (lambda: replay.delay(-1), "`seconds` must be a number from 0 up"),
        (lambda: replay.MessagesAPI().reply_with("Hi"), "`reply_with` takes a function"),
        (lambda: replay.MessagesAPI().clock.advance("5"), "`advance` takes numbers"),
        (lambda: replay.MessagesAPI().ignore(["text-empty", "txt-empty"]), "did you mean `text-empty`"),
    ],
)
def test_a_bad_option_is_an_error_where_it_is_given(mistake, words):
    with pytest.raises(replay.ReplayError, match=words):
        mistake()


def test_a_cassette_can_name_every_fault():
    assert sorted(FAULT_TYPES) == sorted(schemas()["cassette"]["$defs"]["faultType"]["enum"])


@pytest.mark.parametrize("options", [{"ignore": "extra-field"}, {"levels": {"extra-field": "advice"}}])
def test_a_wrong_shape_that_is_let_through_hides_no_other_rule(options):
    request = body("Hi", assistant(tool_use()), "Go on", response_format={})
    assert failing_rules(replay.check(request)) == ["extra-field"]
    assert failing_rules(replay.check(request, **options)) == ["tool-result-missing"]


def test_a_computed_reply_may_be_a_whole_message():
    with replay.MessagesAPI() as api:
        api.reply_with(lambda _: {"content": [{"type": "text", "text": "Hal"}], "stop_reason": "max_tokens"})
        message = post(api.url, body()).json()
    assert (message["content"], message["stop_reason"]) == ([{"type": "text", "text": "Hal"}], "max_tokens")


def test_a_tests_marker_adds_to_its_modules(pytester):
    pytester.makefile(".yaml", hi="version: 1\norigin: scripted\nturns: [{response: Hi}]")
    pytester.makepyfile("""
        import pytest
        pytestmark = pytest.mark.messages_cassette("hi.yaml", ignore=["text-empty"])
        @pytest.mark.messages_cassette(ignore=["extra-field"])
        def test_it(messages_api):
            messages = [{"role": "user", "content": [{"type": "text", "text": ""}, {"type": "text", "text": "Hi"}]}]
            extra = {"response_format": {}}
            create = messages_api.client.messages.create
            create(model="claude-sonnet-5", max_tokens=9, messages=messages, extra_body=extra)
    """)
    pytester.runpytest_inprocess().assert_outcomes(passed=1)


def test_the_types_that_users_receive_are_public(messages_api):
    messages_api.tools.handler("lookup")()
    assert isinstance(messages_api.tools, replay.ToolDoubles) and isinstance(messages_api.clock, replay.Clock)
    assert isinstance(messages_api.tools.calls[0], replay.ToolRun) and callable(replay.MessagesDrill.__call__)
