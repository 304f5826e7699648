"""The manual's shell commands, against loopback indexes, a fake driver and stand-in tools."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.fakes import torch_wheel, write_driver
from support.feeds import fake_libtorch, publish_registry
from support.native import library

DOCS = Path(__file__).parents[2] / "docs"
TEXTS = {page.stem: page.read_text(encoding="utf-8") for page in sorted(DOCS.rglob("*.md"))}
GUIDES = {name: text for name, text in TEXTS.items() if "```sh" in text and name != "speed"}
# This is what a page takes its reader to have already, beyond a `requirements.txt` with torch.
GIVEN = {
    "new-gpu": "echo torch==1.12.1 > requirements.txt; cudalock resolve --python 3.11 && exit 1",
    "projects": "echo torch==2.7.1 > frozen.txt; cudalock host -o cluster.toml",
    "troubleshooting": """cudalock sync; echo 'Segmentation fault' > error.txt
        echo 'NVIDIA A100-SXM4-80GB, 535.183.01' > report.txt""",
    **dict.fromkeys(("conda", "rust", "dotnet", "julia", "java"), "rm requirements.txt train.py"),
}
LABELS = {
    "nvidia.com/gpu.product": "NVIDIA-A100",
    "nvidia.com/cuda.driver-version.full": "535.183.01",
}
NODES = {"apiVersion": "v1", "items": [{"metadata": {"name": "a", "labels": LABELS}}]}
TOOLS = {
    "cudalock": f'exec "{sys.executable}" -m cudalock "$@"',
    "srun": 'shift 3; for n in 0 1; do "$@" > task; sed "s/^/$n: /" task; done',
    "kubectl": f"echo '{json.dumps(NODES)}'",
    "docker": "grep -q '^FROM python:' Dockerfile",
    "cargo": 'test -e "$LIBTORCH/lib/libtorch.so"',
    "dotnet": 'test -e "${LD_LIBRARY_PATH%%:*}/libtorch.so" && test -e cudalock.props',
    "julia": 'test -e "${JULIA_LOAD_PATH#:}/LocalPreferences.toml"',
    "mvn": 'test -e "$PYTORCH_LIBRARY_PATH/libtorch.so"',
}


@pytest.fixture
def world(index, channel, tmp_path, monkeypatch):
    libraries = {f"torch/lib/{name}": data for name, data in fake_libtorch().items()}
    for version in ("2.7.1", "2.10.0"):
        index.publish(torch_wheel(version, cuda="12.8", files=libraries))
    index.publish(torch_wheel("1.12.1", cuda="10.2"))
    index.add("einops")
    index.add("timm", requires=["torch"])
    index.add("nvidia-nvtx-cu11", files={"nvidia/nvtx/lib/libnvToolsExt.so.1": library()})
    channel.add_cuda("12.0")
    channel.add_pytorch("2.5.1", "12.0")
    julia = {"Torch": "0.1.3", "TorchCAPI_jll": "0.2.0", "Torch_jll": "1.10.2"}
    julia["CUDA_Runtime_jll"] = "0.22.0"
    entries = {name: f'["{v}"]\ngit-tree-sha1 = "{"a" * 40}"\n' for name, v in julia.items()}
    monkeypatch.setenv("JULIA_PKG_SERVER", publish_registry(index, entries))
    for name, script in TOOLS.items():
        (tmp_path / name).write_text(f"#!/bin/sh\nset -e\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(write_driver(tmp_path / "driver")))
    Path("requirements.txt").write_text("torch\n")
    Path("train.py").write_text("import torch\n")


@pytest.mark.parametrize("page", GUIDES)
def test_a_pages_commands_succeed(world, page):
    for name, text in re.findall(r"```(?:toml|yaml)\n# (\S+)\n(.*?)```", GUIDES[page], re.DOTALL):
        Path(name).write_text(text)
    script = [GIVEN.get(page, ""), *re.findall(r"```sh\n(.*?)```", GUIDES[page], re.DOTALL)]
    done = subprocess.run(
        ["bash", "-euxo", "pipefail", "-c", "\n".join(script)], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert list(Path().glob("pylock*.toml"))
