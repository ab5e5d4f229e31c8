"""A pydantic-ai agent. With --typed, its answer is a model, which it takes through a tool."""

import sys

from pydantic import BaseModel
from pydantic_ai import Agent, ToolOutput
from pydantic_ai.capabilities import NativeTool
from pydantic_ai.native_tools import CodeExecutionTool, WebSearchTool
from site_tools import FUNCTIONS, MODEL, QUESTION


class Verdict(BaseModel):
    can_pour: bool
    reasons: list[str]


agent = Agent(
    f"anthropic:{MODEL}",
    tools=FUNCTIONS,
    capabilities=[NativeTool(WebSearchTool()), NativeTool(CodeExecutionTool())],
    output_type=ToolOutput(Verdict, name="final_result") if "--typed" in sys.argv else str,
)
print(agent.run_sync(QUESTION).output)
