"""The controls as coroutines, for an operator that shares the test's event loop."""

import asyncio
import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from crdlite._controls import Controls

P = ParamSpec("P")
T = TypeVar("T")


def _on_a_thread(
    control: Callable[Concatenate[Controls, P], T],
) -> Callable[Concatenate["AsyncControls", P], Coroutine[Any, Any, T]]:
    async def call(self: "AsyncControls", /, *arguments: P.args, **options: P.kwargs) -> T:
        return await asyncio.to_thread(control, self._controls, *arguments, **options)

    functools.update_wrapper(call, control)
    return call


class AsyncControls:
    """Each control of a `Server`, with the same arguments. The event loop runs on while one is awaited."""

    def __init__(self, controls: Controls) -> None:
        self._controls = controls

    apply = _on_a_thread(Controls.apply)
    seed = _on_a_thread(Controls.seed)
    settle = _on_a_thread(Controls.settle)
    advance = _on_a_thread(Controls.advance)
    wait_deleted = _on_a_thread(Controls.wait_deleted)
    wait_for = _on_a_thread(Controls.wait_for)
    wait_idle = _on_a_thread(Controls.wait_idle)
    assert_converged = _on_a_thread(Controls.assert_converged)
    kubeconfig_for = _on_a_thread(Controls.kubeconfig_for)
    rbac_report = _on_a_thread(Controls.rbac_report)
    validating_webhook = _on_a_thread(Controls.validating_webhook)
    mutating_webhook = _on_a_thread(Controls.mutating_webhook)
    hold_workload = _on_a_thread(Controls.hold_workload)
    fail_workload = _on_a_thread(Controls.fail_workload)
    release_workload = _on_a_thread(Controls.release_workload)
    snapshot = _on_a_thread(Controls.snapshot)
    inject = _on_a_thread(Controls.inject)
    hold_watches = _on_a_thread(Controls.hold_watches)
    release_watches = _on_a_thread(Controls.release_watches)
    clear_faults = _on_a_thread(Controls.clear_faults)
    drop_watches = _on_a_thread(Controls.drop_watches)
    compact = _on_a_thread(Controls.compact)
    restart = _on_a_thread(Controls.restart)
    requests = _on_a_thread(Controls.requests)
    clear_requests = _on_a_thread(Controls.clear_requests)
