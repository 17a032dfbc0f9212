"""A test server's process."""

import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

from crdlite import _environment, _process
from crdlite._async import AsyncControls
from crdlite._controls import Access, Controls, Snapshot

if TYPE_CHECKING:
    from typing_extensions import Self


class Server(Controls):
    """A private server, with its data in memory and a clock that only `advance` moves.

    `flags` are further flags of `crdlite serve`, and `kubernetes_version` is such as "1.36". With
    `running_clock`, time also passes by itself. Use it in a `with` block, or call `stop`.
    """

    kubeconfig: str
    """The path of the administrator's kubeconfig."""

    aio: AsyncControls
    """The same controls as coroutines."""

    def __init__(
        self,
        flags: Sequence[str] = (),
        *,
        kubernetes_version: str | None = None,
        snapshot: Snapshot | None = None,
        running_clock: bool = False,
        simulate_workloads: bool = False,
    ) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="crdlite-")
        kubeconfig = Path(self._folder.name, "kubeconfig")
        self._log = kubeconfig.with_name("log")
        switches = {"--running-clock": running_clock, "--simulate-workloads": simulate_workloads}
        flags = [*flags, *(flag for flag, is_on in switches.items() if is_on)]
        try:
            if snapshot is not None:
                database = kubeconfig.with_name("crdlite.db")
                database.write_bytes(snapshot.database)
                # A client left over from another test must not get in when a port is used again.
                flags += [f"--database={database}", "--rotate-token"]
            self._process = _process.start(kubeconfig, self._log, flags, kubernetes_version)
        except BaseException:
            self._folder.cleanup()
            raise
        self.kubeconfig = str(kubeconfig)
        self._access = Access.read(kubeconfig)
        self.aio = AsyncControls(self)

    def __enter__(self) -> "Self":
        return self

    def __exit__(self, failure: object = None, *_: object) -> None:
        if failure is not None:
            # A second error would hide the first.
            self._has_injected = False
        self.stop()

    def stop(self) -> None:
        """Ends the server and removes its files. It fails if a fault still waits for a type that was never served."""
        try:
            if self._has_injected and self._process.poll() is None:
                self._control("POST", "check-faults")
        finally:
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
