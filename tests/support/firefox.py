"""The system's Firefox, through WebDriver BiDi. Playwright drives only its own build."""

import json
import subprocess
from contextlib import contextmanager, suppress
from itertools import count

from websockets.sync.client import connect

from support.processes import until

# With no names and no proxy, Firefox cannot call its makers.
PREFERENCES = {"network.dns.disabled": True, "network.proxy.type": 0}


class Tab:
    """`errors` collects what the pages throw or log as an error."""

    def __init__(self, socket):
        self.errors = []
        self._socket = socket
        self._ids = count()
        self.call("session.new", capabilities={})
        self.call("session.subscribe", events=["log.entryAdded"])
        self.context = self.call("browsingContext.create", type="tab")["context"]

    def call(self, method, **params):
        own = next(self._ids)
        self._socket.send(json.dumps({"id": own, "method": method, "params": params}))
        while (message := json.loads(self._socket.recv(timeout=90))).get("id") != own:
            if message["params"]["level"] == "error":
                self.errors.append(message["params"]["text"])
        assert message["type"] == "success", message
        return message["result"]

    def open(self, url):
        self.call("browsingContext.navigate", context=self.context, url=url, wait="complete")

    def value(self, expression):
        script = {"expression": f"JSON.stringify(({expression}) ?? null)", "awaitPromise": False}
        reply = self.call("script.evaluate", target={"context": self.context}, **script)
        assert reply["type"] == "success", reply
        return json.loads(reply["result"]["value"])

    def wait_for(self, expression):
        return until(lambda: self.value(expression), 60, 0.1)

    def press(self, key):
        """A key is a character, or one of WebDriver's codes."""
        strokes = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")]
        self.call(
            "input.performActions", context=self.context, actions=[{"type": "key", "id": "keys", "actions": strokes}]
        )


@contextmanager
def firefox(profile):
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});\n" for name, value in PREFERENCES.items()]
    (profile / "user.js").write_text("".join(lines))
    command = ["firefox-esr", "--headless", "--no-remote", "--remote-debugging-port", "0", "--profile", profile]
    listing = profile / "WebDriverBiDiServer.json"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            address = json.loads(until(lambda: listing.exists() and listing.read_text(), 90))
            with connect(f"ws://127.0.0.1:{address['ws_port']}/session", proxy=None, max_size=None) as socket:
                yield Tab(socket)
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()
