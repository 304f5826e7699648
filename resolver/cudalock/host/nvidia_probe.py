"""Ask NVML and libcuda about the GPUs, and print one line of JSON for each.

This runs as a child process, because a broken driver can hang or crash whoever loads it.
"""

import ctypes
import json
import os
import sys
from collections.abc import Callable
from typing import Any

import pynvml

# Beside nvml.dll, where pynvml looks for that.
_WINDOWS_DRIVER = os.path.join(os.environ.get("WINDIR", "C:/Windows"), "System32", "nvcuda.dll")
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute
_BUSY = (2, 46)  # CUDA_ERROR_OUT_OF_MEMORY and CUDA_ERROR_DEVICE_UNAVAILABLE, from cuda.h


def ask_nvml() -> dict[str, Any]:
    try:
        pynvml.nvmlInit()
        answer: dict[str, Any] = {"driver": _text(pynvml.nvmlSystemGetDriverVersion), "gpus": []}
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
            answer["gpus"].append([_text(pynvml.nvmlDeviceGetName, handle), f"{major}.{minor}"])
    except pynvml.NVMLError as error:
        return {"error": error.value}
    return answer


def _text(query: Callable[..., str], *arguments: object) -> str:
    """Empty for bytes that are not text, such as the names that driver 555 gives on WSL2.

    https://github.com/gpuopenanalytics/pynvml/issues/53
    """
    try:
        return query(*arguments)
    except UnicodeDecodeError:
        return ""


def ask_libcuda() -> dict[str, Any]:
    try:
        cuda = ctypes.CDLL(_WINDOWS_DRIVER if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return {}
    error = cuda.cuInit(0)
    if error and error not in _BUSY:
        return {"error": error}
    version, count, device, major, minor = (ctypes.c_int() for _ in range(5))
    name = ctypes.create_string_buffer(256)
    cuda.cuDriverGetVersion(ctypes.byref(version))
    answer = {"cuda": f"{version.value // 1000}.{version.value % 1000 // 10}"}
    if error:
        return {"busy": error, **(answer if version.value else {})}
    cuda.cuDeviceGetCount(ctypes.byref(count))
    gpus = []
    for index in range(count.value):
        cuda.cuDeviceGet(ctypes.byref(device), index)
        cuda.cuDeviceGetName(name, len(name), device)
        cuda.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        cuda.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        gpus.append([name.value.decode(errors="replace"), f"{major.value}.{minor.value}"])
    return {**answer, "gpus": gpus}


if __name__ == "__main__":
    # The machine is being described, not one job's share of it.
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    print(json.dumps(ask_nvml()), flush=True)
    print(json.dumps(ask_libcuda()), flush=True)
