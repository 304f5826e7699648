"""Detecting the NVIDIA driver and GPUs, and telling a missing GPU from a broken driver."""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from cudalock.facts.gpus import guess_gpu
from cudalock.model.cuda import Capability, CudaVersion, DriverVersion
from cudalock.model.host import Gpu

STUB = "the libcuda that loads is a toolkit's stub, not the driver's library"
BUSY = "the GPU is busy or out of memory"

_TIME_LIMIT = 60
_WSL_LIBRARIES = "usr/lib/wsl/lib"

# CUresult, from cuda.h.
_STUB_LIBRARY, _NO_DEVICE = 34, 100
_MISMATCH = "the NVIDIA kernel module and its libraries are different versions"
_CUDA_PROBLEMS = {
    _STUB_LIBRARY: STUB,
    802: "the NVIDIA system is not ready (CUDA error 802), as when the fabric manager is down",
    803: f"{_MISMATCH} (CUDA error 803)",
    804: "a forward-compatibility libcuda loads, and this GPU cannot use it (CUDA error 804)",
}
# nvmlReturn_t, from nvml.h. nvidia-smi exits with the same numbers.
_NVML_PROBLEMS = {
    4: "this user may not open the NVIDIA devices",
    15: "a GPU has fallen off the bus",
    17: "the operating system blocks access to the GPU",
    18: f"{_MISMATCH}, as after an update with no reboot",
}
_NVML_FAULTS = (15, 18)
"""The problems that a job's limits cannot explain."""
# What a job or step has on this node, from sbatch(1) and srun(1) of Slurm 22.05.
_SLURM_GPU_IDS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS")


def detect_nvidia(root: Path = Path("/")) -> dict[str, object]:
    """The host's `driver`, `driver_cuda`, `driver_problem`, `gpus` and `gpu_obstacle`."""
    nvml, cuda = _ask_libraries(root)
    if "gpus" not in nvml:
        nvml = _ask_nvidia_smi(root) or nvml
    # libcuda's list is what programs get, where NVML's includes GPUs denied to this job.
    gpus = tuple(_gpu(*entry) for entry in cuda.get("gpus") or nvml.get("gpus") or ())
    driver = _driver(nvml.get("driver", "")) or _kernel_module_version(root)
    if cuda.get("gpus") or cuda.get("busy"):
        return {
            "driver": driver,
            "driver_cuda": CudaVersion.parse(cuda["cuda"]) if "cuda" in cuda else None,
            "gpus": gpus or None,
            "gpu_obstacle": f"{BUSY} (CUDA error {cuda['busy']})" if "busy" in cuda else None,
        }
    is_hidden = cuda.get("error") in (None, _NO_DEVICE) and not cuda.get("died")
    if is_hidden and nvml.get("error") not in _NVML_FAULTS and (obstacle := slurm_obstacle()):
        return {"driver": driver, "gpus": (), "gpu_obstacle": obstacle}
    problem = _problem(nvml, cuda, root, has_gpu=bool(gpus or driver or _gpu_on_bus(root)))
    return {"driver": driver, "driver_problem": problem, "gpus": (gpus or None) if problem else ()}


def slurm_obstacle() -> str | None:
    """What to say inside a job without GPUs. Slurm hides the node's, as a broken driver would."""
    has_gpus = os.environ.get("SLURM_GPUS_ON_NODE") not in (None, "", "0")
    if has_gpus or any(map(os.environ.get, _SLURM_GPU_IDS)) or "SLURM_JOB_ID" not in os.environ:
        return None
    return "this Slurm job was granted no GPU on this node (ask for one with --gpus=1)"


def _problem(nvml: dict[str, Any], cuda: dict[str, Any], root: Path, has_gpu: bool) -> str | None:
    error = cuda.get("error")
    if nvml.get("error") in _NVML_PROBLEMS:
        return _NVML_PROBLEMS[nvml["error"]]
    # Build machines without a GPU often have the stub, or the driver's libraries.
    if error in _CUDA_PROBLEMS and (has_gpu or error != _STUB_LIBRARY):
        return _CUDA_PROBLEMS[error]
    if cuda.get("died"):
        return "loading the NVIDIA driver crashed or hung"
    if not has_gpu or (nvml.get("gpus") == [] and not _gpu_on_bus(root)):
        return None
    contained = any((root / marker).exists() for marker in (".dockerenv", "run/.containerenv"))
    if nvml.get("gpus"):
        if error:
            return f"the GPU is listed, but CUDA does not start (CUDA error {error})"
        cure = "; NVIDIA_DRIVER_CAPABILITIES must include compute" if contained else ""
        library = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
        return f"the GPU is listed, but the driver's {library} cannot be loaded{cure}"
    if contained:
        return "the machine has an NVIDIA GPU, but it was not passed to this container"
    if not _kernel_module_version(root):
        return "the machine has an NVIDIA GPU, but NVIDIA's kernel module is not loaded"
    return "NVIDIA's kernel module is loaded, but its libraries are missing or find no GPU"


def _ask_libraries(root: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    environment = dict(os.environ)
    if (root / _WSL_LIBRARIES).is_dir():  # Not every WSL2 distro tells its loader about these.
        folders = (environment.get("LD_LIBRARY_PATH"), str(root / _WSL_LIBRARIES))
        environment["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    probe = [sys.executable, "-P", str(Path(__file__).with_name("nvidia_probe.py"))]
    _, output = _run(probe, environment)
    answers = [json.loads(line) for line in output.splitlines() if line.startswith("{")]
    nvml, cuda, *_ = *answers, {"died": True}, {"died": True}
    return nvml, cuda


def _ask_nvidia_smi(root: Path) -> dict[str, Any] | None:
    program = shutil.which("nvidia-smi") or shutil.which("nvidia-smi", path=root / _WSL_LIBRARIES)
    if not program:
        return None
    # Driver 470's does not know compute_cap.
    for fields in ("name,driver_version,compute_cap", "name,driver_version"):
        status, output = _run([program, f"--query-gpu={fields}", "--format=csv,noheader"])
        rows = [[*line.split(", "), ""] for line in output.splitlines() if ", " in line]
        if status == 0 and rows:
            return {"driver": rows[0][1], "gpus": [[row[0], row[2]] for row in rows]}
    return {"error": status} if status in _NVML_PROBLEMS else None


def _run(command: list[str], environment: dict[str, str] | None = None) -> tuple[int | None, str]:
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, timeout=_TIME_LIMIT, check=False
        )
    except subprocess.TimeoutExpired as timeout:
        return None, (timeout.stdout or b"").decode(errors="replace")
    except OSError:
        return None, ""
    return done.returncode, done.stdout.decode(errors="replace")


def _gpu(name: str, capability: str) -> Gpu:
    with suppress(ValueError):
        return Gpu(name, Capability.parse(capability))
    return guess_gpu(name)


def _driver(text: str) -> DriverVersion | None:
    with suppress(ValueError):
        return DriverVersion.parse(text)
    return None


def _kernel_module_version(root: Path) -> DriverVersion | None:
    match = re.search(
        r"Kernel Module.*?\s(\d{3}\.[\d.]+)\s", system_text(root / "proc/driver/nvidia/version")
    )
    return _driver(match[1]) if match else None


def _gpu_on_bus(root: Path) -> bool:
    return bool(display_devices(root, "0x10de"))


def display_devices(root: Path, vendor: str) -> list[Path]:
    """That vendor's display and 3D controllers on the PCI bus."""
    return [
        device
        for device in sorted(root.glob("sys/bus/pci/devices/*"))
        if system_text(device / "vendor").startswith(vendor)
        if system_text(device / "class").startswith("0x03")
    ]


def system_text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
