"""LangChain's `create_agent`. Flags: --stream, --container."""

import sys

from langchain.agents import create_agent
from langchain.tools import tool
from langchain_anthropic import ChatAnthropic
from site_tools import CALLERS, FUNCTIONS, MODEL, QUESTION, SERVER_TOOLS

options = {"reuse_last_container": True} if "--container" in sys.argv else {}
model = ChatAnthropic(model=MODEL, max_tokens=1024, streaming="--stream" in sys.argv, **options)
tools = [tool(function, extras={"allowed_callers": CALLERS}) for function in FUNCTIONS]
state = create_agent(model, [*tools, *SERVER_TOOLS]).invoke({"messages": [{"role": "user", "content": QUESTION}]})
print(state["messages"][-1].text)
