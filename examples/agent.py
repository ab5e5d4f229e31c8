"""A correct tool loop. It knows nothing of messages-replay."""

from concurrent.futures import ThreadPoolExecutor

import anthropic

PROJECT = {"type": "object", "properties": {"project_id": {"type": "string"}}, "required": ["project_id"]}
TOOLS = [
    {
        "name": "get_project_status",
        "description": "The phase, progress and next milestone of a construction project.",
        "input_schema": PROJECT,
    },
    {"name": "get_site_weather", "description": "Tomorrow's forecast for a project's site.", "input_schema": PROJECT},
    {"name": "get_permit_state", "description": "The state of a project's building permit.", "input_schema": PROJECT},
]
HANDLERS = {
    "get_project_status": lambda project_id: "Foundations, 80% done. The formwork passed inspection.",
    "get_site_weather": lambda project_id: "Dry, 14 °C, light wind.",
    "get_permit_state": lambda project_id: "Approved, valid until June.",
}
QUESTION = "Can project P-104 pour concrete tomorrow? Check its status, the weather and the permit."


def run_tool(call, handlers):
    result = {"type": "tool_result", "tool_use_id": call.id}
    try:
        return result | {"content": handlers[call.name](**call.input)}
    except Exception as error:
        # `repr`, because `str` of an exception can be empty, and the API refuses an empty error.
        return result | {"content": repr(error), "is_error": True}


def ask(client, question=QUESTION, tools=TOOLS, handlers=HANDLERS, max_rounds=50):
    messages = [{"role": "user", "content": question}]
    container = {}
    for _ in range(max_rounds):
        response = client.messages.create(
            model="claude-sonnet-5", max_tokens=1024, tools=tools, messages=messages, **container
        )
        if response.stop_reason == "end_turn":
            return "".join(block.text for block in response.content if block.type == "text")
        if response.stop_reason not in ("tool_use", "pause_turn"):
            raise RuntimeError(f"the model stopped on {response.stop_reason}")
        messages.append({"role": "assistant", "content": response.content})
        if getattr(response, "container", None):
            container = {"container": response.container.id}
        if calls := [block for block in response.content if block.type == "tool_use"]:
            with ThreadPoolExecutor() as pool:
                results = list(pool.map(lambda call: run_tool(call, handlers), calls))
            messages.append({"role": "user", "content": results})
    raise RuntimeError(f"no answer after {max_rounds} rounds")


if __name__ == "__main__":
    print(ask(anthropic.Anthropic()))
