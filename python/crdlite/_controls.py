"""The controls of a test server."""

import asyncio
import base64
import http.client
import json
import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypedDict
from urllib.parse import urlsplit

from crdlite._process import CrdliteError
from crdlite._values import Seconds, manifests
from crdlite._values import seconds as _seconds

Verb = Literal["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"]

TIMEOUT_SECONDS = 120


class NotConvergedError(CrdliteError, AssertionError):
    """`assert_converged` has failed."""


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


class Right(TypedDict):
    """One verb on one resource. A text that does not apply is empty."""

    group: str
    resource: str
    verb: str
    namespace: str
    name: str
    role: str


@dataclass(frozen=True)
class RbacReport:
    denied: list[Right]
    """What the user asked for and no role allowed."""
    unused: list[Right]
    """What its roles allow and it never did."""
    cluster_role: dict[str, Any]
    """The least ClusterRole that allows what it did."""


@dataclass(frozen=True)
class WebhookCertificate:
    """The paths of the PEM files `tls.crt` and `tls.key`, which are in one folder."""

    certificate: str
    key: str


@dataclass(frozen=True)
class Snapshot:
    """Everything that a server stored at one moment, for `Server(snapshot=...)`."""

    database: bytes = field(repr=False)


@dataclass(frozen=True)
class Access:
    url: str
    token: str | None
    authority: str | None

    @classmethod
    def read(cls, kubeconfig: Path) -> "Access":
        # The server writes one plain scalar a line, so no YAML library is needed.
        fields = dict(re.findall(r"^[ -]*([\w-]+): ['\"]?([^\s'\"]+)", kubeconfig.read_text(), re.MULTILINE))
        authority = fields.get("certificate-authority-data")
        return cls(
            fields["server"], fields.get("token"), authority and base64.b64decode(authority).decode()
        )


class Controls:
    """A `user` is a user's name, such as `admin`, or a service account as `kubeconfig_for` takes it."""

    _access: Access
    _has_injected = False

    def apply(self, *given: object) -> None:
        """Applies files, folders, dicts, models and lists of them, with CRDs and namespaces first."""
        self._control("POST", "apply", manifests(given))

    def seed(self, *given: object) -> None:
        """As `apply`, and each object keeps the `status` that it is given with."""
        self._control("POST", "seed", manifests(given))

    def settle(self) -> None:
        """Returns when cleanup, the collector and namespace deletion can do no more for now."""
        self._control("POST", "settle")

    def advance(self, seconds: Seconds) -> None:
        """Moves the clock, which ends grace periods and back-offs at once, and then settles."""
        self._control("POST", "advance", {"seconds": _seconds(seconds)})

    def wait_deleted(self, target: str, namespace: str = "default", timeout: Seconds = 10) -> None:
        """Waits until an object such as `widgets/gear` is gone. The error says what holds it."""
        self._wait("wait-deleted", timeout, target=target, namespace=namespace)

    def wait_for(
        self, target: str, condition: str, namespace: str = "default", timeout: Seconds = 10
    ) -> dict[str, Any]:
        """Waits until an expression in CEL holds of an object, which it calls `self`, and gives the object."""
        found: dict[str, Any] = self._wait("wait-for", timeout, target=target, namespace=namespace, condition=condition)
        return found

    def wait_idle(self, user: str = "admin", quiet: Seconds = 0.2, timeout: Seconds = 10) -> None:
        """Waits until a user's watches have had every event, and it has then sent nothing for `quiet`.

        The server cannot know of a timer in the operator, or of work that takes longer than `quiet`.
        """
        self._wait("wait-idle", timeout, user=user, quietSeconds=_seconds(quiet))

    def assert_converged(self, user: str = "admin", quiet: Seconds = 0.2, timeout: Seconds = 10) -> None:
        """Touches each object of the types that a user watches, and fails if the user then changes anything."""
        self._wait("assert-converged", timeout, user=user, quietSeconds=_seconds(quiet))

    def kubeconfig_for(self, account: str) -> str:
        """The path of a kubeconfig for the service account `NAMESPACE/NAME`, or `NAME` in `default`."""
        return str(self._control("POST", "kubeconfig-for", {"account": account})["path"])

    def rbac_report(self, user: str) -> RbacReport:
        """Compares a user's roles with those of its requests that are in the log."""
        report = self._control("POST", "rbac-report", {"user": user})
        return RbacReport(report["denied"], report["unused"], report["clusterRole"])

    def validating_webhook(self, resource: str, url: str) -> WebhookCertificate:
        """Has each create and update of a resource checked at a URL on loopback. Gives what to serve there."""
        hook = {"kind": "validating", "resource": resource, "url": url}
        return WebhookCertificate(**self._control("POST", "webhooks", hook))

    def mutating_webhook(self, resource: str, url: str) -> WebhookCertificate:
        """As `validating_webhook`, for one that may patch the object."""
        hook = {"kind": "mutating", "resource": resource, "url": url}
        return WebhookCertificate(**self._control("POST", "webhooks", hook))

    def hold_workload(self, target: str, namespace: str = "default") -> None:
        """Keeps Pods from being ready, and a Job from ending. `target` is such as `jobs/backup` or `pods/web-*`."""
        self._control("POST", "workloads", {"target": target, "namespace": namespace, "outcome": "hold"})

    def fail_workload(self, target: str, namespace: str = "default") -> None:
        """As `hold_workload`, but the containers fail, and a Job with them."""
        self._control("POST", "workloads", {"target": target, "namespace": namespace, "outcome": "fail"})

    def release_workload(self, target: str, namespace: str = "default") -> None:
        """Lets what was held or failed get ready, or complete."""
        self._control("POST", "workloads", {"target": target, "namespace": namespace, "outcome": "run"})

    def snapshot(self) -> Snapshot:
        """A copy of everything stored."""
        path = Path(self._control("POST", "snapshot")["path"])
        try:
            return Snapshot(path.read_bytes())
        finally:
            path.unlink()

    def inject(
        self,
        *,
        code: int | None = None,
        delay: Seconds = 0,
        lose_reply: bool = False,
        skip: int = 0,
        times: int = 1,
        verb: Verb | None = None,
        resource: str | None = None,
        namespace: str | None = None,
        name: str | None = None,
        user: str | None = None,
    ) -> None:
        """Lets `skip` matching requests pass, and acts on the next `times`.

        It holds each for `delay`, fails it with `code`, or carries it out and loses the reply.
        `resource` is written `widgets`, `widgets.example.com` or `widgets/status`.
        """
        effect = {"code": code, "delaySeconds": _seconds(delay), "loseReply": lose_reply}
        where = {"verb": verb, "resource": resource, "namespace": namespace, "name": name, "user": user}
        self._control("POST", "faults", {**effect, **where, "skip": skip, "times": times})
        self._has_injected = True

    def hold_watches(self, user: str = "admin", resource: str | None = None) -> None:
        """Holds back the events of a user's watches, on one resource or on all."""
        self._control("POST", "hold-watches", {"user": user, "resource": resource})

    def release_watches(self) -> None:
        """Ends every hold. The events that were held arrive in their order."""
        self._control("POST", "release-watches")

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

    def _wait(self, control: str, timeout: Seconds, **body: object) -> Any:
        limit = _seconds(timeout)
        # `assert_converged` waits twice.
        return self._control("POST", control, {**body, "timeoutSeconds": limit}, TIMEOUT_SECONDS + 2 * abs(limit))

    def _control(
        self, method: str, control: str, body: object = None, timeout: float = TIMEOUT_SECONDS
    ) -> Any:
        access, address = self._access, urlsplit(self._access.url).netloc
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
            raise _error(response.status, answer["message"])
        return answer


def _error(code: int, message: str) -> CrdliteError:
    if code == http.HTTPStatus.CONFLICT:
        return NotConvergedError(message)
    if code == http.HTTPStatus.GATEWAY_TIMEOUT and _is_in_event_loop():
        message += "\n\nThis call blocked the event loop, and any operator on it. Await the one of `server.aio`."
    return CrdliteError(message)


def _is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
