"""Dollars, against Anthropic's price list."""

import subprocess
import sys

import pytest

from replay.cost.prices import LIST_PRICES, total_usd, usd
from replay.protocol.models import MODELS

# Per million tokens: input, 5m write, 1h write, read, output.
PRICE_LIST = {
    "fable-5-2 mythos-5-2": (8, 10, 16, 0.20, 40),
    "fable-5-1 mythos-5-1": (10, 12.50, 20, 0.25, 50),
    "fable-5 mythos-5": (10, 12.50, 20, 1, 50),
    "opus-5-5": (4, 5, 8, 0.20, 20),
    "opus-5 opus-4-8 opus-4-7 opus-4-6 opus-4-5": (5, 6.25, 10, 0.50, 25),
    "sonnet-5-5": (2, 2.50, 4, 0.10, 10),
    "sonnet-5": (2, 2.50, 4, 0.20, 10),
    "sonnet-4-6 sonnet-4-5": (3, 3.75, 6, 0.30, 15),
    "haiku-5-5": (0.10, 0.125, 0.20, 0.01, 0.50),
    "haiku-4-5": (1, 1.25, 2, 0.10, 5),
}
RATES = {f"claude-{name}": rates for names, rates in PRICE_LIST.items() for name in names.split()}
SONNET = "claude-sonnet-5"
SOME = {"input_tokens": 1000, "output_tokens": 100}


def rates(model, count=1000, prices=None):
    written = {"cache_creation_input_tokens": count}
    usages = (
        {"input_tokens": count},
        written,
        written | {"cache_creation": {"ephemeral_1h_input_tokens": count}},
        {"cache_read_input_tokens": count},
        {"output_tokens": count},
    )
    return tuple(usd(usage, model, prices or {}) * 1e6 / count for usage in usages)


@pytest.mark.parametrize("model", RATES)
def test_each_model_has_its_listed_prices(model):
    assert rates(model) == pytest.approx(RATES[model])
    assert usd({"server_tool_use": {"web_search_requests": 1000}}, model, {}) == pytest.approx(10)


def test_the_list_above_covers_every_model_with_a_published_price():
    active = {name for name, model in MODELS.items() if model.lifecycle == "active"}
    assert active - RATES.keys() == {"claude-opus-5-6", "claude-sonnet-5-6"}


@pytest.mark.parametrize("count", [1000, 60_000])
def test_the_prices_agree_with_genai_prices(count):
    genai = pytest.importorskip("genai_prices", minversion="0.4")
    counts = genai.Usage(
        input_tokens=4 * count,
        cache_write_tokens=2 * count,
        cache_write_1h_tokens=count,
        cache_read_tokens=count,
        output_tokens=count,
    )
    usage = {
        "input_tokens": count,
        "cache_creation_input_tokens": 2 * count,
        "cache_creation": {"ephemeral_1h_input_tokens": count},
        "cache_read_input_tokens": count,
        "output_tokens": count,
    }
    # It lacks two of the models, and Claude 2 had no cache.
    skipped = ("claude-mythos-5", "claude-mythos-5-1", "claude-2", "claude-2.0", "claude-2.1")
    for model in sorted(LIST_PRICES.keys() - skipped):
        for speed in ("standard", "fast") if LIST_PRICES[model].fast else ("standard",):
            theirs = genai.calc_price(counts, model, provider_id="anthropic", price_context={"speed": speed})
            assert usd(usage | {"speed": speed}, model, {}) == pytest.approx(float(theirs.total_price)), model


def test_fast_mode_and_us_inference_multiply_every_token_and_no_search():
    usage = SOME | {"cache_read_input_tokens": 1000, "server_tool_use": {"web_search_requests": 1}}
    standard = 0.005 + 0.0025 + 0.0005
    assert usd(usage | {"speed": "fast"}, "claude-opus-5", {}) == pytest.approx(2 * standard + 0.01)
    both = usage | {"speed": "fast", "inference_geo": "us"}
    assert usd(both, "claude-opus-5", {}) == pytest.approx(2.2 * standard + 0.01)


@pytest.mark.parametrize("model", sorted(RATES.keys() - {"claude-haiku-5-5", "claude-sonnet-4-5"}))
def test_a_long_prompt_costs_the_same_for_each_token(model):
    assert rates(model, 500_000) == pytest.approx(RATES[model])


def test_haiku_5_5_costs_more_beyond_100_000_tokens():
    assert rates("claude-haiku-5-5", 100_000) == pytest.approx(RATES["claude-haiku-5-5"])
    assert rates("claude-haiku-5-5", 100_001)[:4] == pytest.approx((0.50, 0.625, 1, 0.05))
    long_prompt = {"cache_read_input_tokens": 200_000, "output_tokens": 1000}
    assert usd(long_prompt, "claude-haiku-5-5", {}) == pytest.approx(0.2 * 0.05 + 0.001 * 2.50)


@pytest.mark.parametrize("model", ["us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5@20251001"])
def test_a_clouds_name_for_a_model(model):
    assert rates(model) == pytest.approx(RATES["claude-haiku-4-5"])


@pytest.mark.parametrize("model", ["claude-opus-9", "claude-sonnet-5-9", "my-model", ""])
def test_an_unknown_model_is_never_free(model):
    assert usd(SOME, model, {}) is None
    assert usd({}, model, {}) is None
    assert total_usd([0.5, usd(SOME, model, {})]) is None


def test_own_prices_come_first():
    assert rates("claude-haiku-4-5-20251001", prices={"claude-haiku-4-5": {"input": 4, "output": 7}}) == pytest.approx(
        (4, 5, 8, 0.4, 7)
    )
    own = {"input": 1, "cache-write-5m": 2, "cache-write-1h": 3, "cache-read": 4, "output": 5}
    assert rates("my-model", prices={"my-model": own}) == pytest.approx((1, 2, 3, 4, 5))


def test_what_else_in_a_usage_bears_on_its_price():
    assert usd(SOME | {"service_tier": "batch"}, SONNET, {}) == pytest.approx(0.0015)
    assert usd(SOME | {"inference_geo": "us"}, SONNET, {}) == pytest.approx(0.0033)
    assert usd(SOME | {"speed": "fast"}, SONNET, {}) is None
    assert usd({"input_tokens": -5, "output_tokens": "many"}, SONNET, {}) == 0
    steps = [{"type": "message"}, {"type": "compaction"}, {"type": "advisor_message", "model": "claude-opus-5"}]
    assert usd(SOME | {"iterations": [step | SOME for step in steps]}, SONNET, {}) == pytest.approx(0.0135)


def test_pricing_uses_no_network():
    program = """
import sys, threading
events = []
online = ("socket.connect", "socket.getaddrinfo", "socket.sendto")
sys.addaudithook(lambda name, _: name in online and events.append(name))
from replay.cost.prices import usd
print(usd({"input_tokens": 500_000}, "claude-sonnet-5", {}), usd({}, "my-model", {}), events, threading.active_count())
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stdout == "1.0 None [] 1\n"
