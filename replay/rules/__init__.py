"""The rulebook. Each family is one module, and importing it registers its rules."""

from importlib import import_module

from .registry import Rule, registered

# The API reports one error for a request. Where several rules trip, the earlier family speaks.
_ORDER = (
    "envelope",
    "clouds",
    "threads",
    "shape",
    "tools",
    "strict_schemas",
    "builtin_tools",
    "tool_references",
    "models",
    "parameters",
    "context_management",
    "converse",
    "content",
    "system_messages",
    "media",
    "batches",
    "citations",
    "pairing",
    "results",
    "programmatic",
    "server_tools",
    "thinking",
    "cache_markers",
    "cache_use",
    "retries",
    "replaying",
)
FAMILIES = tuple(import_module(f".{name}", __name__) for name in _ORDER)

# Where one mistake breaks two rules, the API gives the error of the first, though its family comes later.
_JUST_BEFORE = {"cache-on-ineligible-block": "text-empty", "ptc-only-tool-results": "tool-result-not-first"}


def _in_order() -> list[Rule]:
    rules = [rule for family in FAMILIES for rule in registered if rule.family == family.__name__]
    places: dict[str, float] = {rule.name: place for place, rule in enumerate(rules)}
    places |= {name: places[other] - 0.5 for name, other in _JUST_BEFORE.items()}
    return sorted(rules, key=lambda rule: places[rule.name])


RULES: dict[str, Rule] = {rule.name: rule for rule in _in_order()}
