import os
import signal
from importlib import import_module
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Nothing here may see a real key or URL, not even a subprocess or a module that reads them at import time.
for name in [name for name in os.environ if name.startswith("ANTHROPIC_")]:
    del os.environ[name]
# No test needs the system's certificates. A folder is read on demand, while a file costs each new client 37 ms.
os.environ.pop("SSL_CERT_FILE", None)
os.environ["SSL_CERT_DIR"] = str(Path(__file__).parent)
# Without bytecode, each of the many nested pytest runs would compile every plugin again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# A shell makes a background job ignore Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def libraries():
    """pytester forgets what a test imports. The SDK is slow to import again, and PyYAML breaks if it is."""
    for name in ("anthropic.resources", "yaml", "replay.plugin.activation"):
        import_module(name)
    # Their packages would keep the forgotten copies, which are then not the ones that are patched or pickled.
    for name in ("concurrent.futures.thread", "replay.transport.redirect"):
        import_module(name)


@pytest.fixture
def pytester(libraries, pytester, monkeypatch):
    """A nested run is no worker of this one."""
    for name in [name for name in os.environ if name.startswith("PYTEST_XDIST_")]:
        monkeypatch.delenv(name)
    return pytester


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
