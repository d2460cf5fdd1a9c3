"""What a hosted catalog has and Apache's lacks: TLS, a login, a prefix and faults."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import httpx

from tests.servers.ports import HOST

SECRET = "test-only-s3cret+/="


class Front(ThreadingHTTPServer):
    def __init__(self, client):
        super().__init__((HOST, 0), _Handler)
        self.client = client
        self.url = f"http://{HOST}:{self.server_port}"
        self.paths = []
        self.tokens = {SECRET}
        self.overrides = {}
        # Given a function that passes a commit on. Returns a status and a body, or None to hang up.
        self.on_commit = lambda send: send()

    def answer(self, method, path, headers, body):
        self.paths.append(path)
        if path == "/v1/oauth/tokens":
            form = parse_qs(body.decode())
            if (form["client_id"], form["client_secret"]) != (["me"], [SECRET]):
                return 400, {"error": "invalid_client", "error_description": str(form)}
            self.tokens = {token := f"token-{len(self.paths)}"}
            return 200, {"access_token": token, "token_type": "bearer"}
        if (given := headers.get("authorization", "").removeprefix("Bearer ")) not in self.tokens:
            return 401, {"error": {"message": given, "type": given, "code": 401}}
        if path.startswith("/v1/config"):
            return 200, {"defaults": {}, "overrides": {"prefix": "ws/1"} | self.overrides}
        if not path.startswith("/v1/ws/1/"):
            return 400, {}

        def send():
            reply = self.client.request(method, path.replace("/ws/1", "", 1), content=body)
            return reply.status_code, reply.json()

        return self.on_commit(send) if method == "POST" and "/tables/" in path else send()

    def use_tls(self, certificates):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificates.certificate, certificates.key)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = self.url.replace("http:", "https:")


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if answer := self.server.answer(self.command, self.path, self.headers, body):
            status, document = answer
            self.send_response(status)
            self.send_header("location", f"{self.server.url}/elsewhere")
            self.end_headers()
            self.wfile.write(json.dumps(document).encode())

    do_GET = do_POST  # noqa: N815

    def log_message(self, *_):
        pass


@contextmanager
def in_front_of(catalog, certificates=None):
    with httpx.Client(base_url=catalog.url, timeout=60) as client, Front(client) as front:
        if certificates:
            front.use_tls(certificates)
        thread = threading.Thread(target=front.serve_forever, args=[0.01])
        thread.start()
        try:
            yield front
        finally:
            front.shutdown()
            thread.join()
