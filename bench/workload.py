"""The one conversation that every contender plays, and the loop that plays it through the real SDK."""

import json
import random
from dataclasses import dataclass

import anthropic

MODEL = "claude-sonnet-5"
PROMPT = "Read every page of the site diary, then say what delayed the project."
TOOL = "read_diary_page"
FIELDS = {
    "model": MODEL,
    "max_tokens": 1024,
    # One marker that stays put, and the automatic one, which follows the end of the history.
    "system": [
        {
            "type": "text",
            "text": "You audit construction projects. Rely on the diary alone, and name the page of each fact. " * 60,
            "cache_control": {"type": "ephemeral"},
        }
    ],
    "cache_control": {"type": "ephemeral"},
    "tools": [
        {
            "name": TOOL,
            "description": "One page of the site diary.",
            "input_schema": {"type": "object", "properties": {"page": {"type": "integer"}}, "required": ["page"]},
        }
    ],
}

_ENTRIES_PER_PAGE = 33
_WORDS = ["crane", "concrete", "rain", "permit", "delivery", "late", "crew", "poured", "inspected", "scaffold"]


def _diary_page(number: int, variant: int) -> str:
    """JSON in a string, as tools often give, so that the wire format has quotes to escape."""
    pick = random.Random(f"{number}/{variant}")
    entries = [
        {"entry": entry, "hours": pick.randint(1, 12), "note": " ".join(pick.choices(_WORDS, k=13))}
        for entry in range(_ENTRIES_PER_PAGE)
    ]
    return json.dumps(entries)


def _response(number: int, variant: int, *, is_last: bool) -> dict:
    call = {
        "type": "tool_use",
        "id": f"toolu_01Bench{variant:03d}{number:014d}",
        "name": TOOL,
        "input": {"page": number},
    }
    call["caller"] = {"type": "direct"}
    words = {"type": "text", "text": "Rain delayed it." if is_last else f"Reading page {number}."}
    return {
        "id": f"msg_01Bench{number:017d}",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": [words] if is_last else [words, call],
        "stop_reason": "end_turn" if is_last else "tool_use",
        "stop_sequence": None,
        "usage": {"input_tokens": 1500 * (number + 1), "output_tokens": 60},
    }


@dataclass(frozen=True)
class Conversation:
    responses: list[dict]
    pages: list[str]

    @classmethod
    def of(cls, requests: int, variant: int = 0) -> "Conversation":
        """Variants are of one size, and differ in every call and result."""
        responses = [_response(number, variant, is_last=number == requests - 1) for number in range(requests)]
        return cls(responses, [_diary_page(number, variant) for number in range(requests - 1)])

    def play(self, client: anthropic.Anthropic) -> list[dict]:
        """Gives the final history."""
        messages = [{"role": "user", "content": PROMPT}]
        while True:
            response = client.messages.create(**FIELDS, messages=messages)
            # Plain dicts keep the floor low: the SDK would convert its own objects again with every request.
            messages.append({"role": "assistant", "content": [block.to_dict() for block in response.content]})
            if response.stop_reason != "tool_use":
                return messages
            results = [
                {"type": "tool_result", "tool_use_id": block.id, "content": self.pages[block.input["page"]]}
                for block in response.content
                if block.type == "tool_use"
            ]
            messages.append({"role": "user", "content": results})

    def verify(self, history: list[dict], contender: str) -> None:
        """Every answer must have come, in order. A contender may add fields of its own to a block."""
        keys = ("type", "text", "id", "name", "input")
        got, wanted = (
            [[[block.get(key) for key in keys] for block in message["content"]] for message in messages]
            for messages in (history[1::2], self.responses)
        )
        if got != wanted:
            raise RuntimeError(f"{contender} did not give the conversation's {len(wanted)} answers in order")
