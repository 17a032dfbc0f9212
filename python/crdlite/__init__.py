"""A private Kubernetes API server for each test. The pytest fixture `crdlite` is a `Server`."""

from crdlite._process import CrdliteError
from crdlite._server import Request, Server

__all__ = ["CrdliteError", "Request", "Server"]
