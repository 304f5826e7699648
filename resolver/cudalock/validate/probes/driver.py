"""A kernel runs on every GPU through libcuda alone, which clears or blames the driver.

There are no checks when the driver shows this process no GPU.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Iterator
from ctypes import byref, c_int, c_size_t, c_uint32, c_uint64, c_void_p
from functools import partial
from typing import Any

NO_DEVICE = 100
THREADS = 64

# out[i] = 3 * i + seed. The ISA and target are old enough for every driver since CUDA 9.
PTX = b"""
.version 6.0
.target sm_30
.address_size 64
.visible .entry fill(.param .u64 out, .param .u32 seed)
{
    .reg .b32 index, value;
    .reg .b64 base, offset;
    ld.param.u64 base, [out];
    ld.param.u32 value, [seed];
    cvta.to.global.u64 base, base;
    mov.u32 index, %tid.x;
    mad.lo.u32 value, index, 3, value;
    mul.wide.u32 offset, index, 4;
    add.u64 base, base, offset;
    st.global.u32 [base], value;
    ret;
}
"""


class Driver:
    def __init__(self) -> None:
        dll = os.path.join(os.environ.get("WINDIR", "C:/Windows"), "System32", "nvcuda.dll")
        self.library = ctypes.CDLL(dll if sys.platform == "win32" else "libcuda.so.1")

    def call(self, function: str, *arguments: object) -> None:
        status = getattr(self.library, function)(*arguments)
        if status:
            raise RuntimeError(f"{function} gave CUDA error {status}")

    def count_gpus(self) -> int:
        if self.library.cuInit(0) == NO_DEVICE:
            return 0
        count = c_int()
        self.call("cuInit", 0)
        self.call("cuDeviceGetCount", byref(count))
        return count.value

    def run_kernel(self, ordinal: int) -> None:
        device, context, module, kernel = c_int(), c_void_p(), c_void_p(), c_void_p()
        memory, seed, result = c_uint64(), c_uint32(1000 + ordinal), (c_uint32 * THREADS)()
        size = c_size_t(ctypes.sizeof(result))
        parameters = (c_void_p * 2)(ctypes.addressof(memory), ctypes.addressof(seed))
        self.call("cuDeviceGet", byref(device), ordinal)
        self.call("cuCtxCreate_v2", byref(context), 0, device)
        try:
            self.call("cuModuleLoadData", byref(module), PTX)
            self.call("cuModuleGetFunction", byref(kernel), module, b"fill")
            self.call("cuMemAlloc_v2", byref(memory), size)
            self.call("cuMemcpyHtoD_v2", memory, result, size)
            self.call("cuLaunchKernel", kernel, 1, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
            self.call("cuCtxSynchronize")
            self.call("cuMemcpyDtoH_v2", result, memory, size)
        finally:
            self.library.cuCtxDestroy_v2(context)
        if list(result) != [3 * index + seed.value for index in range(THREADS)]:
            raise RuntimeError("the kernel ran and gave a wrong result")


def checks(plan: dict[str, Any]) -> Iterator[tuple[str, Callable[[], object]]]:
    try:
        driver = Driver()
        count = driver.count_gpus()
    except (OSError, RuntimeError):
        yield "libcuda", lambda: Driver().count_gpus()  # Fails again, where that is logged.
        return
    for ordinal in range(count):
        yield f"GPU {ordinal}", partial(driver.run_kernel, ordinal)
