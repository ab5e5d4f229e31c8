"""An upstream that speaks HTTPS, and the variables that decide how it is reached. All of it is on loopback."""

import datetime
import importlib.util
import ipaddress
import json
import os
import ssl
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import anthropic
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from support import body, cli
from upstreams import KEY, closed_url, events, message, recording

import replay


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch, in_tmp_path):
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("SSL")]:
        monkeypatch.delenv(name)


def write_certificate(file):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.timezone.utc)
    name, day = x509.Name.from_rfc4514_string("CN=loopback"), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, critical=False).sign(key, hashes.SHA256())
    pem = serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + private)
    return file


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        stream = json.loads(self.rfile.read(int(self.headers["content-length"]))).get("stream")
        self.server.keys.append(self.headers["x-api-key"] or self.headers["authorization"].split()[-1])
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if stream else "application/json")
        self.end_headers()
        self.wfile.write(b"".join(events(message("Secure"))) if stream else json.dumps(message("Secure")).encode())

    def log_message(self, *_):
        pass


@contextmanager
def https_upstream(certificate):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.keys, server.url = [], f"https://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def test_recording_through_https(tmp_path, monkeypatch):
    certificate, file = write_certificate(tmp_path / "upstream.pem"), tmp_path / "secure.yaml"
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with https_upstream(certificate) as server, recording(file, server.url) as recorder:
        recorder.client.messages.create(**body("One"))
        with recorder.client.messages.stream(**body("Two")) as stream:
            assert stream.get_final_text() == "Secure"
    assert server.keys == [KEY, KEY]
    with replay.MessagesAPI(file) as api:
        assert [api.client.messages.create(**body(p)).content[0].text for p in ("One", "Two")] == ["Secure"] * 2


def test_an_upstream_that_is_not_trusted_never_gets_the_key(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(write_certificate(tmp_path / "another.pem")))
    with (
        https_upstream(write_certificate(tmp_path / "upstream.pem")) as server,
        recording(tmp_path / "secure.yaml", server.url) as recorder,
        pytest.raises(anthropic.InternalServerError, match="CERTIFICATE_VERIFY_FAILED"),
    ):
        recorder.client.messages.create(**body())
    assert server.keys == []
    assert not (tmp_path / "secure.yaml").exists()


NEEDS_NO_SOCKS = pytest.mark.skipif(importlib.util.find_spec("socksio") is not None, reason="SOCKS would work")


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("SSL_CERT_FILE", "missing.pem", "SSL_CERT_FILE=missing.pem: No such file"),
        ("SSL_CERT_FILE", "notes.txt", "SSL_CERT_FILE=notes.txt"),
        ("SSL_CERT_FILE", ".", "SSL_CERT_FILE=."),
        pytest.param("ALL_PROXY", "socks5://me:mellon@127.0.0.1:1", "httpx2[socks]", marks=NEEDS_NO_SOCKS),
        ("all_proxy", "socks4://me:mellon@127.0.0.1:1", "must be an http, https or socks5 URL"),
        ("HTTPS_PROXY", "http://me:mellon@127.0.0.1:port", "must be an http, https or socks5 URL"),
    ],
)
def test_a_broken_variable_is_named_before_the_program_runs(name, value, words, tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("no certificate")
    monkeypatch.setenv(name, value)
    program = [sys.executable, "-c", "open('ran', 'w')"]
    result = cli("record", "a.yaml", "--upstream", closed_url().replace("http:", "https:"), "--", *program)
    assert result.exit_code == 2
    assert words in result.output
    assert "mellon" not in result.output
    assert not (tmp_path / "ran").exists()
