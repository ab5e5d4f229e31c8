"""LangChain's `create_agent` with `ChatBedrockConverse`. Flags: --stream."""

import sys

from langchain.agents import create_agent
from langchain_aws import ChatBedrockConverse
from site_tools import FUNCTIONS, MODEL, QUESTION

agent = create_agent(ChatBedrockConverse(model=f"us.anthropic.{MODEL}", region_name="us-east-1"), FUNCTIONS)
modes = ["values", "messages"] if "--stream" in sys.argv else ["values"]
events = agent.stream({"messages": [{"role": "user", "content": QUESTION}]}, stream_mode=modes)
*_, state = (event for mode, event in events if mode == "values")
print(state["messages"][-1].text)
