"""Runs the chosen parts of the benchmark and prints Markdown. Start it with `bench/run`, which installs the peers."""

import os
import platform
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import click
import command_start
import growth
import loop_time
import memory
import pytest_cost
import serve_start
from measuring import Result, markdown

PARTS = {
    "short": loop_time.short,
    "long": loop_time.long,
    "growth": growth.measure,
    "memory": memory.measure,
    "pytest": pytest_cost.start_up,
    "fixture": pytest_cost.fixture,
    "serve": serve_start.measure,
    "command": command_start.measure,
}
# The recorders take minutes, and 1 GB of disk, to write their cassettes for the long loop.
ON_REQUEST = {"long-recorders": loop_time.long_with_recorders}
# No contender may find a real key, an upstream or a setting of the user's.
_CLEARED = ("ANTHROPIC_", "AIMOCK_", "LLMOCK_", "FAKELLM_", "PYTEST_", "PYTHONDONTWRITEBYTECODE")


def _report(results: list[Result]) -> str:
    targets = [(*target[:3], "met" if target.met else "**missed**") for result in results for target in result.targets]
    versions = ", ".join(f"{name} {version(name)}" for name in ("anthropic", "vcrpy", "cassetter", "fakellm", "llmock"))
    machine = f"{platform.system()} on {os.cpu_count()} {platform.machine()} cores, Python {platform.python_version()}"
    sections = [markdown(["Work", "Target", "Measured", "Result"], targets), f"{machine}, {versions}."]
    for result in results:
        sections += [f"### {result.title}", markdown(result.header, result.rows), *result.notes]
    return "\n\n".join(sections)


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice([*PARTS, *ON_REQUEST]))
def main(parts: tuple[str, ...]) -> None:
    """Measure messages-replay against its targets and its peers. With no argument, run all but long-recorders."""
    for name in [name for name in os.environ if name.startswith(_CLEARED)]:
        del os.environ[name]
    results = []
    with tempfile.TemporaryDirectory(prefix="messages-replay-bench-") as folder:
        for part in dict.fromkeys(parts or PARTS):
            start = time.monotonic()
            results.append((PARTS | ON_REQUEST)[part](Path(folder)))
            click.echo(f"{part}: done after {time.monotonic() - start:.0f} s", err=True)
    click.echo(_report(results))


if __name__ == "__main__":
    main()
