"""The tools, system prompt and parameters of a request, shown where they differ from the request before."""

from __future__ import annotations

from collections.abc import Callable

from ..protocol.exchange import Exchange
from ..protocol.values import as_dict, compact
from ..words import counted
from .page_blocks import Card, Spot, Tag, block_card, tool_card
from .page_steps import RequestStep, index_at, items_of
from .page_text import Redactor


class Setups:
    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        # For each tool and system block, the request that shows it in full.
        self._first_steps: dict[tuple[str, str], RequestStep] = {}

    def add(
        self, step: RequestStep, exchange: Exchange, before: Exchange | None, paths: list[tuple[str, ...]]
    ) -> dict[tuple[str, ...], Spot]:
        """Gives the cards by the paths that findings name."""
        spots: dict[tuple[str, ...], Spot] = {}
        data, earlier = exchange.params.data, before.params.data if before else {}
        summary = []
        makers: dict[str, Callable[[object, Redactor], Card]] = {"tools": tool_card, "system": block_card}
        for key, make in makers.items():
            flagged = {index_at(path, 1) or 0 for path in paths if path[0] == key}
            is_changed = data.get(key) != earlier.get(key)
            items = items_of(data.get(key))
            for index, item in enumerate(items if is_changed or flagged else ()):
                if is_changed or index in flagged:
                    card = self._card(step, key, item, make, in_full=index in flagged)
                    spots[key, str(index)] = card
                    step.setup.append(card)
            if key == "system" and len(items) == 1 and (key, "0") in spots:
                spots[key,] = spots[key, "0"]
            if is_changed or (flagged and items):
                name = counted(len(items), "tool") if key == "tools" else "system prompt"
                summary.append(f"{name} (changed)" if before and is_changed else name)
        others, earlier_others = (
            {key: value for key, value in side.items() if key not in (*makers, "container", "stream")}
            for side in (data, earlier)
        )
        if others != earlier_others and not exchange.unreadable:
            step.setup.append(Card("other", "parameters", passages=[self._redactor.json(others)]))
            spots |= {(key,): step.setup[-1] for key in others}
            model = self._redactor.label(exchange.params.model_id) or "parameters"
            summary.insert(0, "parameters (changed)" if before else model)
        step.setup_summary = " · ".join(summary)
        return spots

    def _card(
        self, step: RequestStep, key: str, item: object, make: Callable[[object, Redactor], Card], *, in_full: bool
    ) -> Card:
        first = self._first_steps.setdefault((key, compact(item)), step)
        if first is step or in_full:
            card = make(item, self._redactor)
        else:
            card = Card("other", "tool", self._redactor.label(as_dict(item).get("name", "")))
            card.tags.append(Tag(f"as in request {first.number}", link=first.anchor))
        card.label = "system" if key == "system" else card.label
        return card
