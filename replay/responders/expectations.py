"""Goes once nothing imports it."""

from ..protocol.differ import affects_reply as affects_reply
