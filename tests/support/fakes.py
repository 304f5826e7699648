"""Stand-ins for NVIDIA's driver and for torch. Neither runs any GPU code."""

from support.native import FIXTURES, library
from support.packages import wheel


def write_driver(folder, names=("libcuda.so.1", "libnvidia-ml.so.1"), **defines):
    flags = (f"-D{name}={value}" for name, value in defines.items())
    data = library((FIXTURES / "fake_driver.c").read_text(), *flags)
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        (folder / name).write_bytes(data)
    return folder


def torch_wheel(version="2.5.1", *, fault="", cuda="12.4", requires=(), files=None):
    """It is published under a real version, so the shipped facts of that release apply."""
    members = {
        "torch/__init__.py": (FIXTURES / "fake_torch.py").read_text(),
        "torch/version.py": f"cuda = {cuda!r}\n",
        "torch/fault.txt": fault,
        "torch/lib/libtorch_python.so": library(),
    }
    return wheel("torch", version, requires, files=members | (files or {}))


def publish_torch_family(index):
    """Empty wheels with the tags and requirements of the real ones, for Python 3.11 and 3.12."""
    pairs = {"2.0.1": "0.15.2", "2.1.2": "0.16.2", "2.5.1": "0.20.1", "2.8.0": "0.23.0"}
    pairs |= {"2.10.0": "0.25.0", "2.11.0": "0.26.0"}
    for number, (torch, vision) in enumerate(pairs.items()):
        for python in ("cp311", "cp312")[: 1 + (number > 1)]:
            tag = f"{python}-{python}-manylinux{'1' if number < 3 else '_2_28'}_x86_64"
            index.add("torch", torch, tag=tag)
            index.add("torchvision", vision, tag=tag, requires=[f"torch=={torch}"])
    for version in ("1.26.4", "2.0.2"):
        index.add("numpy", version)


def fake_nvcc(version):
    return f"#!/bin/sh\necho 'Cuda compilation tools, release {version}, V{version}.1'\n"
