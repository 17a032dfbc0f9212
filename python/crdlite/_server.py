"""A test server and its controls."""

import base64
import http.client
import json
import os
import re
import ssl
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict
from urllib.parse import urlsplit

from crdlite import _environment, _process

if TYPE_CHECKING:
    from typing_extensions import Self
from crdlite._process import CrdliteError

Manifest = str | os.PathLike[str] | Mapping[str, Any]
Verb = Literal["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"]

TIMEOUT_SECONDS = 120


class Request(TypedDict):
    """A request that the server received. A text that does not apply is empty."""

    method: str
    path: str
    verb: str
    group: str
    resource: str
    subresource: str
    namespace: str
    name: str
    user: str
    userAgent: str
    code: int | None


@dataclass(frozen=True)
class _Access:
    url: str
    token: str | None
    authority: str | None

    @classmethod
    def read(cls, kubeconfig: Path) -> "_Access":
        # The server writes one plain scalar a line, so no YAML library is needed.
        fields = dict(re.findall(r"^[ -]*([\w-]+): ['\"]?([^\s'\"]+)", kubeconfig.read_text(), re.MULTILINE))
        authority = fields.get("certificate-authority-data")
        return cls(
            fields["server"], fields.get("token"), authority and base64.b64decode(authority).decode()
        )


class Server:
    """A private server, with its data in memory and a clock that only `advance` moves.

    `flags` are further flags of `crdlite serve`, and `kubernetes_version` is such as "1.36".
    Use it in a `with` block, or call `stop`.
    """

    kubeconfig: str
    """The path of the administrator's kubeconfig."""

    def __init__(self, flags: Sequence[str] = (), *, kubernetes_version: str | None = None) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="crdlite-")
        kubeconfig = Path(self._folder.name, "kubeconfig")
        self._log = kubeconfig.with_name("log")
        try:
            self._process = _process.start(kubeconfig, self._log, flags, kubernetes_version)
        except BaseException:
            self._folder.cleanup()
            raise
        self.kubeconfig = str(kubeconfig)
        self._access = _Access.read(kubeconfig)

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def stop(self) -> None:
        """Ends the server and removes its files."""
        _process.stop(self._process)
        self._folder.cleanup()

    def as_default_cluster(self) -> AbstractContextManager[None]:
        """Within a `with` block, clients and child processes that name no kubeconfig use this server."""
        return _environment.default_kubeconfig(self.kubeconfig)

    @property
    def url(self) -> str:
        return self._access.url

    @property
    def log(self) -> str:
        """What the server has logged so far."""
        return self._log.read_text(errors="replace")

    def apply(self, *manifests: Manifest) -> None:
        """Applies files, folders and objects, with CRDs and namespaces first."""
        paths = [os.path.abspath(m) for m in manifests if not isinstance(m, Mapping)]
        objects = [dict(m) for m in manifests if isinstance(m, Mapping)]
        self._control("POST", "apply", {"paths": paths, "objects": objects})

    def settle(self) -> None:
        """Returns when cleanup, the collector and namespace deletion can do no more for now."""
        self._control("POST", "settle")

    def advance(self, seconds: float) -> None:
        """Moves the clock, which ends grace periods and back-offs at once, and then settles."""
        self._control("POST", "advance", {"seconds": seconds})

    def wait_deleted(self, target: str, namespace: str = "default", timeout: float = 10) -> None:
        """Waits until an object such as `widgets/gear` is gone. The error says what holds it."""
        wait = {"target": target, "namespace": namespace, "timeoutSeconds": timeout}
        self._control("POST", "wait-deleted", wait, TIMEOUT_SECONDS + timeout)

    def inject(
        self,
        *,
        code: int | None = None,
        delay: float = 0,
        times: int = 1,
        verb: Verb | None = None,
        resource: str | None = None,
        namespace: str | None = None,
        name: str | None = None,
        user: str | None = None,
    ) -> None:
        """Holds the next `times` matching requests for `delay` seconds, or fails them with `code`.

        `resource` is written `widgets`, `widgets.example.com` or `widgets/status`.
        """
        effect = {"code": code, "delaySeconds": delay, "times": times}
        where = {"verb": verb, "resource": resource, "namespace": namespace, "name": name}
        self._control("POST", "faults", {**effect, **where, "user": user})

    def clear_faults(self) -> None:
        """Forgets the faults that have not been used up."""
        self._control("DELETE", "faults")

    def drop_watches(self) -> None:
        """Ends every open watch."""
        self._control("POST", "drop-watches")

    def compact(self) -> None:
        """Ends every open watch. Going on from any resourceVersion handed out so far gets 410."""
        self._control("POST", "compact")

    def restart(self) -> None:
        """Restarts the server, with the same data, address and credentials."""
        self._control("POST", "restart")
        self.settle()

    def requests(self) -> list[Request]:
        """The requests received, oldest first, without these controls."""
        items: list[Request] = self._control("GET", "requests")["items"]
        return items

    def clear_requests(self) -> None:
        """Empties the log of requests."""
        self._control("DELETE", "requests")

    def _control(
        self, method: str, control: str, body: object = None, timeout: float = TIMEOUT_SECONDS
    ) -> Any:
        access, address = self._access, urlsplit(self.url).netloc
        connection = http.client.HTTPConnection(address, timeout=timeout)
        if access.authority:
            tls = ssl.create_default_context(cadata=access.authority)
            connection = http.client.HTTPSConnection(address, timeout=timeout, context=tls)
        headers = {"Authorization": f"Bearer {access.token}"} if access.token else {}
        text = None if body is None else json.dumps(body)
        try:
            connection.request(method, f"/crdlite/v1/testing/{control}", text, headers)
            response = connection.getresponse()
            answer = json.loads(response.read() or "{}")
        finally:
            connection.close()
        if response.status >= 400:
            raise CrdliteError(answer["message"])
        return answer
