import pytest
from nested import run_here
from stand_in import real_host

# Its clients name the second server, which answers "escaped".
APP = """
import os, anthropic, pytest

REAL_HOST = os.environ["REAL_HOST"]
REQUEST = dict(model="claude-sonnet-5", max_tokens=1024, messages=[{"role": "user", "content": "Hello"}])

def ask(**fields):
    http_client = anthropic.DefaultHttpxClient(verify=False)
    with anthropic.Anthropic(api_key="dummy", base_url=REAL_HOST, http_client=http_client, max_retries=0) as client:
        return client.messages.create(**REQUEST | fields).content[0].text

def ask_and_hide_errors():
    try:
        return ask()
    except anthropic.APIError:
        return "sorry"
"""


@pytest.fixture
def host(monkeypatch, pytester):
    with real_host(monkeypatch, pytester.path) as server:
        yield server


@pytest.fixture
def run_beside_host(pytester, host):
    def run(tests, *arguments, settings="", plugins=(), **files):
        pytester.makepyprojecttoml(f"[tool.pytest.ini_options]\n[tool.messages-replay]\n{settings}")
        pytester.makepyfile(app=APP, test_app=f"from app import *\n{tests}", **files)
        return run_here(pytester, *arguments, plugins=plugins)

    return run
