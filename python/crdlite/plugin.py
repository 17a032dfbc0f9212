"""The pytest fixtures. pytest loads this module by itself once the package is installed."""

import os
from collections.abc import Iterator, Sequence

import pytest

from crdlite._controls import Snapshot
from crdlite._environment import default_kubeconfig
from crdlite._server import Server


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("crdlite_apply", "Manifests that each crdlite server starts with", type="paths")
    parser.addini("crdlite_kubernetes_version", "The version of Kubernetes that each crdlite server answers as")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Iterator[None]:
    """Fixtures that are set up before a test's server, or torn down after it, find no cluster at all."""
    if "crdlite" not in getattr(item, "fixturenames", ()):
        yield
        return
    with default_kubeconfig(os.devnull):
        yield


@pytest.fixture
def crdlite_flags() -> Sequence[str]:
    """Further flags of `crdlite serve`. Override this fixture to give some."""
    return ()


@pytest.fixture
def crdlite_snapshot() -> Snapshot | None:
    """What each server starts with. Override this fixture to give another server's `snapshot()`."""
    return None


@pytest.fixture
def crdlite(
    pytestconfig: pytest.Config, crdlite_flags: Sequence[str], crdlite_snapshot: Snapshot | None
) -> Iterator[Server]:
    """A Kubernetes API server that this test has to itself, and that `KUBECONFIG` names meanwhile."""
    manifests = [f"--apply={path}" for path in pytestconfig.getini("crdlite_apply")]
    version = pytestconfig.getini("crdlite_kubernetes_version") or None
    server = Server([*manifests, *crdlite_flags], kubernetes_version=version, snapshot=crdlite_snapshot)
    with server, server.as_default_cluster():
        yield server
        # pytest shows this only for a test that failed.
        print(server.log, end="")
