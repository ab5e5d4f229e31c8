import re
from datetime import date
from typing import get_args

import anthropic
import pytest
from anthropic._data import DEPRECATED_MODELS
from anthropic.types import ModelInfo

from replay import ReplayError
from replay.cost.prices import LIST_PRICES
from replay.fake.models_endpoint import answer_models
from replay.protocol.model_facts import FACTS
from replay.protocol.models import AS_OF, MODELS, catalogue_with, is_first_party, model_for


def test_every_fact_has_a_source_and_a_date():
    for fact in FACTS:
        assert fact.source and fact.models and fact.values
        assert date.fromisoformat(fact.date) <= date.fromisoformat(AS_OF)


def test_every_model_that_a_fact_mentions_is_in_the_catalogue():
    for model in MODELS.values():
        assert {*model.refused_advisors, model.replacement or model.name} <= MODELS.keys()
        assert model.lifecycle == "retired" or (model.context_window and model.max_output_tokens), model.name


def test_the_catalogue_agrees_with_the_sdk():
    for model_id in get_args(get_args(anthropic.types.Model)[0]):
        assert model_id in (model_for(model_id).name, model_for(model_id).dated_id)
        assert model_for(model_id).lifecycle == ("deprecated" if model_id in DEPRECATED_MODELS else "active")


@pytest.mark.parametrize(
    ("model_id", "name", "first_party"),
    [
        ("claude-sonnet-4-5-20250929", "sonnet-4-5", True),
        ("claude-sonnet-4-0", "sonnet-4", True),
        ("claude-4-opus-20250514", "opus-4", True),
        ("claude-3-7-sonnet-latest", "3-7-sonnet", True),
        ("claude-2.1", "2.1", True),
        ("claude-haiku-4-5@20251001", "haiku-4-5", False),
        ("claude-3-5-sonnet-v2@20241022", "3-5-sonnet", False),
        ("anthropic.claude-opus-4-6-v1", "opus-4-6", False),
        ("global.anthropic.claude-sonnet-5-6", "sonnet-5-6", False),
        ("anthropic.claude-3-haiku-20240307-v1:0:200k", "3-haiku", False),
        ("anthropic.claude-v2:1", "2.1", False),
        ("anthropic.claude-instant-v1", "instant-1.2", False),
        ("arn:aws:bedrock:us-east-1:1:inference-profile/us.anthropic.claude-opus-4-1-20250805-v1:0", "opus-4-1", False),
        ("anthropic/claude-opus-5", "opus-5", False),
    ],
)
def test_an_id_resolves_however_its_platform_writes_it(model_id, name, first_party):
    assert (model_for(model_id).name, is_first_party(model_id)) == (f"claude-{name}", first_party)


def test_own_models_add_and_override_and_leave_the_catalogue_alone():
    own = {
        "claude-haiku-4-5-20251001": {"max-output-tokens": 10},
        "claude-opus-6": {"like": "claude-opus-4-5", "retires-on": date(2030, 1, 2), "effort-levels": ["low"]},
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0": {"context-window": 1_000_000},
    }
    models = catalogue_with(own)
    assert models["claude-haiku-4-5"] == MODELS["claude-haiku-4-5"]._replace(max_output_tokens=10)
    assert MODELS["claude-haiku-4-5"].max_output_tokens == 64_000
    added = model_for("eu.anthropic.claude-opus-6", models)
    assert (added.dated_id, added.context_window) == ("claude-opus-6", 200_000)
    assert (added.retires_on, added.effort_levels) == ("2030-01-02", ("low",))
    assert model_for("us.anthropic.claude-sonnet-4-5-20250929-v1:0", models).context_window == 1_000_000
    assert models["claude-sonnet-4-5"].context_window == 200_000


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        (5, "must be a table"),
        ({"context-windw": 5}, "did you mean `context-window`?"),
        ({"zzz": 5}, "the keys are like, snapshot"),
        ({"context-window": "1M"}, "`context-window` must be a whole number above 0, not '1M'"),
        ({"context-window": True}, "whole number"),
        ({"prefill": "no"}, "true or false"),
        ({"lifecycle": "gone"}, "one of active, deprecated, retired"),
        ({"effort-levels": "low"}, "a list of strings"),
        ({"retires-on": "soon"}, "a date"),
        ({"replacement": 5}, "a string"),
        ({"like": "claude-opas-5"}, "did you mean `claude-opus-5`?"),
    ],
)
def test_a_wrong_entry_is_named(entry, problem):
    with pytest.raises(ReplayError, match=f"model `mine`: .*{re.escape(problem)}"):
        catalogue_with({"mine": entry})


def listed(query="", models=MODELS):
    return {entry["id"]: entry for entry in answer_models(f"/v1/models?limit=1000&{query}", models).body["data"]}


def test_the_list_of_models_follows_the_catalogue():
    assert "claude-3-opus-20240229" not in listed()
    assert listed("lifecycle[]=retired")["claude-3-7-sonnet-20250219"]["display_name"] == "Claude Sonnet 3.7"
    assert listed()["claude-opus-4-5-20251101"]["retires_at"] == "2027-01-22T00:00:00Z"
    assert listed()["claude-sonnet-4-5-20250929"]["max_input_tokens"] == 200_000
    haiku = listed()["claude-haiku-4-5-20251001"]["capabilities"]
    assert not haiku["effort"]["supported"] and not haiku["thinking"]["types"]["adaptive"]["supported"]
    assert listed(models=catalogue_with({"mine": {"max-output-tokens": 7}}))["mine"]["max_tokens"] == 7
    assert answer_models("/v1/models?lifecycle=gone").status == 400
    everything = listed("lifecycle=active,deprecated,retired")
    assert [ModelInfo.model_validate(entry).id for entry in everything.values()] == [
        m.dated_id for m in MODELS.values()
    ]


def test_every_model_in_service_has_a_release_date_a_price_and_a_cache_minimum():
    served = [model for model in MODELS.values() if model.lifecycle != "retired"]
    days = [model.released_on for model in served]
    assert all(days) and days == sorted(days, reverse=True)
    assert all(model.min_cached_tokens for model in served)
    assert [model.name for model in served if model.name not in LIST_PRICES] == ["claude-mythos-preview"]
