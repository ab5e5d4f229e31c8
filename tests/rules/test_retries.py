from contextlib import suppress

import anthropic
import pytest
from cloud_clients import sdk_client
from support import body, post

import replay


@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 409, 413, 429, 500, 504, 529])
def test_any_error_is_the_sdks_own_class(status, tmp_path):
    with replay.MessagesAPI() as api:
        api.fault(replay.error(status, "No.", code="why")).reply("ok").save(tmp_path / "error.yaml")
        post(api.url, body())
    with replay.MessagesAPI(tmp_path / "error.yaml") as api, pytest.raises(anthropic.APIStatusError) as raised:
        api.client.with_options(max_retries=0).messages.create(**body())
    assert type(raised.value) is not anthropic.APIStatusError and raised.value.status_code == status
    assert (raised.value.body["error"]["message"], raised.value.body["error"]["details"]) == (
        "No.",
        {"error_code": "why"},
    )


def test_a_status_that_is_no_error_is_refused():
    with pytest.raises(replay.ReplayError, match="from 400 to 599"):
        replay.error(200)


def test_a_429_always_says_how_long_to_wait():
    with replay.MessagesAPI() as api:
        api.fault(replay.rate_limited()).fault(replay.overloaded(retry_after=29.5)).reply("ok")
        first, second = post(api.url, body()).headers, post(api.url, body()).headers
    assert (first["retry-after"], second["retry-after"], second.get("retry-after-ms")) == ("1", "30", None)


def test_the_sdks_own_retries_pass_without_the_wait():
    with replay.MessagesAPI() as api:
        api.fault(replay.rate_limited(2, retry_after=3000)).reply("ok").client.messages.create(**body())
    assert ([request.status for request in api.requests], api.findings) == ([429, 429, 200], [])


@pytest.mark.parametrize(("waits", "found"), [(0, ["retry-after-ignored"]), (29, ["retry-after-ignored"]), (30, [])])
def test_a_loop_around_the_sdk_is_held_to_the_wait(waits, found):
    with suppress(replay.FindingsError), replay.MessagesAPI() as api:
        client = api.fault(replay.rate_limited(retry_after=30)).reply("ok").client.with_options(max_retries=0)
        with pytest.raises(anthropic.RateLimitError):
            client.messages.create(**body())
        api.clock.advance(waits)
        client.messages.create(**body())
    assert [finding.rule for finding in api.findings] == found


def test_a_loop_that_prefers_milliseconds_as_the_sdk_does_is_told_the_true_wait(messages_api):
    messages_api.fault(replay.rate_limited(retry_after=30)).reply("ok")
    client = anthropic.Anthropic(max_retries=0)
    with pytest.raises(anthropic.RateLimitError) as raised:
        client.messages.create(**body())
    headers = raised.value.response.headers
    assert (headers.get("retry-after-ms"), headers["retry-after"]) == (None, "30")
    messages_api.clock.advance(30)
    client.messages.create(**body())


@pytest.mark.parametrize("other", [{"region": "europe-west1"}, {"access_token": "another-dummy-token"}])
def test_another_region_or_account_need_not_wait(other):
    with replay.MessagesAPI() as api:
        api.fault(replay.rate_limited(retry_after=30)).reply("ok")
        with pytest.raises(anthropic.RateLimitError):
            sdk_client("vertex", api.url, max_retries=0).messages.create(**body())
        assert sdk_client("vertex", api.url, **other).messages.create(**body()).content[0].text == "ok"


def test_another_model_need_not_wait():
    with replay.MessagesAPI() as api:
        post(api.fault(replay.overloaded(retry_after=30)).reply("ok").url, body())
        assert post(api.url, body(model="claude-haiku-4-5")).status_code == 200


def test_warming_the_cache_uses_no_reply():
    with replay.MessagesAPI() as api:
        warm = api.reply("ok").client.messages.create(**body(max_tokens=0))
        assert (warm.content, warm.stop_reason, warm.usage.output_tokens) == ([], "max_tokens", 0)
        assert api.client.messages.create(**body()).content[0].text == "ok"


@pytest.mark.parametrize(("waits", "found"), [((0, 40, 0), ["retry-after-ignored"]), ((0, 40, 0, 0), [])])
def test_one_early_retry_is_told_from_a_second_worker(waits, found):
    with suppress(replay.FindingsError), replay.MessagesAPI() as api:
        api.fault(replay.rate_limited(2, retry_after=30)).reply_with(lambda _: "ok", repeat=True)
        for wait in waits:
            post(api.url, body())
            api.clock.advance(wait)
    assert [finding.rule for finding in api.findings] == found
