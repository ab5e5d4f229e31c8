"""Times each test from its set-up to its teardown, with the kinds of test interleaved."""

import json
import time
from collections import defaultdict

import pytest

_ROUNDS = 201
_seconds = defaultdict(list)


@pytest.fixture(autouse=True, params=range(_ROUNDS))
def round_number(request):
    return request.param


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.callspec.params["round_number"])


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    start = time.perf_counter()
    outcome = yield
    _seconds[item.originalname].append(time.perf_counter() - start)
    return outcome


def pytest_sessionfinish(session):
    (session.config.rootpath / "seconds.json").write_text(json.dumps(_seconds))
