"""The `messages-replay` command. Each subcommand is a module, imported only when it is run."""

from __future__ import annotations

import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from ..errors import ReplayError

_COMMANDS = [file.stem.removesuffix("_command") for file in sorted(Path(__file__).parent.glob("*_command.py"))]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = import_module(f"{__name__}.{cmd_name}_command").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            # Users' text must not crash a terminal whose encoding cannot show it.
            getattr(stream, "reconfigure", dict)(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except ReplayError as error:
            from .output import print_error

            print_error(error)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="messages-replay")
def main() -> None:
    """An offline fake of Anthropic's Messages API that replays cassettes and judges your tool loop.

    Exit codes: 0 clean, 1 failing findings or a failed COMMAND, 2 bad usage or an unreadable file.
    """
