"""One task for the loop in `agent.py`, with tools for the classic way and for the programmatic way."""

import json

QUESTION = "Which customers owe more than $1,000 on overdue invoices?"


def make_ledger():
    """Twelve customers with 100 invoices each."""
    return {
        f"C-{customer:02}": [
            {"number": f"{customer:02}-{n:03}", "usd": 100 + 15 * customer + n, "overdue": n in (0, 10, 20, 30)}
            for n in range(100)
        ]
        for customer in range(1, 13)
    }


def handlers(ledger):
    return {
        "list_customers": lambda: json.dumps(list(ledger)),
        "get_invoices": lambda customer: json.dumps(ledger[customer]),
    }


CLASSIC_TOOLS = [
    {
        "name": "list_customers",
        "description": "The ids of all customers, as a JSON list.",
        "input_schema": {"type": "object", "properties": {}},
    },
    {
        "name": "get_invoices",
        "description": "A customer's invoices, as a JSON list of objects with `number`, `usd` and `overdue`.",
        "input_schema": {"type": "object", "properties": {"customer": {"type": "string"}}, "required": ["customer"]},
    },
]
PROGRAMMATIC_TOOLS = [
    {"type": "code_execution_20260120", "name": "code_execution"},
    *(tool | {"allowed_callers": ["code_execution_20260120"]} for tool in CLASSIC_TOOLS),
]
