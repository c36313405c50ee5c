"""Usage: receiver.py PORT FOLDER

A receiver of webhooks. It adds each request that it takes to FOLDER/taken.jsonl, and any other to FOLDER/refused.jsonl.

For the path /NAME, it answers with the status in FOLDER/NAME.status, or never if that says "hang". If there is a
FOLDER/NAME.secret, it refuses a request that is not signed with it, as Standard Webhooks describes.
"""

import base64
import hmac
import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FOLDER = Path(sys.argv[2])
OLDEST_SIGNATURE_SECONDS = 300
lock = threading.Lock()


def setting(name: str) -> str | None:
    file = FOLDER / name
    return file.read_text() if file.exists() else None


class Handler(BaseHTTPRequestHandler):
    def is_signed(self, body: bytes, secret: str) -> bool:
        second = self.headers.get("webhook-timestamp", "0")
        signed = f"{self.headers.get('webhook-id')}.{second}.".encode() + body
        code = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), signed, "sha256")
        is_recent = abs(time.time() - int(second)) < OLDEST_SIGNATURE_SECONDS
        return is_recent and self.headers.get("webhook-signature") == f"v1,{base64.b64encode(code).decode()}"

    def do_POST(self) -> None:
        name = self.path.split("/")[1]
        body = self.rfile.read(int(self.headers["content-length"]))
        status = setting(f"{name}.status") or "200"
        secret = setting(f"{name}.secret")
        if secret and not self.is_signed(body, secret):
            status = "401"
        with lock, (FOLDER / ("taken.jsonl" if status == "200" else "refused.jsonl")).open("a") as log:
            log.write(json.dumps({"name": name, "status": status, "body": json.loads(body)}) + "\n")
        if status == "hang":
            threading.Event().wait()
        self.send_response(int(status))
        self.end_headers()


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
