import pytest
from support import assistant, body, post, tool_result, tool_use, user

import replay

SPLIT = body("Hi", assistant(tool_use("a"), tool_use("b")), user(tool_result("a")), user(tool_result("b")))


@pytest.fixture
def configure(in_tmp_path):
    return lambda text, **options: (in_tmp_path / "pyproject.toml").write_text(
        f"[tool.messages-replay]\n{text}\n", **options
    )


@pytest.mark.parametrize(
    ("text", "levels"),
    [
        ("", ["harmful"]),
        ('ignore = ["tool-results-split"]', []),
        ('ignore = "tool-results-split"', []),
        ('levels = {tool-results-split = "advice"}', ["advice"]),
        ('max_requests = 5\nlevels.tool-results-split = "ignore"', []),
    ],
)
def test_the_project_sets_levels(configure, text, levels):
    configure(text, encoding="utf-8-sig", newline="\r\n")
    assert [finding.level for finding in replay.check(SPLIT)] == levels


def test_a_test_overrides_the_project(configure):
    configure('ignore = ["tool-results-split"]')
    assert replay.check(SPLIT, levels={"tool-results-split": "rejected"})[0].level == "rejected"
    with replay.MessagesAPI(expect="tool-results-split") as api:
        post(api.reply("ok").url, SPLIT)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\nignor = []", r"pyproject.toml:3: .*did you mean `ignore`"),
        ('ignore = [\n"tool-result-split"]', r"pyproject.toml:3: .*did you mean `tool-results-split`"),
        ('levels = {request-drift = "error"}', "`error` is not a level"),
        ("max-requests = true", "must be a whole number"),
        ("prices = {m = {input = 1}}", "dollars per million"),
        ('scrub = ["("]', "pattern 1 of `scrub`"),
        ("ignore = [", "not valid TOML"),
    ],
)
def test_bad_settings_name_their_place(configure, text, words):
    configure(text)
    with pytest.raises(replay.ReplayError, match=words):
        replay.MessagesAPI()


def test_the_level_decides_the_wire():
    with replay.MessagesAPI(levels={"tool-results-split": "rejected"}, expect="tool-results-split") as api:
        assert post(api.url, SPLIT).status_code == 400
    with replay.MessagesAPI() as api:
        assert post(api.ignore("field-type").reply("ok").url, body(max_tokens="many")).status_code == 200


def test_an_expected_finding_must_trip():
    with pytest.raises(replay.FindingsError) as raised, replay.MessagesAPI() as api:
        post(api.expect("tool-results-split").reply("ok").url, body())
    assert [finding.rule for finding in raised.value.findings] == ["expected-finding-missing"]


def test_a_misspelt_argument_names_the_nearest_option():
    with pytest.raises(replay.ReplayError, match="did you mean `max_requests`"):
        replay.MessagesAPI(max_request=5)
