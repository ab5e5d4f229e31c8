"""The `models` setting, from `pyproject.toml` to the wire."""

import pytest
from support import body, post

import replay


@pytest.fixture
def configure(in_tmp_path):
    return (in_tmp_path / "pyproject.toml").write_text


def test_a_model_of_the_project_has_its_own_limits_and_is_listed(configure):
    configure('[tool.messages-replay.models.claude-opus-6]\nlike = "claude-opus-5"\nmax-output-tokens = 1000')
    with replay.MessagesAPI(expect="max-tokens-too-high") as api:
        api.reply("ok")
        statuses = [post(api.url, body(model="claude-opus-6", max_tokens=n)).status_code for n in (1001, 1000)]
        assert api.client.models.retrieve("claude-opus-6").max_tokens == 1000
    assert statuses == [400, 200]
    assert [finding.rule for finding in api.findings] == ["max-tokens-too-high"]


def test_a_project_may_bring_a_retired_model_back(configure):
    request = body(model="claude-sonnet-4-20250514")
    assert [finding.rule for finding in replay.check(request)] == ["model-unknown"]
    configure('[tool.messages-replay.models.claude-sonnet-4]\nlifecycle = "active"')
    assert replay.check(request) == []


def test_an_id_whose_dots_are_not_quoted_is_explained(configure):
    configure("[tool.messages-replay.models.eu.anthropic.claude-opus-6]\ncontext-window = 1000")
    with pytest.raises(replay.ReplayError, match=r"pyproject.toml:1: .*a dot needs quotes"):
        replay.check(body())


@pytest.mark.parametrize(
    ("model", "rules"),
    [
        ("arn:aws:bedrock:us-east-1:000000000000:application-inference-profile/a", []),
        ("ours", ["tool-version-unsupported"]),
    ],
)
def test_a_model_behind_an_arn_has_the_tools_of_bedrock(configure, model, rules):
    configure(f'[tool.messages-replay.models."{model}"]\nlike = "claude-opus-5-5"')
    computer = {"type": "computer_20251124", "name": "computer", "display_width_px": 8, "display_height_px": 8}
    assert [finding.rule for finding in replay.check(body(model=model, tools=[computer]))] == rules
