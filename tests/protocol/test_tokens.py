"""The token estimator and the cache model, measured on real recordings where those are present."""

import json
import random
import runpy
import sys

import pytest
from support import RECORDINGS, ROOT, needs_recordings, text, tool

from replay.cost.summary import CostSummary, cost_text
from replay.protocol import tokens
from replay.protocol.usage import cached_input, recorded_usage, total_input

MEASURE = runpy.run_path(str(ROOT / "scripts" / "measure_tokens.py"))
PROSE = "The crew poured the east wall on Monday, and the inspector will look at it before the forms come off. " * 200
ROWS = [{"id": n, "date": f"2026-11-{n % 28 + 1:02}", "task": "site survey", "hours": 7.5} for n in range(300)]


@pytest.mark.parametrize(
    ("sample", "least", "most"),
    [
        (PROSE, 3.8, 5.5),
        (json.dumps(ROWS), 2, 3.5),
        (json.dumps(ROWS, indent=4), 2.5, 4.5),
        (random.Random(0).randbytes(5000).hex(), 1.3, 2.5),
        ("x" * 10_000, 3, 8),
        ("Стена залита в понедельник. " * 300, 1.5, 3.5),
        ("混凝土已经浇筑完毕。" * 300, 0.7, 1.5),
    ],
    ids=["prose", "json", "indented", "hex", "filler", "cyrillic", "chinese"],
)
def test_long_text_has_a_sane_number_of_characters_to_a_token(sample, least, most):
    assert least < len(sample) / tokens.text_weight(sample) < most


def test_newer_models_count_more():
    old, new = (tokens.output_tokens([text(PROSE)], model) for model in ("claude-sonnet-4-6", "claude-sonnet-5"))
    assert new / old == pytest.approx(1.3, abs=0.01)


def document(**source):
    return {"type": "document", "source": source}


@pytest.mark.parametrize(
    "block",
    [
        document(type="text", data=PROSE),
        document(type="content", content=[text(PROSE)]),
        {"type": "tool_result", "content": PROSE},
        {"type": "tool_use", "name": "write", "input": {"body": PROSE}},
        {"type": "tool_use", "name": "write", "input": {"lines": [PROSE]}},
        {"type": "thinking", "thinking": PROSE, "signature": "Eq" * 9000},
        {"type": "from_the_future", "body": PROSE},
        {
            "type": "web_fetch_tool_result",
            "content": {"type": "web_fetch_result", "content": document(type="text", data=PROSE)},
        },
    ],
    ids=lambda block: block["type"],
)
def test_text_weighs_the_same_wherever_it_stands(block):
    assert tokens.block_weight(block) == pytest.approx(tokens.text_weight(PROSE), rel=0.02)


def test_encoded_data_is_not_weighed_as_text():
    data = "iVBORw0K" * 500_000
    assert tokens.block_weight({"type": "image", "source": {"type": "base64", "data": data}}) <= 1600
    assert tokens.block_weight(document(type="base64", data=data)) <= 1600
    assert tokens.block_weight({"type": "redacted_thinking", "data": data}) == 0


def test_settings_add_to_the_prompt():
    plain = {"model": "claude-sonnet-4-6", "tools": [tool()]}
    additions = (
        {"tool_choice": {"type": "any"}},
        {"thinking": {"type": "enabled"}},
        {"output_config": {"format": {"type": "json_schema", "schema": {}}}},
    )
    assert tokens.settings_weight({}) == 0 < tokens.settings_weight(plain)
    assert all(tokens.settings_weight(plain | more) > tokens.settings_weight(plain) + 20 for more in additions)


def test_the_script_refuses_a_folder_without_recordings(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["measure_tokens.py", str(tmp_path)])
    with pytest.raises(SystemExit):
        MEASURE["main"]()
    assert "is not a folder of recordings" in capsys.readouterr().err


@pytest.fixture(scope="module")
def recordings():
    return MEASURE["load"](RECORDINGS)


@pytest.mark.slow
@needs_recordings
def test_the_error_of_token_estimates(recordings):
    samples = MEASURE["samples_of"](recordings)
    limits = {MEASURE["NO_TOOLS"]: (0.07, 0.2), MEASURE["TOOLS"]: (0.03, 0.12), MEASURE["OUTPUT"]: (0.07, 0.22)}
    for errors in (MEASURE["token_errors"](samples), MEASURE["held_out_errors"](MEASURE["linear_form"](samples))):
        for kind, (median, p90) in limits.items():
            assert errors[kind]["n"] > 200
            assert errors[kind]["median"] < median, kind
            assert errors[kind]["p90"] < p90, kind


@needs_recordings
@pytest.mark.parametrize("sees_responses", [False, True])
def test_the_cache_model_predicts_hit_or_miss(recordings, sees_responses):
    scores = MEASURE["cache_scores"](MEASURE["predictions_of"](recordings, sees_responses=sees_responses))
    for name, score in scores.items():
        assert score["hits"] > 20
        assert len(score["wrong"]) <= 0.05 * score["n"], name
        assert score["read_error"]["median"] < 0.01, name


@needs_recordings
def test_no_advice_contradicts_real_usage(recordings):
    checked = 0
    for name, interactions in recordings.items():
        judge = MEASURE["judged"](interactions)
        for finding in judge.findings:
            if finding.rule in ("cache-prefix-too-short", "cache-not-used"):
                exchange = judge.transcript.exchanges[finding.request - 1]
                usage = recorded_usage(exchange.answer)
                assert not cached_input(usage), name
                if finding.rule == "cache-not-used":
                    assert total_input(usage) >= exchange.params.model.min_cached_tokens, name
                checked += 1
    assert checked > 20


@needs_recordings
def test_every_real_recording_can_be_priced(recordings):
    judges = {name: MEASURE["judged"](interactions) for name, interactions in recordings.items()}
    summaries = [CostSummary.of(name, judge, {}) for name, judge in judges.items() if judge.transcript.issued.latest]
    assert len(summaries) > 900
    for summary in summaries:
        assert "total" in cost_text(summary)
        for request in summary.requests:
            assert sum(request.parts.values()) == total_input(request.simulated), summary.name
            assert min(*request.parts.values(), request.simulated["input_tokens"]) >= 0, summary.name
        assert all(0 < saving.share < 1 for saving in summary.savings), summary.name


@pytest.mark.parametrize("mark", ["=", "-", "\n", "─"])
def test_a_ruled_line_is_a_few_tokens(mark):
    assert 1 < tokens.text_weight(mark * 80) < 10
