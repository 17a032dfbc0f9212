"""Small servers on loopback that stand in for a webhook, or between a command and the reference."""

import base64
import json
import select
import socket
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, code, body, **headers):
        self.send_response(code)
        for name, value in {"Content-Type": "application/json", "Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serving(handler, tls=None):
    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextmanager
def dead_webhook():
    """The `clientConfig` of a port that is ours, and refuses connections."""
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        yield {"url": f"https://127.0.0.1:{taken.getsockname()[1]}/"}


@contextmanager
def admission_webhook(reference, response):
    """The `clientConfig` of a webhook that gives one response to everything."""

    class Webhook(Handler):
        def do_POST(self):
            review = json.loads(self.body())
            review["response"] = {"uid": review.pop("request")["uid"], **response}
            self.answer(200, json.dumps(review).encode())

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(reference.folder / "tls.crt", reference.folder / "tls.key")
    with serving(Webhook, tls) as port:
        bundle = base64.b64encode(reference.certificate.encode()).decode()
        yield {"url": f"https://127.0.0.1:{port}/", "caBundle": bundle}


class Relay:
    """What went through a `relay`. `intercept(handler)` may change a request, or answer it and return True."""

    def __init__(self):
        self.url = ""
        self.requests = []
        self.most_at_once = 0
        self.intercept = lambda handler: False


@contextmanager
def relay(reference):
    """Passes plain HTTP on to the reference, as its administrator."""
    log = Relay()
    under_way = set()

    class Passing(Handler):
        def pass_on(self):
            body = self.body()
            log.requests.append((self.command, self.path, self.headers["Accept"], body))
            if log.intercept(self):
                return
            under_way.add(self)
            log.most_at_once = max(log.most_at_once, len(under_way))
            headers = {name: self.headers[name] for name in ("Accept", "Content-Type") if name in self.headers}
            code, answer = reference.exchange(self.command, self.path, body, headers)
            under_way.remove(self)
            self.answer(code, answer)

        do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = pass_on

    with serving(Passing) as port:
        log.url = f"http://127.0.0.1:{port}"
        yield log


@contextmanager
def tunnel(reference, asked):
    """The URL of an HTTP proxy that leads to the reference alone, and notes what it is `asked` for."""

    class Tunnel(Handler):
        def do_CONNECT(self):
            asked.append(self.path)
            self.close_connection = True
            with socket.create_connection(("127.0.0.1", reference.port)) as far:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                other_end = {far: self.connection, self.connection: far}
                while data := (ready := select.select(list(other_end), [], [])[0][0]).recv(1 << 16):
                    other_end[ready].sendall(data)

    with serving(Tunnel) as port:
        yield f"http://127.0.0.1:{port}"
