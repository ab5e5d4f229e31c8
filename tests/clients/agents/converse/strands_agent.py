"""Strands' `Agent` with `BedrockModel`, which uses Converse. Flags: --whole."""

import sys

from site_tools import FUNCTIONS, MODEL, QUESTION
from strands import Agent, tool
from strands.models import BedrockModel

model = BedrockModel(model_id=f"us.anthropic.{MODEL}", region_name="us-east-1", streaming="--whole" not in sys.argv)
print(Agent(model=model, tools=[*map(tool, FUNCTIONS)], callback_handler=None)(QUESTION))
