"""The same question answered in the classic way and in the programmatic way. Run it with `pytest examples`."""

import subprocess
import sys

import agent
import overdue_invoices as task

import replay
from replay import call

SCRIPT = """
customers = json.loads(await list_customers({}))
invoices = await asyncio.gather(*(get_invoices({"customer": customer}) for customer in customers))
for customer, text in zip(customers, invoices):
    owed = sum(invoice["usd"] for invoice in json.loads(text) if invoice["overdue"])
    if owed > 1000:
        print(customer, owed)
"""


def ask_classic(api, ledger):
    """The model calls the tools itself, and reads every invoice."""
    api.reply(call("list_customers")).reply(*(call("get_invoices", customer=customer) for customer in ledger))
    api.reply("These customers do.")
    agent.ask(api.client, task.QUESTION, task.CLASSIC_TOOLS, task.handlers(ledger))


def ask_programmatic(api, ledger):
    """The model writes a script, and reads only what that prints."""
    api.run_code(SCRIPT).reply("These customers do.")
    agent.ask(api.client, task.QUESTION, task.PROGRAMMATIC_TOOLS, task.handlers(ledger))
    return api.requests[-1].response["content"][0]["content"]["stdout"]


def test_the_printed_answer_follows_the_data(messages_api):
    ledger = task.make_ledger()
    assert ask_programmatic(messages_api, ledger) == "C-10 1060\nC-11 1120\nC-12 1180\n"

    ledger["C-01"].append({"number": "01-999", "usd": 5000, "overdue": True})
    assert ask_programmatic(messages_api, ledger) == "C-01 5520\nC-10 1060\nC-11 1120\nC-12 1180\n"


def test_the_script_saves_tokens(tmp_path):
    tokens = {}
    for name, ask in {"classic.yaml": ask_classic, "programmatic.yaml": ask_programmatic}.items():
        with replay.MessagesAPI() as api:
            ask(api, task.make_ledger())
            api.save(tmp_path / name, as_played=True)
        tokens[name] = sum(request.simulated_usage["input_tokens"] for request in api.requests)

    # `pytest -s` shows the table.
    subprocess.run([sys.executable, "-m", "replay", "cost", *tokens], cwd=tmp_path, check=True)
    assert tokens["programmatic.yaml"] < tokens["classic.yaml"] / 2
