"""The loop matrix gives the same verdicts through a cloud as through the API."""

from contextlib import suppress

import anthropic
import loops
import pytest
from cloud_clients import PLATFORMS, sdk_client
from support import failing_rules

import replay

pytestmark = [
    pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"]),
    pytest.mark.parametrize("platform", ["bedrock", "vertex"]),
]


def run(api, platform, change, stream):
    with sdk_client(platform, api.url) as client:
        return loops.run(client, change, stream=stream, model=PLATFORMS[platform][3])


def skip_lost_signatures(cassette, stream):
    if stream and "thinking" in cassette and not loops.STREAMS_THINKING:
        pytest.skip("this SDK cannot stream thinking")


@pytest.mark.parametrize("bug", loops.BUGS)
def test_each_bug_trips_its_rule_and_no_other(bug, platform, stream):
    cassette, rule = loops.BUGS[bug]
    skip_lost_signatures(cassette, stream)
    with (
        pytest.raises(replay.FindingsError) as raised,
        replay.MessagesAPI(cassette) as api,
        suppress(anthropic.APIError),
    ):
        run(api, platform, bug, stream)
    assert failing_rules(raised.value.findings) == [rule]


@pytest.mark.parametrize("change", [change for change in loops.HARMLESS if change != "streaming"])
@pytest.mark.parametrize("cassette", sorted({cassette for cassette, _ in loops.BUGS.values()}))
def test_harmless_changes_pass(cassette, change, platform, stream):
    skip_lost_signatures(cassette, stream)
    with replay.MessagesAPI(cassette) as api:
        assert run(api, platform, change, stream)[-1].stop_reason == "end_turn"
