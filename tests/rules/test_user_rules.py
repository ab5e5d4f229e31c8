import json

import pytest
from support import assistant, body, cli, post, tool_result, tool_use, user

import replay

SOURCE = '''
import replay

@replay.rule("result-too-long", help="page the rows")
def result_too_long(request):
    """A tool result is longer than 20 characters."""
    for result in request.tool_results:
        if len(result.text) > 20:
            yield f"{result.name} returned {len(result.text)} characters"
'''
exec(SOURCE, RULES := {})
TOO_LONG = RULES["result_too_long"]


def with_result(text):
    return body("Hi", assistant(tool_use()), user(tool_result(content=text)))


@pytest.fixture
def project(pytester):
    pytester.makepyprojecttoml('[tool.messages-replay]\nrules = ["house_rules"]')
    pytester.makepyfile(house_rules=SOURCE)
    pytester.makefile(".json", long=json.dumps(with_result("x" * 21)), short=json.dumps(with_result("x")))
    return pytester


def test_it_fails_a_run_with_its_own_words():
    words = r"(?s)result-too-long.*lookup returned 21.*page the rows"
    with pytest.raises(replay.FindingsError, match=words), replay.MessagesAPI(rules=[TOO_LONG]) as api:
        assert post(api.reply("ok").url, with_result("x" * 21)).status_code == 200


@pytest.mark.parametrize(
    ("options", "status", "levels"),
    [
        ({"ignore": "result-too-long"}, 200, []),
        ({"levels": {"result-too-long": "advice"}}, 200, ["advice"]),
        ({"levels": {"result-too-long": "rejected"}, "expect": "result-too-long"}, 400, ["rejected"]),
    ],
)
def test_levels_ignore_and_expect_apply(options, status, levels):
    with replay.MessagesAPI(rules=TOO_LONG, **options) as api:
        assert post(api.reply("ok").url, with_result("x" * 21)).status_code == status
    assert [finding.level for finding in api.findings] == levels


def test_a_project_names_the_module_for_commands_and_tests(project):
    result = cli("check", "long.json", "short.json")
    assert (result.exit_code, result.stdout.count("harmful[result-too-long]")) == (1, 1)
    assert "longer than 20 characters" in cli("rules", "result-too-long").stdout
    cli("report", "long.json", "-o", "page.html")
    assert "page the rows" in (project.path / "page.html").read_text("utf-8")
    project.makepyfile("""
        import json
        def test_it(messages_api):
            messages_api.reply("ok").client.messages.create(**json.load(open("long.json")))
    """)
    project.runpytest_inprocess().stdout.fnmatch_lines(["harmful[[]result-too-long]*", "*1 failed*"])


def test_an_error_in_a_rule_reaches_the_test_as_it_was_raised():
    broken = replay.rule("broken")(lambda request: request.body["nothing"])
    with pytest.raises(KeyError, match="nothing"), replay.MessagesAPI(rules=broken) as api:
        assert "the rule `broken` raised" in post(api.reply("ok").url, body()).text


@pytest.mark.parametrize(
    ("declare", "words"),
    [
        (lambda: replay.rule("text-empty"), "one of our rules"),
        (lambda: replay.rule(print), "needs a name"),
        (lambda: replay.rule("mine", level="error")(print), "not a level"),
        (lambda: replay.MessagesAPI(rules=[print]), "is not a rule"),
        (lambda: replay.MessagesAPI(rules=[TOO_LONG, replay.rule("result-too-long")(print)]), "two rules"),
        (lambda: replay.MessagesAPI(rules="no_such_module"), "ModuleNotFoundError"),
        (lambda: replay.MessagesAPI(rules="json"), "holds no rule"),
        (lambda: replay.MessagesAPI(rules=TOO_LONG, ignore="result-to-long"), "did you mean `result-too-long`"),
    ],
)
def test_mistakes_are_named(declare, words):
    with pytest.raises(replay.ReplayError, match=words):
        declare()
