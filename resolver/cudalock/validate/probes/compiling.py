"""torch can compile and load an extension, as the project's code will have it do.

The source leaves out torch's own headers, which take a minute, and has those that they include.
"""

from __future__ import annotations

import os
from functools import partial
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .common import Checks

_CXX = "#include <Python.h>\n"
_CUDA = """#include <cuda_runtime.h>
#include <cublas_v2.h>
#include <cusparse.h>
__global__ void fill(float *place) { *place = 1; }
"""


def checks(plan: dict[str, Any]) -> Checks:
    yield plan["name"], partial(_compile, plan["has_cuda"], plan["has_gpu"])


def _compile(has_cuda: bool, has_gpu: bool) -> None:
    import torch
    from torch.utils.cpp_extension import load

    has_cuda = has_cuda and bool(torch.version.cuda)
    if not has_gpu:  # torch would ask the GPUs. Every nvcc from 10 on knows this one.
        os.environ["TORCH_CUDA_ARCH_LIST"] = "7.5"
    name = "probe.cu" if has_cuda else "probe.cpp"
    with open(name, "w", encoding="ascii") as file:
        file.write(_CXX + _CUDA * has_cuda)
    try:
        load("probe", [name], build_directory=os.getcwd(), is_python_module=False)
    except RuntimeError as error:  # It has ninja's whole output, with each command.
        lines = str(error).splitlines()
        told = [each for each in lines[1:] if "error" in each or "not found" in each]
        raise RuntimeError((told or lines)[0]) from None
