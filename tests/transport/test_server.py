"""Real sockets: many clients, slow clients and rude ones."""

import http.client
import json
import queue
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import freezegun
import pytest
from support import HEADERS, body, echo, post, results_for

import replay
from replay import call
from replay.transport import server


def connect(api):
    address = urlsplit(api.url)
    return closing(socket.create_connection((address.hostname, address.port), timeout=30))


def open_files():
    descriptors = Path("/proc/self/fd")
    return len(list(descriptors.iterdir())) if descriptors.is_dir() else 0


@pytest.mark.parametrize(
    ("clients", "rounds", "requests"), [(16, 20, 336), pytest.param(64, 156, 10_048, marks=pytest.mark.slow)]
)
def test_many_clients_at_once(clients, rounds, requests, tmp_path):
    turns = []
    for client in range(clients):
        calls = [{"response": [{"name": "f", "input": {"client": client, "round": n}}]} for n in range(rounds)]
        turns += [{"request": body(f"client {client}")} | calls[0], *calls[1:], {"response": f"done {client}"}]
    (tmp_path / "load.json").write_text(json.dumps({"version": 1, "origin": "scripted", "turns": turns}))

    def converse(client):
        messages, seen = [f"client {client}"], []
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:
            while True:
                connection.request("POST", "/v1/messages", json.dumps(body(*messages)), HEADERS)
                response = json.load(connection.getresponse())
                seen.append(response["content"][0].get("input") or response["content"][0]["text"])
                if response["stop_reason"] == "end_turn":
                    return seen
                results = results_for(response)
                if len(seen) == client + 1:
                    results["content"][0]["is_error"] = "false"
                messages += [echo(response), results]

    before = threading.active_count(), open_files()
    with replay.MessagesAPI(tmp_path / "load.json", expect="is-error-not-boolean") as api:
        url = api.url
        with ThreadPoolExecutor(clients) as pool:
            answers = list(pool.map(converse, range(clients)))
    assert answers == [[*({"client": c, "round": n} for n in range(rounds)), f"done {c}"] for c in range(clients)]
    assert len(api.requests) == requests
    planted = sorted(finding.path for finding in api.findings if finding.failing)
    assert planted == sorted(f"messages.{2 * client + 2}.content.0.is_error" for client in range(clients))
    assert threading.active_count() <= before[0] and open_files() <= before[1]


def test_a_chunked_body_after_100_continue():
    encoded = json.dumps(body()).encode()
    with replay.MessagesAPI() as api, closing(http.client.HTTPConnection(urlsplit(api.url).netloc)) as connection:
        api.reply("ok")
        headers = HEADERS | {"Expect": "100-continue", "Connection": "close"}
        connection.request("POST", "/v1/messages", iter([encoded[:9], encoded[9:]]), headers)
        assert json.load(connection.getresponse())["content"][0]["text"] == "ok"


def test_clients_that_stall_or_hang_up_disturb_nobody():
    before = threading.active_count()
    with replay.MessagesAPI() as api, connect(api) as stalled, connect(api):
        api.reply(call("f")).reply("ok")
        stalled.sendall(b"POST /v1/messages HTTP/1.1\r\nContent-Length: 99\r\n\r\n{")
        with connect(api) as rude:
            rude.sendall(b"POST /v1/messages HTTP/1.1\r\nContent-Le")
        tools = [{"name": "f", "input_schema": {"type": "object"}}]
        first = post(api.url, body(tools=tools)).json()
        assert post(api.url, body("Hello", echo(first), results_for(first), tools=tools)).status_code == 200
    assert len(api.requests) == 2
    assert threading.active_count() <= before


def send_request(connection, **fields):
    content = json.dumps(body(**fields))
    head = "".join(f"{name}: {value}\r\n" for name, value in (HEADERS | {"content-length": len(content)}).items())
    connection.sendall(f"POST /v1/messages HTTP/1.1\r\n{head}\r\n{content}".encode())


@pytest.fixture
def sleeps(monkeypatch):
    """Each time that a connection's thread sleeps on its socket: the thread, and for how long."""
    seen, sent_within = queue.SimpleQueue(), server._sent_within

    def watched(connection, seconds):
        seen.put((threading.current_thread(), seconds))
        return sent_within(connection, seconds)

    monkeypatch.setattr(server, "_sent_within", watched)
    return seen


@pytest.mark.parametrize("fault", [replay.delay(3000), replay.stalled_stream()], ids=["delay", "stall"])
def test_a_long_wait_is_one_sleep_that_ends_when_the_client_hangs_up(fault, sleeps):
    with replay.MessagesAPI(ignore="turns-unplayed") as api:
        api.fault(fault).reply("ok")
        with connect(api) as connection:
            send_request(connection, stream=True)
            thread, seconds = sleeps.get(timeout=30)
        thread.join(30)
        assert (seconds >= 3000, sleeps.empty(), thread.is_alive()) == (True, True, False)


def test_a_delay_ends_while_time_is_frozen_and_the_next_request_is_waiting(sleeps):
    with freezegun.freeze_time(), replay.MessagesAPI() as api, connect(api) as connection:
        api.fault(replay.delay(0.2)).reply("one").reply("two")
        send_request(connection)
        sleeps.get(timeout=30)
        send_request(connection, system="Again")
        received = b""
        while b'"two"' not in received:
            received += connection.recv(4096) or pytest.fail("the server hung up")
    assert b'"one"' in received


@pytest.mark.parametrize("junk", [b"\x16\x03\x01 a TLS hello", b"GET / HTTP/1.1\r\nX: " + b"a" * 300_000])
def test_what_is_not_http_is_refused_and_the_server_carries_on(junk):
    with replay.MessagesAPI() as api, connect(api) as connection:
        connection.sendall(junk)
        assert connection.recv(100).startswith(b"HTTP/1.1 400")
        assert post(api.reply("ok").url, body()).status_code == 200


def test_an_offer_to_upgrade_is_declined_and_the_request_served():
    """Java's HTTP client offers HTTP/2 on every plain connection."""
    with replay.MessagesAPI() as api:
        response = post(api.reply("ok").url, body(), connection="Upgrade, HTTP2-Settings", upgrade="h2c")
    assert response.status_code == 200


def test_a_finished_fake_serves_nothing_more():
    with replay.MessagesAPI() as api:
        pass
    with pytest.raises(OSError), connect(api):
        pass
    with pytest.raises(Exception, match="had ended"):
        api.client.messages.create(**body())


def test_a_body_past_the_limit_is_refused_before_it_is_sent():
    with replay.MessagesAPI(expect="request-too-large") as api, connect(api) as connection:
        head = "".join(f"{name}: {value}\r\n" for name, value in (HEADERS | {"content-length": 10**12}).items())
        connection.sendall(f"POST /v1/messages HTTP/1.1\r\n{head}\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="caps memory with RLIMIT_DATA")
def test_the_limits_hold_under_a_cap_on_memory_and_time(tmp_path):
    capped = (
        "import resource; resource.setrlimit(resource.RLIMIT_DATA, (300 << 20,) * 2); "
        "resource.setrlimit(resource.RLIMIT_CPU, (30, 30)); from replay.cli import main; main()"
    )
    command = [sys.executable, "-c", capped, "serve", "parallel-site-check"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
                connection.request("POST", "/v1/messages", (b" " * 2**20 for _ in range(600)), HEADERS)
                assert connection.getresponse().status == 413
            assert post(url, b"[" * 10**6 + b"]" * 10**6).status_code == 400
            assert post(url, body()).status_code == 200
        finally:
            server.kill()
