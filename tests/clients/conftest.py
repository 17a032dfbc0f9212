"""Runs the binary named by CRDLITE_BIN on loopback, and real clients against it.

kubectl and helm come from the PATH. A client sees only the kubeconfig of its test's server.
"""

import json
import os
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from reference import running_reference

PATIENCE_SECONDS = 120


class Kubectl:
    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        # All that a client may see; the home holds its caches.
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(kubeconfig.parent),
            "KUBECONFIG": str(kubeconfig),
        }

    def start(self, *arguments, **variables):
        """Starts kubectl, with more environment variables, and does not wait."""
        return subprocess.Popen(
            ["kubectl", "--kubeconfig", self.kubeconfig, *arguments],
            env=self.environment | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, stdin="", **variables):
        """Runs kubectl to its end. A `stdin` that is no string goes as JSON."""
        text = stdin if isinstance(stdin, str) else json.dumps(stdin)
        with self.start(*arguments, **variables) as process:
            try:
                output = process.communicate(text, timeout=PATIENCE_SECONDS)
            finally:
                process.kill()
        return subprocess.CompletedProcess(arguments, process.returncode, *output)

    def __call__(self, *arguments, **options):
        """The output of a command that must succeed."""
        result = self.run(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "-o", "json", **options))

    def refused(self, *arguments, **options):
        """The error text of a command that must fail."""
        result = self.run(*arguments, **options)
        assert result.returncode != 0, result.stdout
        return result.stderr


@contextmanager
def running_server(folder, flags):
    kubeconfig = folder / "kubeconfig"
    command = [Path(os.environ["CRDLITE_BIN"]).resolve(), "serve"]
    command += ["--listen", "127.0.0.1:0", "--write-kubeconfig", kubeconfig, *flags]
    with subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not kubeconfig.exists():
                assert server.poll() is None, "the server ended before it was ready"
                assert time.monotonic() < deadline, "the server did not become ready"
                time.sleep(0.01)
            kubectl = Kubectl(kubeconfig)
            kubectl.server = server
            yield kubectl
        finally:
            server.terminate()
    assert server.returncode == 0, "the server did not end in good order"


@pytest.fixture(scope="session")
def serve(tmp_path_factory):
    """`with serve(*flags) as kubectl:` runs a fresh server."""
    return lambda *flags: running_server(tmp_path_factory.mktemp("server"), flags)


@pytest.fixture
def kubectl(serve):
    """A kubectl for a fresh server. Other clients take its `kubeconfig` and `environment`."""
    with serve() as kubectl:
        yield kubectl


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """One Kubernetes control plane for all tests. Each keeps to names of its own."""
    with running_reference(tmp_path_factory.mktemp("reference")) as reference:
        yield reference
