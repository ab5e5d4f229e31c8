"""A loop that answers only the first call of a response, and hides the API's error."""

import anthropic
from agent import HANDLERS, QUESTION, TOOLS, run_tool


def ask(client):
    messages = [{"role": "user", "content": QUESTION}]
    while True:
        try:
            response = client.messages.create(model="claude-sonnet-5", max_tokens=1024, tools=TOOLS, messages=messages)
        except anthropic.APIError:
            return "Sorry, something went wrong."
        if response.stop_reason != "tool_use":
            return response.content[0].text
        call = next(block for block in response.content if block.type == "tool_use")
        messages.append({"role": "assistant", "content": response.content})
        messages.append({"role": "user", "content": [run_tool(call, HANDLERS)]})


if __name__ == "__main__":
    print(ask(anthropic.Anthropic()))
