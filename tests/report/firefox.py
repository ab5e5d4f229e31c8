"""The system's Firefox, driven over its own Marionette protocol, with the few methods of a Playwright page we use."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")


class Page:
    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self._send("NewSession")

    def _receive(self):
        length = b"".join(iter(lambda: self._stream.read(1).strip(b":"), b""))
        return json.loads(self._stream.read(int(length)))

    def _send(self, command, **parameters):
        packet = json.dumps([0, 1, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%b" % (len(packet), packet))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result.get("value")

    def _element(self, selector):
        [id] = self._send("FindElement", using="css selector", value=selector).values()
        return id

    def goto(self, url):
        self._send("Navigate", url=url)

    def reload(self):
        self._send("Refresh")

    def go_back(self):
        self._send("Back")

    def set_viewport_size(self, size):
        """Firefox has a smallest width for its window, which is still that of a narrow screen."""
        self._send("SetWindowRect", **size)

    def evaluate(self, expression):
        return self._send("ExecuteScript", script=f"return {expression}", args=[])

    def click(self, selector):
        self._send("ElementClick", id=self._element(selector))

    def select_option(self, selector, value):
        self.click(f"{selector} option[value='{value}']")

    @property
    def keyboard(self):
        return self

    def type(self, text):
        keys = text.replace("\n", "\ue007")
        actions = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._send("PerformActions", actions=[{"type": "key", "id": "keyboard", "actions": actions}])


@contextmanager
def firefox_page(profile):
    (profile / "user.js").write_text('user_pref("marionette.port", 0);\nuser_pref("network.dns.disabled", true);\n')
    command = [FIREFOX, "--headless", "--marionette", "--no-remote", "--profile", profile]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            port, deadline = profile / "MarionetteActivePort", time.monotonic() + 120
            while not (port.exists() and port.read_text()):
                assert process.poll() is None, "Firefox ended as it started"
                assert time.monotonic() < deadline, "Firefox did not start"
                time.sleep(0.1)
            address = ("127.0.0.1", int(port.read_text()))
            with socket.create_connection(address, timeout=120) as connection, connection.makefile("rwb") as stream:
                yield Page(stream)
        finally:
            process.terminate()
