"""The saved schema against the SDK that it was made from, and against others."""

import runpy
import subprocess
import sys
from typing import Annotated, Literal

import anthropic
import pytest
from support import ROOT, body, post, tool, user
from typing_extensions import Required, TypedDict

import replay
from replay.shapes import known, sdk_types
from replay.shapes.known import FEATURES
from replay.shapes.schema import from_text, merged

SAVED = from_text(known.SAVED_FILE.read_text("utf-8"))
needs_the_same_sdk = pytest.mark.skipif(
    anthropic.__version__ != SAVED.sdk_version,
    reason=f"the schema is that of anthropic {SAVED.sdk_version}; scripts/make_request_schema.py renews it",
)


@needs_the_same_sdk
def test_the_saved_schema_is_the_sdks():
    installed = sdk_types.installed_schema()
    to_text = runpy.run_path(str(ROOT / "scripts" / "make_request_schema.py"))["to_text"]
    assert to_text(installed) == known.SAVED_FILE.read_text("utf-8"), "run scripts/make_request_schema.py"
    assert installed == SAVED


def test_a_merged_shape_takes_what_either_takes():
    def with_keys(*required, **keys):
        return {"object": {"a": {"required": list(required), "keys": keys}}}

    old = with_keys("x", "y", x={"string": ["1"]}, y={"array": {"string": ["1"]}})
    new = with_keys("x", x={"string": ["2"], "null": True}, y={"array": {"string": True}}, z={"integer": True})
    assert merged(old, new) == with_keys(
        "x", x={"string": ["1", "2"], "null": True}, y={"array": {"string": True}}, z={"integer": True}
    )


def kinds_in(shape, place):
    for inner in (shape.get("array"), shape.get("map")):
        yield from kinds_in(inner, place) if isinstance(inner, dict) else ()
    for tag, variant in shape["object"].items() if isinstance(shape.get("object"), dict) else ():
        yield f"{place}:{tag}" if place else "request", variant["keys"]
        for key, inner in variant["keys"].items():
            yield from kinds_in(inner, key)


def test_each_beta_feature_is_in_the_schema_and_names_betas_of_the_sdk():
    schema = known.saved_schema()
    places = {(kind, key) for kind, keys in kinds_in(schema.bodies["messages"], "") for key in (None, *keys)}
    for feature in FEATURES:
        assert {(kind, feature.key) for kind in feature.kinds} <= places
        assert feature.betas[0] in schema.betas


@pytest.fixture
def install(monkeypatch):
    """Makes the installed SDK look like another release, whose stable requests have the given keys too."""

    def forget():
        known.widest_schema.cache_clear()
        sdk_types._object.cache_clear()

    def install(version, **keys):
        monkeypatch.setattr(anthropic, "__version__", version)
        monkeypatch.setattr(anthropic.types, "MessageCreateParams", TypedDict("Params", keys, total=False))
        monkeypatch.setattr(anthropic.types, "AnthropicBetaParam", str | Literal["teleport-2030-01-01"])
        forget()

    yield install
    forget()


class Teleport(TypedDict, total=False):
    type: Required[Literal["teleport_20300101"]]
    range: Required[Annotated[int, "metres"]]


NEWS = {
    "service_tier": Literal["flex"],
    "tools": list[Teleport],
    "novel": complex,
    "context_management": dict[str, object],
}


def rules_of(request):
    return [(finding.rule, finding.level) for finding in replay.check(request)]


@needs_the_same_sdk
def test_what_a_newer_sdk_knows_is_not_refused_and_the_rest_still_is(install):
    install("2.100.0", **NEWS)
    assert (
        rules_of(body(service_tier="flex", novel=[1], tools=[tool(), {"type": "teleport_20300101", "range": 1}])) == []
    )
    assert rules_of(body(service_tier="priority")) == [("field-value", "rejected")]
    assert rules_of(body(tools=[{"type": "teleport_20300101"}])) == [("field-required", "rejected")]
    with replay.MessagesAPI() as api:
        api.reply("a").reply("b")
        post(api.url, body(), anthropic_beta="teleport-2030-01-01")
        post(api.url, body(context_management={"edits": []}))
    assert api.findings == []


def test_an_older_sdk_changes_nothing(install):
    install("0.40.0", **NEWS)
    assert rules_of(body(service_tier="flex")) == [("field-value", "rejected")]


def test_a_newer_sdk_that_cannot_be_read_may_know_any_value(install):
    install("9.0.0", service_tier="NoSuchType")
    assert rules_of(body(service_tier="flex")) == [("field-value", "advice")]
    assert rules_of(body(max_tokens="1")) == [("field-type", "rejected")]


@needs_the_same_sdk
def test_judging_does_not_import_the_sdk():
    request = body(user({"type": "image", "source": {"type": "base64", "media_type": "image/bmp", "data": "AA=="}}))
    script = f"import replay, sys; print(replay.check({request})[0].rule, 'anthropic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["field-value", "False"]
