"""What looks wrong about a stack that works, and is not."""

from collections.abc import Iterator, Sequence

from cudalock.facts.toolkits import driver_ceiling
from cudalock.host import rules
from cudalock.model.causes import Cause, Code
from cudalock.model.cuda import Kernels
from cudalock.model.host import Host
from cudalock.model.needs import Needs


def false_suspects(name: str, needs: Needs, host: Host, warnings: Sequence[Cause]) -> Iterator[str]:
    """For a framework that the host has been found to run."""
    if not (cuda := needs.cuda):
        return
    doubted = {warning.code for warning in warnings if warning.package in ("", name)}
    of_any = {warning.code for warning in warnings}
    ceiling = rules.ceiling(host)
    if ceiling and Code.DRIVER_TOO_OLD not in of_any:
        if host.driver and (own := driver_ceiling(host.driver)) and own < ceiling:
            yield f"Driver {host.driver} looks too old, but its libcuda supports CUDA {ceiling}."
        elif ceiling < cuda:
            yield (
                f"nvidia-smi shows CUDA {ceiling} and {name} has {cuda}. That is fine: it runs"
                f" on any driver for CUDA {cuda.major}."
            )
        elif ceiling > cuda:
            yield (
                f"nvidia-smi shows CUDA {ceiling} and {name} has {cuda}. That is fine: newer"
                " drivers run older runtimes."
            )
    listed = sorted({arch.capability for arch in Kernels.union(needs.kernels).sass})
    for gpu in dict.fromkeys(gpu.capability for gpu in host.gpus or ()):
        older = [each for each in listed if gpu and each.major == gpu.major and each <= gpu]
        if older and gpu not in listed and not doubted & {Code.GPU_UNSUPPORTED, Code.LAST_RESORT}:
            yield f"{name} does not list capability {gpu}. Its kernels for {older[-1]} run there."
    if Code.SHADOWED_LIBRARY not in of_any:
        unless = ", or if it is in LD_LIBRARY_PATH" if host.is_linux else ""
        yield f"{name} brings its own CUDA. A system toolkit matters only to compile code{unless}."
