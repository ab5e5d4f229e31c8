"""The Python SDK's tool runner. Flags: --stream, --no-thread."""

import sys

import anthropic
from site_tools import CALLERS, FUNCTIONS, MODEL, QUESTION, SERVER_TOOLS

runner = anthropic.Anthropic().beta.messages.tool_runner(
    model=MODEL,
    max_tokens=1024,
    tools=[*(anthropic.beta_tool(function, allowed_callers=CALLERS) for function in FUNCTIONS), *SERVER_TOOLS],
    messages=[{"role": "user", "content": QUESTION}],
    stream="--stream" in sys.argv,
    **({"thread": False} if "--no-thread" in sys.argv else {}),
)
print("".join(block.text for block in runner.until_done().content if block.type == "text"))
