"""The rulebook. Each family is one module, and importing it registers its rules."""

from importlib import import_module
from importlib.util import find_spec

from .registry import Rule, registered

# The API reports one error for a request. Where several rules trip, the earlier family speaks.
_ORDER = (
    "envelope",
    "threads",
    "shape",
    "shape_limits",
    "betas",
    "tools",
    "schemas",
    "builtin_tools",
    "toolsets",
    "model_limits",
    "parameters",
    "context_management",
    "content",
    "media",
    "citations",
    "pairing",
    "results",
    "programmatic",
    "server_tools",
    "thinking",
    "cache_markers",
    "cache_use",
    "replaying",
)
FAMILIES = tuple(import_module(f".{name}", __name__) for name in _ORDER if find_spec(f".{name}", __name__))

RULES: dict[str, Rule] = {
    rule.name: rule for family in FAMILIES for rule in registered if rule.family == family.__name__
}
