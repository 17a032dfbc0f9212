"""Starting and stopping `crdlite serve --testing`."""

import os
import subprocess
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

STOP_SECONDS = 10


class CrdliteError(Exception):
    """The server did not start, or refused a control."""


def find_binary() -> Path:
    """The program that `CRDLITE_BINARY` names, else the one that came with this package."""
    if named := os.environ.get("CRDLITE_BINARY"):
        return Path(named).absolute()
    try:
        files = metadata.files("crdlite") or []
    except metadata.PackageNotFoundError:
        files = []
    for file in files:
        if file.name in ("crdlite", "crdlite.exe"):
            return Path(str(file.locate())).resolve()
    raise CrdliteError("the crdlite program is not installed; set CRDLITE_BINARY to its path")


def start(
    kubeconfig: Path, log: Path, flags: Sequence[str], kubernetes_version: str | None
) -> "subprocess.Popen[bytes]":
    """Returns once the server is ready."""
    # Settings meant for a developer's own server must not point a test at its data.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("CRDLITE_") or name.startswith("CRDLITE_LOG_")
    }
    # As variables, so that the caller's flags override them.
    environment |= {
        "CRDLITE_DATABASE": ":memory:",
        "CRDLITE_LISTEN": "127.0.0.1:0",
        "CRDLITE_EXIT_WITH_PARENT": str(os.name == "posix").lower(),
    }
    if kubernetes_version is not None:
        environment["CRDLITE_KUBERNETES_VERSION"] = kubernetes_version
    command = [str(find_binary()), "serve", "--testing", f"--write-kubeconfig={kubeconfig}", *flags]
    with log.open("wb") as errors:
        process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            # Ctrl-C is for the test run, which may still need the server to tidy up.
            start_new_session=True,
        )
    try:
        assert process.stdout is not None
        with process.stdout as output:
            if not output.readline():
                process.wait()
                raise CrdliteError(log.read_text(errors="replace").strip())
    except BaseException:
        stop(process)
        raise
    return process


def stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    try:
        process.wait(STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
