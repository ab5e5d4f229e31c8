"""The rulebook. Each family is one module, and importing it registers its rules."""

from . import (
    cache_markers,
    cache_use,
    content,
    envelope,
    model_limits,
    pairing,
    programmatic,
    replaying,
    results,
    server_tools,
    shape,
    thinking,
    threads,
    tools,
)
from .registry import Rule, registered

# The API reports one error for a request. Where several rules trip, the earlier family speaks.
FAMILIES = (
    envelope,
    threads,
    shape,
    tools,
    model_limits,
    content,
    pairing,
    results,
    programmatic,
    server_tools,
    thinking,
    cache_markers,
    cache_use,
    replaying,
)

RULES: dict[str, Rule] = {
    rule.name: rule for family in FAMILIES for rule in registered if rule.family == family.__name__
}
