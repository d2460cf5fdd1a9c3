"""A receiver of callbacks, on a loopback port."""

import json
import ssl
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.waiting import eventually

SILENT = None


@dataclass
class Call:
    path: str
    headers: dict
    body: bytes

    @property
    def event(self):
        return json.loads(self.body)


class Receiver(ThreadingHTTPServer):
    """Answers with each of `statuses` in turn, and then with the last one for ever."""

    request_queue_size = 128

    def __init__(self, statuses, certificates):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.statuses, self.calls, self.closing = list(statuses), [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/hook?token=hunter2"
        if certificates:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(certificates.certificate, certificates.key)
            self.socket = context.wrap_socket(self.socket, server_side=True)
            self.url = self.url.replace("http://", "https://")

    async def called(self, times=1):
        await eventually(lambda: len(self.calls) >= times, timeout=30)
        return self.calls[times - 1]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        status = receiver.statuses.pop(0) if receiver.statuses[1:] else receiver.statuses[0]
        receiver.calls.append(Call(self.path, dict(self.headers), body))
        if status is SILENT:
            receiver.closing.wait()
            return
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@contextmanager
def receiving(*statuses, certificates=None):
    with Receiver(statuses or [204], certificates) as receiver:
        threading.Thread(target=receiver.serve_forever, args=[0.01]).start()
        try:
            yield receiver
        finally:
            receiver.closing.set()
            receiver.shutdown()
