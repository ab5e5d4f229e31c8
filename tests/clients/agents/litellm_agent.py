"""The usual OpenAI-style loop over litellm, which has no loop of its own."""

import json

import litellm
from site_tools import CALLERS, FUNCTIONS, MODEL, QUESTION, SERVER_TOOLS

PARAMETERS = {"type": "object", "properties": {"project_id": {"type": "string"}}, "required": ["project_id"]}
HANDLERS = {function.__name__: function for function in FUNCTIONS}
TOOLS = [
    {
        "type": "function",
        "function": {"name": name, "description": function.__doc__, "parameters": PARAMETERS},
        "allowed_callers": CALLERS,
    }
    for name, function in HANDLERS.items()
]


def result_of(call):
    message = {"role": "tool", "tool_call_id": call.id}
    try:
        return message | {"content": HANDLERS[call.function.name](**json.loads(call.function.arguments))}
    except Exception as error:
        return message | {"content": f"Error: {error!r}", "is_error": True}


messages = [{"role": "user", "content": QUESTION}]
while True:
    response = litellm.completion(f"anthropic/{MODEL}", messages, tools=[*TOOLS, *SERVER_TOOLS], max_tokens=1024)
    choice = response.choices[0]
    if choice.finish_reason != "tool_calls":
        break
    # litellm lists the server's own calls among the client's.
    calls = [call for call in choice.message.tool_calls if not call.id.startswith("srvtoolu_")]
    messages += [choice.message, *map(result_of, calls)]
print(choice.message.content)
