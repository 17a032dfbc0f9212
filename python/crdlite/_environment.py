"""Keeping Kubernetes clients away from the developer's own cluster."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

# Each of these can send a client to another server, or as another user, whatever KUBECONFIG says.
# The first two are how a client in a pod, as in many CI systems, finds the cluster around it.
OVERRIDING_PREFIXES = (
    "KUBERNETES_SERVICE_",
    "KUBERNETES_PORT",
    "KUBERNETES_MASTER",
    "HELM_KUBE",
    "KUBE_RS_DEBUG_",
)

# These read KUBECONFIG once, when they are imported, and keep one configuration for the whole process.
LIBRARIES = ("kubernetes", "kubernetes_asyncio")


class _Redirection:
    """The blocks that are open, and how to undo the first of them.

    Fixtures of different scopes need not end in the order in which they began. So the latest open block
    decides, and the developer's settings come back only when none is left.
    """

    def __init__(self) -> None:
        self.paths: list[str] = []
        self.undo = ExitStack()

    def apply(self) -> None:
        self.undo.close()
        if not self.paths:
            return
        # A server, if there is one, and not the empty configuration that stands in for it.
        path = next((path for path in reversed(self.paths) if path != os.devnull), os.devnull)
        undo = self.undo
        for name in [name for name in os.environ if name.startswith(OVERRIDING_PREFIXES)]:
            undo.callback(os.environ.__setitem__, name, os.environ.pop(name))
        undo.callback(_restore_variable, path, os.environ.get("KUBECONFIG"))
        os.environ["KUBECONFIG"] = path
        for library in LIBRARIES:
            for module in (f"{library}.config", f"{library}.config.kube_config"):
                _replace(undo, sys.modules.get(module), "KUBE_CONFIG_DEFAULT_LOCATION", path)
            configuration = getattr(sys.modules.get(f"{library}.client"), "Configuration", None)
            _replace(undo, configuration, "_default", None)
        # For code that called `load_kube_config()` as it was imported, and makes its clients later.
        if (config := sys.modules.get("kubernetes.config")) and os.path.isfile(path):
            config.load_kube_config(path)


_redirection = _Redirection()


@contextmanager
def default_kubeconfig(path: str) -> Iterator[None]:
    """Makes a kubeconfig the one that this process and its children use when they name none."""
    _redirection.paths.append(path)
    try:
        _redirection.apply()
        yield
    finally:
        _redirection.paths.remove(path)
        _redirection.apply()


def _replace(undo: ExitStack, owner: Any, name: str, value: object) -> None:
    if hasattr(owner, name):
        undo.callback(setattr, owner, name, getattr(owner, name))
        setattr(owner, name, value)


def _restore_variable(ours: str, before: str | None) -> None:
    # Whoever has set it meanwhile also restores it.
    if os.environ.get("KUBECONFIG") != ours:
        return
    if before is None:
        del os.environ["KUBECONFIG"]
    else:
        os.environ["KUBECONFIG"] = before
