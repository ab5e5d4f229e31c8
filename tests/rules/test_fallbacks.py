"""Which models may stand in for another, and how the credit of a refusal is redeemed."""

from contextlib import suppress

import pytest
from rule_cases import FOUND, SEARCH, SEARCHING
from support import assistant, body, post

import replay

CREDIT = "fallback-credit-2026-07-01"
FALLBACKS = "server-side-fallback-2026-07-01"


@pytest.mark.parametrize(
    ("model", "fallbacks", "status"),
    [
        ("claude-opus-5", [{"model": "claude-opus-4-8"}], 200),
        ("claude-opus-5", [{"model": "claude-opus-9"}], 200),
        ("claude-opus-5", [{"model": "claude-sonnet-5"}], 400),
        ("claude-haiku-5-5", "default", 200),
        ("claude-haiku-5-5", [{"model": "claude-sonnet-5"}], 400),
    ],
)
def test_a_fallback_must_be_permitted(model, fallbacks, status):
    with replay.MessagesAPI(expect=["fallback-not-permitted"] * (status == 400)) as api:
        if status == 200:
            api.reply("ok")
        assert post(api.url, body(model=model, fallbacks=fallbacks), anthropic_beta=FALLBACKS).status_code == status


def retry(*, refused=(), append=False, wait=0, betas=CREDIT, mode="strict", status, **fields):
    """Redeems the token of a refusal that held `refused`, and gives the findings."""
    with replay.MessagesAPI(expect=["fallback-credit-mismatch"] * (status == 400)) as api:
        api.reply(*refused, stop_reason="refusal")
        if status == 200:
            api.reply("ok")
        request = body("Hi", model="claude-fable-5", tools=[SEARCH])
        refusal = post(api.url, request, anthropic_beta=f"{CREDIT},{FALLBACKS}").json()
        api.clock.advance(wait)
        token = {"token": refusal["stop_details"]["fallback_credit_token"], "mode": mode}
        request |= {"model": "claude-opus-4-8", "fallback_credit_token": token}
        request["messages"] += [assistant(*refusal["content"] or ["Well,"])] * append
        assert post(api.url, request | fields, anthropic_beta=betas).status_code == status
    return api.findings


@pytest.mark.parametrize(
    "options",
    [
        {"max_tokens": 10, "wait": 290},
        {"refused": ["Well,"]},
        {"refused": [SEARCHING, FOUND, "Well,"], "append": True},
        {"system": "Be brief.", "mode": "best_effort"},
    ],
    ids=["free-fields", "from-the-start", "continued", "best-effort"],
)
def test_a_token_is_redeemed(options):
    assert retry(status=200, **options) == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"tools": []}, "does not match"),
        ({"messages": [{"role": "user", "content": "Hello"}]}, "does not match"),
        ({"betas": f"{CREDIT},context-1m-2025-08-07"}, "does not match"),
        ({"wait": 301}, "expired"),
        ({"append": True}, "does not allow an appended"),
        ({"refused": [SEARCHING, FOUND, "Well,"]}, "by continuing"),
        ({"model": "claude-sonnet-5"}, "not a permitted fallback"),
    ],
)
def test_a_token_is_refused(options, words):
    assert words in retry(status=400, **options)[0].message


@pytest.mark.parametrize(
    ("changes", "wait", "status"),
    [
        ({}, 0, {"type": "redeemed"}),
        ({"system": "Be brief."}, 0, {"type": "not_applied", "reason": "body_mismatch"}),
        ({}, 301, {"type": "not_applied", "reason": "expired"}),
        ({"model": "claude-sonnet-5"}, 0, {"type": "not_applied", "reason": "invalid_target_model"}),
        ({"fallback_credit_token": "from-elsewhere"}, 0, None),
    ],
)
def test_the_usage_says_what_became_of_the_token(changes, wait, status):
    with replay.MessagesAPI().reply(stop_reason="refusal").reply("ok") as api:
        # The beta for server-side fallback grants a token too.
        refusal = post(api.url, body(model="claude-fable-5"), anthropic_beta=FALLBACKS).json()
        api.clock.advance(wait)
        token = {"token": refusal["stop_details"]["fallback_credit_token"], "mode": "best_effort"}
        request = body(model="claude-opus-5", fallback_credit_token=token) | changes
        usage = post(api.url, request, anthropic_beta=FALLBACKS).json()["usage"]
    assert usage.get("fallback_credit") == (status and {"status": status})


def test_a_client_may_give_up_an_expired_token_step_by_step():
    with replay.MessagesAPI().reply("Well,", stop_reason="refusal").reply("ok") as api:
        refusal = post(api.url, body("Hi", model="claude-fable-5"), anthropic_beta=CREDIT).json()
        api.clock.advance(301)
        plain = body("Hi", model="claude-opus-4-8")
        unchanged = plain | {"fallback_credit_token": refusal["stop_details"]["fallback_credit_token"]}
        continued = unchanged | {"messages": [*plain["messages"], assistant(*refusal["content"])]}
        statuses = [post(api.url, each, anthropic_beta=CREDIT).status_code for each in (continued, unchanged, plain)]
    assert statuses == [400, 400, 200]
    assert [finding.level for finding in api.findings] == ["advice", "advice"]


def verdicts(request, beta=FALLBACKS):
    with suppress(replay.FindingsError), replay.MessagesAPI().reply("ok") as api:
        post(api.url, request, anthropic_beta=beta)
    return [(finding.rule, finding.level) for finding in api.findings if finding.rule != "turns-unplayed"]


@pytest.mark.parametrize(
    ("model", "fallback", "level"),
    [("claude-sonnet-5-5", "claude-sonnet-5", "advice"), ("claude-opus-5-6", "claude-opus-4-7", "rejected")],
)
def test_a_fallback_must_take_system_messages(model, fallback, level):
    request = body("Hi", {"role": "system", "content": "Be brief."}, model=model)
    assert verdicts(request) == []
    assert verdicts(request | {"fallbacks": [{"model": fallback}]}) == [("system-message-unsupported", level)]


def test_a_model_that_is_newer_than_the_lists_may_be_a_fallback():
    assert verdicts(body(model="claude-fable-5-2", fallbacks=[{"model": "claude-opus-5-6"}])) == []


def test_only_the_first_beta_hands_the_requests_thinking_on_unchanged():
    fallback, first_beta = {"model": "claude-sonnet-5"}, "server-side-fallback-2026-06-01"
    request = body(model="claude-sonnet-5-5", thinking={"type": "between_tools"}, fallbacks=[fallback])
    assert verdicts(request) == []
    assert verdicts(request, first_beta) == [("thinking-type-unsupported", "rejected")]
    assert verdicts(request | {"fallbacks": [fallback | {"thinking": {"type": "disabled"}}]}, first_beta) == []
