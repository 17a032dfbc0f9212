"""A private Kubernetes API server for each test. The pytest fixture `crdlite` is a `Server`."""

from crdlite._async import AsyncControls
from crdlite._controls import (
    NotConvergedError,
    RbacReport,
    Request,
    Right,
    Snapshot,
    WebhookCertificate,
)
from crdlite._process import CrdliteError
from crdlite._server import Server

__all__ = [
    "AsyncControls",
    "CrdliteError",
    "NotConvergedError",
    "RbacReport",
    "Request",
    "Right",
    "Server",
    "Snapshot",
    "WebhookCertificate",
]
