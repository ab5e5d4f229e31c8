"""Nested pytest runs in this process, which spare each the seconds that it takes to import the SDK."""

import os
import sys
from unittest.mock import patch


def run_here(pytester, *arguments, plugins=()):
    """Only our plugin is loaded, and `plugins`. Libraries stay imported for the next run."""

    def forget_the_project(_):
        for name, module in list(sys.modules.items()):
            if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(pytester.path)):
                del sys.modules[name]

    flags = [f"-p{name}" for name in ("messages_replay.pytest_plugin", *plugins)]
    flags += ["-oasyncio_default_fixture_loop_scope=function"] if "pytest_asyncio.plugin" in plugins else []
    with (
        patch.dict(os.environ, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"),
        patch("_pytest.pytester.SysModulesSnapshot.restore", forget_the_project),
        # pytest collects garbage several times as it ends, which is slow in a process as large as this one.
        patch("gc.collect"),
    ):
        return pytester.runpytest_inprocess(*flags, "-Wignore::pytest.PytestAssertRewriteWarning", *arguments)
