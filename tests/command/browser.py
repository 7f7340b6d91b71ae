"""Headless Chromium, driven through the DevTools protocol over a pipe. It can reach no host."""

import json
import os
import signal
import socket
import subprocess

FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
]


class Browser:
    def __init__(self, profile):
        self.pipe, theirs = socket.socketpair()
        self.pipe.settimeout(120)
        with theirs:  # Chromium reads descriptor 3 and writes 4
            self.process = subprocess.Popen(
                ["sh", "-c", 'exec chromium "$@" 3<&0 4<&0 </dev/null', "sh", *FLAGS, f"--user-data-dir={profile}"],
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        self.received = b""
        self.events = []
        self.session = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Log", "Runtime"):
            self.call(f"{domain}.enable")

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self.pipe.close()

    def receive(self):
        while b"\0" not in self.received:
            more = self.pipe.recv(1 << 20)
            assert more, "Chromium has ended"
            self.received += more
        message, self.received = self.received.split(b"\0", 1)
        self.events.append(json.loads(message))
        return self.events[-1]

    def call(self, method, **params):
        self.pipe.sendall(json.dumps({"id": 1, "method": method, "params": params} | self.session).encode() + b"\0")
        while "id" not in (message := self.receive()):
            pass
        return message["result"]

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def open(self, path):
        self.events.clear()
        self.call("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self.receive()

    def value(self, script):
        return self.call("Runtime.evaluate", expression=script, returnByValue=True)["result"].get("value")

    def requests(self):
        urls = [event["request"]["url"] for event in self.seen("Network.requestWillBeSent")]
        return [url for url in urls if not url.startswith("data:")]

    def complaints(self):
        return self.seen("Log.entryAdded", "Runtime.exceptionThrown", "Runtime.consoleAPICalled")
