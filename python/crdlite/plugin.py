"""The pytest fixtures. pytest loads this module by itself once the package is installed."""

from collections.abc import Iterator, Sequence

import pytest

from crdlite._server import Server


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addini("crdlite_apply", "Manifests that each crdlite server starts with", type="paths")


@pytest.fixture
def crdlite_flags() -> Sequence[str]:
    """Further flags of `crdlite serve`. Override this fixture to give some."""
    return ()


@pytest.fixture
def crdlite(pytestconfig: pytest.Config, crdlite_flags: Sequence[str]) -> Iterator[Server]:
    """A Kubernetes API server that this test has to itself."""
    manifests = [f"--apply={path}" for path in pytestconfig.getini("crdlite_apply")]
    with Server([*manifests, *crdlite_flags]) as server:
        yield server
        # pytest shows this only for a test that failed.
        print(server.log, end="")
