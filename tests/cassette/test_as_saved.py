"""Recordings in the forms that their formats allow, and that few tools write."""

import json
import subprocess
import sys

import pytest
from recordings import har, message, sse, write
from support import body, cli

from replay.cassette.files import read_recording
from replay.protocol.assemble import assemble, parse_events


def test_har_entries_are_read_in_the_order_of_their_starts(tmp_path):
    starts = {
        "third": "2026-06-01T12:00:01Z",
        "first": "2026-06-01T14:00:00.100+02:00",
        "second": "2026-06-01T12:00:00.2Z",
    }
    entries = [
        json.loads(har(body(word), message(word)))["log"]["entries"][0] | {"startedDateTime": start}
        for word, start in starts.items()
    ]
    found = read_recording(write(tmp_path / "a.har", json.dumps({"log": {"entries": entries}}))).found
    assert [(each.answer.content[0]["text"], each.place[2]) for each in found] == [
        ("first", 1),
        ("second", 2),
        ("third", 0),
    ]


@pytest.mark.parametrize("start", ["\ufeff", "retry: 3000\n\n", "id: 1\n", ": hello\n\n"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_a_stream_may_open_and_end_its_lines_as_the_standard_allows(start, line_end):
    stream = sse(message("Größe"))
    varied = (start + stream).rstrip().replace("\n", line_end)
    assert list(parse_events(varied.encode())) == list(parse_events(stream.encode()))
    assert assemble(parse_events(varied.encode())).content[0]["text"] == "Größe"


def test_an_event_may_be_megabytes_long():
    assert list(parse_events(b'data: {"a": "%s"}\n\n' % (b"x" * 3_000_000))) == [{"a": "x" * 3_000_000}]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="limits memory")
def test_too_many_messages_are_refused_in_little_memory(tmp_path):
    messages = [{"role": ("user", "assistant")[n % 2], "content": f"m{n}"} for n in range(100_001)]
    file = write(tmp_path / "long.json", json.dumps(body() | {"messages": messages}))
    capped = ["sh", "-c", 'ulimit -v 500000; exec "$@"', "sh", sys.executable, "-m", "replay", "check", file]
    assert "too-many-messages" in subprocess.run(capped, capture_output=True, text=True, check=False).stdout


def test_a_run_is_not_rebuilt_from_a_huge_history_that_check_can_judge(tmp_path):
    messages = [{"role": ("user", "assistant")[n % 2], "content": f"m{n}"} for n in range(5001)]
    file = write(tmp_path / "long.json", json.dumps(body() | {"messages": messages}))
    assert cli("check", file).exit_code == 0
    for result in (cli("cost", file), cli("convert", file, tmp_path / "made.yaml")):
        assert result.exit_code == 2 and "more than 5,000 messages" in result.stderr
