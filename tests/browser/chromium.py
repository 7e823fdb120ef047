"""Headless Chromium, driven over its DevTools pipe. It can reach only 127.0.0.1."""

import base64
import json
import os
import shutil
import socket
import subprocess
from pathlib import Path
from typing import Any

FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--no-first-run",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--disable-background-networking",
    "--disable-component-update",
]


class Browser:
    """One page. `troubles` gathers its script errors, policy violations and dialogs."""

    def __init__(self, profile: Path) -> None:
        program = shutil.which(os.environ.get("CHROMIUM", "chromium"))
        if program is None:
            raise SystemExit("chromium is not on PATH; install it, or name it in CHROMIUM")
        flags = [*FLAGS, f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        ours, theirs = socket.socketpair()
        ours.settimeout(90)
        # It reads commands from descriptor 3, and answers on 4.
        launch = ["sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null >/dev/null 2>&1', "sh", program]
        with theirs:
            self._process = subprocess.Popen([*launch, *flags], stdin=theirs.fileno())
        self._pipe, self._unread, self._last_id = ours, b"", 0
        self._session: dict[str, str] = {}
        self.troubles: list[str] = []
        self.requested: list[str] = []
        target = self.call("Target.createTarget", url="about:blank")["targetId"]
        self._session = self.call("Target.attachToTarget", targetId=target, flatten=True)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.look("light")

    def close(self) -> None:
        """Chromium exits when its pipe closes."""
        self._pipe.close()
        self._process.wait(60)

    def call(self, method: str, **params: object) -> Any:
        self._last_id += 1
        command = {"id": self._last_id, "method": method, "params": params, **self._session}
        self._pipe.sendall(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self._last_id:
            self._note(message.get("method"), message.get("params"))
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def _receive(self) -> Any:
        while b"\0" not in self._unread:
            if not (more := self._pipe.recv(1 << 20)):
                raise RuntimeError("chromium has exited")
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return json.loads(message)

    def _note(self, event: str, params: Any) -> None:
        if event == "Network.requestWillBeSent":
            self.requested.append(params["request"]["url"])
        elif event in ("Runtime.exceptionThrown", "Page.javascriptDialogOpening") or (
            event == "Log.entryAdded" and params["entry"]["source"] in ("security", "javascript")
        ):
            self.troubles.append(json.dumps(params))

    def evaluate(self, script: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        if "exceptionDetails" in answer:
            raise RuntimeError(answer["result"].get("description"))
        return answer["result"].get("value")

    def texts(self, selector: str) -> list[str]:
        found = f"document.querySelectorAll({json.dumps(selector)})"
        return list(self.evaluate(f"[...{found}].map(it => it.textContent)"))

    def rows(self) -> list[list[str]]:
        cells = "row => [...row.cells].map(it => it.textContent)"
        return list(self.evaluate(f"[...document.querySelectorAll('tbody tr')].map({cells})"))

    def point_at(self, selector: str, *actions: str) -> None:
        found = f"document.querySelector({json.dumps(selector)})"
        box = self.evaluate(f"{found}.getBoundingClientRect().toJSON()")
        place = {"x": box["x"] + box["width"] * 0.98, "y": box["y"] + box["height"] / 2}
        self.call("Input.dispatchMouseEvent", type="mouseMoved", **place)
        for action in actions:
            self.call("Input.dispatchMouseEvent", type=action, button="left", clickCount=1, **place)

    def click(self, selector: str) -> None:
        self.point_at(selector, "mousePressed", "mouseReleased")

    def type(self, selector: str, text: str) -> None:
        found = f"document.querySelector({json.dumps(selector)})"
        self.evaluate(f"{found}.focus(), {found}.select()")
        self.call("Input.insertText", text=text)

    def look(self, scheme: str, width: int = 1280) -> None:
        size = {"width": width, "height": 1000, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.call("Emulation.setEmulatedMedia", features=features)

    def screenshot(self, path: Path) -> None:
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))
