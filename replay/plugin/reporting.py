"""`--messages-report`: one HTML page for every test that used the fake, and for whatever else failed."""

from __future__ import annotations

from pathlib import Path

import pytest

from .failing import as_usage_error


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("messages-replay").addoption(
        "--messages-report", metavar="FILE", help="write the conversations, findings and tokens as an HTML page"
    )


def pytest_configure(config: pytest.Config) -> None:
    if not (name := config.getoption("messages_report")):
        return
    # A test may change the working directory.
    file = config.invocation_params.dir / Path(name).expanduser()
    # With the name forgotten, the option takes the test file that follows it.
    if file.is_dir() or file.suffix == ".py":
        raise pytest.UsageError(f"--messages-report needs the name of an HTML file, and `{name}` is not one")
    from ..cassette.files import require_replaceable
    from .report_session import Renderer, Writer

    config.pluginmanager.register(Renderer())
    if not (hasattr(config, "workerinput") or config.getoption("collectonly")):
        with as_usage_error():
            require_replaceable(file)
        config.pluginmanager.register(Writer(file))
