"""Writes the bundled cassettes that are too long to write by hand. All their data is made up."""

import json
import random
from pathlib import Path

from replay.cassette.yaml_writer import to_yaml

SCHEMA_COMMENT = "# yaml-language-server: $schema=../schemas/cassette.schema.json\n"
FOLDER = Path(__file__).parent.parent / "cassettes"
MODEL = {"model": "claude-sonnet-5", "max_tokens": 4096}
MONTH = "2026-11"
WORKING_DAYS = [day for day in range(1, 31) if day % 7 not in (0, 1)]
# The share of days that are split between two tasks.
SPLIT_DAYS = 0.22
TASKS = ["site survey", "design review", "load calculations", "drawings", "inspection", "client meeting"]


def tool(name, description, required, **properties):
    schema = {key: {"type": "string", "description": text} for key, text in properties.items()}
    input_schema = {"type": "object", "properties": schema, "required": required}
    return {"name": name, "description": description, "input_schema": input_schema}


def cassette(description, turns):
    return {"version": 1, "origin": "scripted", "description": description, "turns": turns}


def timesheet(employee):
    rng = random.Random(employee)
    busy = rng.uniform(0.55, 0.98)
    entries = [
        {
            "date": f"{MONTH}-{day:02}",
            "project": f"P-{rng.randrange(100, 130)}",
            "task": rng.choice(TASKS),
            "hours": hours,
            "billable": rng.random() < busy,
        }
        for day in WORKING_DAYS
        for hours in ((4, 4) if rng.random() < SPLIT_DAYS else (8,))
    ]
    return {"employee_id": employee, "available_hours": 8 * len(WORKING_DAYS), "entries": entries}


def utilisation(sheet):
    return sum(entry["hours"] for entry in sheet["entries"] if entry["billable"]) / sheet["available_hours"]


SHEETS = [timesheet(f"E-{number:02}") for number in range(1, 41)]
UNDER = [sheet["employee_id"] for sheet in SHEETS if utilisation(sheet) < 0.7]
ANSWER = f"{len(UNDER)} of the 40 engineers were under 70% utilisation: {', '.join(UNDER)}."
QUESTION = [{"role": "user", "content": "Which of our engineers were under 70% utilisation in November 2026?"}]
HOURS_TOOLS = [
    tool("list_employees", "The ids of the employees in a role.", [], role="Such as engineer."),
    tool(
        "get_employee_hours",
        "One employee's timesheet for a month, as JSON.",
        ["employee_id"],
        employee_id="Such as E-07.",
        month="As YYYY-MM.",
    ),
]
LIST_CALL = {"name": "list_employees", "input": {"role": "engineer"}}
LIST_RESULT = json.dumps([sheet["employee_id"] for sheet in SHEETS])
HOURS_CALLS = [
    {"name": "get_employee_hours", "input": {"employee_id": sheet["employee_id"], "month": MONTH}} for sheet in SHEETS
]
HOURS_RESULTS = [json.dumps(sheet, separators=(",", ":")) for sheet in SHEETS]
SCRIPT = f"""\
employees = json.loads(await list_employees(role="engineer"))
sheets = await asyncio.gather(*(get_employee_hours(employee_id=e, month="{MONTH}") for e in employees))
for sheet in map(json.loads, sheets):
    if sum(e["hours"] for e in sheet["entries"] if e["billable"]) < 0.7 * sheet["available_hours"]:
        print(sheet["employee_id"])
"""


def classic():
    request = MODEL | {"tools": HOURS_TOOLS, "messages": QUESTION}
    rounds = zip(HOURS_CALLS, HOURS_RESULTS, strict=True)
    return cassette(
        "Which of 40 engineers were under 70% utilisation, with one call to a request.",
        [
            {"request": request, "response": [LIST_CALL], "results": [LIST_RESULT]},
            *({"response": [call], "results": [result]} for call, result in rounds),
            {"response": ANSWER},
        ],
    )


def programmatic():
    tools = [{"type": "code_execution_20260120", "name": "code_execution"}]
    tools += [entry | {"allowed_callers": ["code_execution_20260120"]} for entry in HOURS_TOOLS]
    script = {"type": "server_tool_use", "name": "code_execution", "input": {"code": SCRIPT}}
    output = {"type": "code_execution_result", "stdout": "\n".join(UNDER), "stderr": "", "return_code": 0}
    return cassette(
        "The same 41 calls, made by a script in a container.",
        [
            {
                "request": MODEL | {"tools": tools, "messages": QUESTION},
                "response": [script, LIST_CALL | {"from_code": True}],
                "results": [LIST_RESULT],
            },
            {"response": [call | {"from_code": True} for call in HOURS_CALLS], "results": HOURS_RESULTS},
            {"response": [{"type": "code_execution_tool_result", "content": output | {"content": []}}, ANSWER]},
        ],
    )


QUESTIONS = {
    "permit_state": "Which tool tells me whether the council has approved the building permit for one of our projects?",
    "site_weather": (
        "We want to pour concrete this week. Which tool gives me the weather at the site for the next few days?"
    ),
    "crew_roster": (
        "I need to know who is working on one of our sites today, and in which trade. Which tool should I use for that?"
    ),
    "invoice_list": (
        "A client says that we billed them twice for one job. Which tool lists the invoices of their project?"
    ),
    "delivery_schedule": (
        "The steel for the second floor has still not arrived. Which tool shows when the next delivery is due?"
    ),
    "inspection_log": "Which tool tells me whether the formwork passed its last inspection, and who signed it off?",
    "drawing_revisions": "The crew may be using an old drawing. Which tool shows the latest revision of each one?",
    "milestone_dates": "The owner asks when the roof will be finished. Which tool has the dates of the milestones?",
}


def cached_tools():
    """The texts are sized so that the estimates match a published run: 3,305 tokens of tools, and 1,260 of the rest."""
    subjects = "project_status site_weather permit_state crew_roster budget_report invoice_list delivery_schedule"
    subjects += " inspection_log incidents equipment drawing_revisions change_orders"
    subjects += " supplier_contacts milestone_dates"
    tools = [
        tool(
            f"get_{subject}",
            f"Look up the {subject.replace('_', ' ')} of one construction project, as it stands today or as it stood "
            "on an earlier date. Use it only when the answer depends on the records of a particular project, and "
            "never for general advice. It reads records and changes nothing. An unknown project gives an error.",
            ["project_id"],
            project_id="The project's id, such as P-104.",
            as_of="A date, as YYYY-MM-DD. Leave it out for today.",
        )
        for subject in subjects.split()
    ]
    tools[-1]["cache_control"] = {"type": "ephemeral"}
    turns = [
        {
            "request": MODEL | {"tools": tools, "messages": [{"role": "user", "content": question}]},
            "response": f"Use `get_{subject}`, with the project's id.",
        }
        for subject, question in QUESTIONS.items()
    ]
    return cassette("Eight separate questions over the same 14 tools, with a cache marker on the last tool.", turns)


def texts():
    made = {"utilisation-classic": classic(), "utilisation-programmatic": programmatic()}
    made["cached-tools-eight-questions"] = cached_tools()
    return {name: SCHEMA_COMMENT + to_yaml(data, shared_from_depth=4) for name, data in made.items()}


if __name__ == "__main__":
    for name, text in texts().items():
        (FOLDER / f"{name}.yaml").write_bytes(text.encode())
