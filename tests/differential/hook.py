"""A conversion webhook on loopback for the Mover of sampler.yaml, whose v2 nests two fields of v1."""

import base64
import copy
import json
import ssl
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from servers import Json

MOVED = {"width": "size", "ports": "network"}


def convert(resource: Json, api_version: str) -> Json:
    """Leaves other kinds as they are, and takes partial objects too."""
    if resource.get("kind") != "Mover" or resource["apiVersion"] == api_version:
        return resource
    resource = copy.deepcopy(resource) | {"apiVersion": api_version}
    spec = resource.get("spec")
    for field, parent in MOVED.items() if isinstance(spec, dict) else ():
        if api_version.endswith("/v2") and field in spec:
            spec[parent] = {field: spec.pop(field)}
        elif api_version.endswith("/v1") and isinstance(nested := spec.pop(parent, None), dict):
            spec |= {field: nested[field]} if field in nested else {}
    return resource


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        converted = [convert(each, request["desiredAPIVersion"]) for each in request["objects"]]
        review["response"] = {"uid": request["uid"], "result": {"status": "Success"}, "convertedObjects": converted}
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def serve() -> Json:
    """Serves until the program ends, and gives the `clientConfig`."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.TemporaryDirectory() as folder:
        certificate, key = Path(folder, "hook.crt"), Path(folder, "hook.key")
        flags = ["-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=hook", "-addext", "subjectAltName=IP:127.0.0.1"]
        subprocess.run(["openssl", "req", *flags, "-out", certificate, "-keyout", key], check=True, capture_output=True)
        tls.load_cert_chain(certificate, key)
        bundle = base64.b64encode(certificate.read_bytes()).decode()
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket = tls.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return {"url": f"https://127.0.0.1:{server.server_port}/", "caBundle": bundle}
