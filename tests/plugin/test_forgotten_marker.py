"""A test that has no fake and no key, as in CI, is told what it lacks."""

import pytest

TESTS = """
def test_faked(messages_api): pass

{marker}
def test_forgotten():
    anthropic.Anthropic(base_url=REAL_HOST).messages.create(**REQUEST)

def test_that_a_key_is_needed():
    with pytest.raises(TypeError, match="authentication"):
        test_forgotten()
"""


@pytest.mark.parametrize(("marker", "is_told"), [("", True), ("@pytest.mark.messages_live", False)])
def test_the_error_of_the_sdk_names_the_marker(marker, is_told, run_beside_host, host, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    result = run_beside_host(TESTS.format(marker=marker))
    result.assert_outcomes(passed=2, failed=1)
    assert ("messages-replay: this test has no fake" in result.stdout.str()) is is_told
    assert host.seen == []
