"""libtorch loads by name, and computes without Python's torch or any wrapper.

Its C interface is too recent, so this calls two C++ functions that every release from 1.5 on
exports: one compiles TorchScript, and one runs it. A C++ exception ends the process, and the
runtime prints it.
"""

from __future__ import annotations

import ctypes
import os
import resource
import runpy
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

_COMPILE = "_ZN5torch3jit7compileERK"
_RUN = "_ZN5torch3jit13GraphFunction3runERSt6vectorIN3c106IValueESaIS4_EE"
# For each string ABI: the type as `compile` has it, and its constructor from a C string.
_CXX11 = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE"
_STRINGS = {f"{_CXX11}E": f"_Z{_CXX11}C1EPKcRKS3_", "Ss": "_ZNSsC1EPKcRKSaIcE"}
_OPERATIONS = {
    "elementwise": ("{a} * {b} + {a}", [1024], [1024]),
    "matmul": ("torch.matmul({a}, {b})", [64, 32], [32, 48]),
    "convolution": ("torch.conv2d({a}, {b})", [2, 4, 16, 16], [8, 4, 3, 3]),
}
# Small whole numbers stay exact even where the GPU rounds to TF32.
_SCRIPT = """
def check() -> int:
    a = torch.randint(-4, 5, {shapes[0]}).float()
    b = torch.randint(-4, 5, {shapes[1]}).float()
    device = torch.device("{device}")
    result = {there}
    if result.is_cuda != {is_cuda}:
        return 1
    return 0 if torch.allclose(result.cpu(), {here}, 0.0, 0.05) else 2
"""
_FAULTS = {1: "it ran on another device", 2: "the result differs from the CPU's"}


class _Object(ctypes.Structure):
    """Room for a C++ object. At this size it is returned through memory, as such objects are."""

    _fields_ = (("words", ctypes.c_void_p * 8),)


def checks(plan: dict[str, Any]) -> Iterator[tuple[str, Callable[[], object]]]:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if not plan["devices"]:
        yield ", ".join(plan["sonames"]), partial(load, plan["sonames"], plan["provided"])
    for label, device in plan["devices"].items():
        for operation in _OPERATIONS:
            yield f"libtorch {operation} on {label}", partial(compute, operation, device)


def load(sonames: list[str], provided: list[str]) -> None:
    """Each by name, as a program links them. libtorch.so's run path would hide another copy."""
    link = runpy.run_path(os.path.join(os.path.dirname(__file__), "link.py"))
    for name in sonames:
        ctypes.CDLL(name)
        link["check_origins"](provided)


def compute(operation: str, device: str) -> None:
    expression, *shapes = _OPERATIONS[operation]
    script = _SCRIPT.format(
        shapes=shapes,
        device=device,
        is_cuda=device != "cpu",
        here=expression.format(a="a", b="b"),
        there=expression.format(a="a.to(device)", b="b.to(device)"),
    )
    answer = _evaluate(script)
    if answer:
        raise RuntimeError(_FAULTS[answer])


def _evaluate(script: str) -> int:
    libtorch = ctypes.CDLL("libtorch.so")
    string = next(each for each in _STRINGS if hasattr(libtorch, _COMPILE + each))
    source, stack = _Object(), _Object()
    construct = ctypes.CDLL("libstdc++.so.6")[_STRINGS[string]]
    construct(ctypes.byref(source), script.encode(), ctypes.byref(_Object()))
    compile_script = libtorch[_COMPILE + string]
    compile_script.restype = _Object
    # A shared_ptr starts with its object, a CompilationUnit with its vector of functions, a
    # vector with its elements' address, and an IValue with its integer.
    unit = compile_script(ctypes.byref(source)).words[0]
    function = _word_at(_word_at(unit))
    libtorch[_RUN](ctypes.c_void_p(function), ctypes.byref(stack))
    return _word_at(stack.words[0])


def _word_at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value
