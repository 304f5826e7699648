"""`host --from`. The reports are made up, in the layouts of real ones."""

import io
import sys
from pathlib import Path

import pytest

from cudalock.facts.gpus import guess_gpu

OLD_TABLE = """$ nvidia-smi
+-----------------------------------------------------------------------------+
| NVIDIA-SMI 390.116                Driver Version: 390.116                   |
|-------------------------------+----------------------+----------------------+
| GPU  Name        Persistence-M| Bus-Id        Disp.A | Volatile Uncorr. ECC |
|===============================+======================+======================|
|   0  GeForce GTX 108...  Off  | 00000000:01:00.0  On |                  N/A |
| 23%   30C    P8     9W / 250W |      2MiB / 11178MiB |      0%      Default |
|   1  Tesla V100-SXM2...  On   | 00000000:02:00.0 Off |                    0 |
+-------------------------------+----------------------+----------------------+
|    0      1234      G   /usr/lib/xorg/Xorg                            40MiB |
$ nvcc --version
Cuda compilation tools, release 9.0, V9.0.176
"""
MIG_TABLE = """| NVIDIA-SMI 535.161.08     Driver Version: 535.161.08   CUDA Version: 12.2     |
|   0  NVIDIA A100-PCIE-40GB          Off | 00000000:18:00.0 Off |                   On |
| N/A   31C    P0              35W / 250W |     87MiB / 40960MiB |     N/A      Default |
| MIG devices:                                                                          |
|  0    1   0   0  |              37MiB / 19968MiB  | 42      0 |  3   0    2    0    0 |
"""
NEW_TABLE = """| NVIDIA-SMI 615.71.08      KMD Version: 616.92     CUDA UMD Version: 13.4     |
|   0  NVIDIA GeForce RTX 5060 ...  WDDM  |   00000000:01:00.0 Off |                  N/A |
"""
QUERY = """==============NVSMI LOG==============
Driver Version                            : 550.127.05
CUDA Version                              : 12.4
Attached GPUs                             : 2
GPU 00000000:01:00.0
    Product Name                          : NVIDIA L4
    vGPU Software Licensed Product
        Product Name                      : NVIDIA Virtual Compute Server
    GSP Firmware Version                  : 535.1
GPU 00000000:02:00.0
    Product Name                          : Tesla T4
"""
ENV = """Collecting environment information...
PyTorch version: 2.5.1+cu124
CUDA used to build PyTorch: 12.4

OS: CentOS Linux release 7.9.2009 (Core) (x86_64)
GCC version: (GCC) 4.8.5 20150623 (Red Hat 4.8.5-44)
Libc version: glibc-2.17

Python version: 3.10.12 (main, Jul  5 2023, 18:54:27) [GCC 11.2.0] (64-bit runtime)
Python platform: Linux-3.10.0-1160.el7.x86_64-x86_64-with-glibc2.17
CUDA runtime version: 11.8.89
GPU models and configuration:
GPU 0: NVIDIA GeForce RTX 3090
GPU 1: NVIDIA GeForce RTX 3090

Nvidia driver version: 525.105.17
cuDNN version: Could not collect
"""
OF_ENV = {"driver": "525.105.17", "gpus": ["8.6"] * 2, "distro": "centos:7", "python": "3.10.12"}
OF_ENV |= {"glibc": "2.17", "glibcxx": "3.4.19", "platform": "linux-x86_64"}
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"
REPORTS = {
    "old table": (OLD_TABLE, {"driver": "390.116", "gpus": ["6.1", "7.0"]}),
    "pasted twice": (OLD_TABLE * 2, {"driver": "390.116", "gpus": ["6.1", "7.0"]}),
    "MIG": (MIG_TABLE, {"driver": "535.161.08", "driver_cuda": "12.2", "gpus": ["8.0"]}),
    "no bars": (
        MIG_TABLE.replace("|", ""),
        {"driver": "535.161.08", "driver_cuda": "12.2", "gpus": ["8.0"]},
    ),
    "header alone": (MIG_TABLE.partition("\n")[0], {"driver": "535.161.08", "driver_cuda": "12.2"}),
    "no header": (MIG_TABLE.partition("\n")[2], {"gpus": ["8.0"]}),
    "Windows": (
        NEW_TABLE,
        {"driver": "616.92", "driver_cuda": "13.4", "gpus": ["12.0"], "platform": "windows-x86_64"},
    ),
    "-q": (QUERY, {"driver": "550.127.05", "driver_cuda": "12.4", "gpus": ["8.9", "7.5"]}),
    "-L": (
        "GPU 0: NVIDIA H200 (UUID: GPU-1)\n  MIG 1g.18gb Device 0: (UUID: MIG-2)",
        {"gpus": ["9.0"]},
    ),
    "CSV": (
        "index, name, driver_version, compute_cap\n0, NVIDIA Graphics Device, 580.95.05, 12.0",
        {"driver": "580.95.05", "gpus": ["12.0"]},
    ),
    "bare CSV": (
        "Tesla K80, 11441 MiB, 149.00 W, 470.256.02\n" * 2,
        {"driver": "470.256.02", "gpus": ["3.7"] * 2},
    ),
    "CSV without units": (
        "name, power.limit [W], driver_version\nNVIDIA H100 PCIe, 350.00, 550.67",
        {"driver": "550.67", "gpus": ["9.0"]},
    ),
    "collect_env": (ENV, OF_ENV),
    "on one line": (" ".join(ENV.split()), OF_ENV),
    "aligned, as vLLM's": (ENV.replace(": ", "        : "), OF_ENV),
    "no CUDA": (
        "OS: Gentoo (aarch64)\nLibc version: glibc-2.40\nGPU models and configuration: No CUDA",
        {"gpus": [], "distro": "Gentoo", "glibc": "2.40", "platform": "linux-aarch64"},
    ),
    "a failure": (
        f"{MISMATCH}\nNVML library version: 570.172",
        {"driver_problem": f"nvidia-smi fails: {MISMATCH}"},
    ),
}
SAVED = (
    str.encode,
    lambda text: f"PS C:\\> nvidia-smi\n{text}".replace("\n", "\r\n").encode("utf-16"),
    lambda text: "".join(f"> {line}\r\n" for line in f"```text\n{text}\n```".split("\n")).encode(),
    lambda text: text.replace(" ", "\xa0").encode("utf-8-sig"),
)


@pytest.mark.parametrize("name", REPORTS)
def test_a_report_gives_its_facts_and_none_of_this_machines(name, cudalock):
    text, expected = REPORTS[name]
    for save in SAVED:
        Path("report.txt").write_bytes(save(text))
        host = cudalock("host", "--from", "report.txt", "--json").json
        if host["gpus"]:
            host["gpus"] = [gpu["capability"] for gpu in host["gpus"]]
        facts = ("driver", "driver_cuda", "driver_problem", "gpus", "distro", "glibc", "libraries")
        assert {key: host[key] for key in (*facts, *expected)} == dict.fromkeys(facts) | expected


@pytest.mark.parametrize(
    ("printed", "capability"),
    [
        ("NVIDIA A100-SXM...", "8.0"),
        ("NVIDIA A100 80G...", "8.0"),
        ("Tesla P100-PCIE...", "6.0"),
        ("GeForce RTX 208...", "7.5"),
        ("NVIDIA RTX 6000 Ada Gene...", "8.9"),
        ("NVIDIA RTX PRO 6000 Blac...", "12.0"),
        ("GeForce GTX TIT...", "None"),
        ("NVIDIA GeForce ...", "None"),
        ("NVIDIA RTX ...", "None"),
        ("ERR!", "None"),
    ],
)
def test_a_name_that_was_cut_short_counts_only_if_it_is_unambiguous(printed, capability):
    assert str(guess_gpu(printed).capability) == capability


def test_what_is_missing_is_said_and_flags_fill_it_in(cudalock, monkeypatch):
    table = MIG_TABLE.replace("NVIDIA A100-PCIE-40GB", "NVIDIA GeForce ...")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(table.encode())))
    result = cudalock("host", "--from", "-")
    assert "cannot tell which GPU 'NVIDIA GeForce ...' is" in result.err
    assert "the report gives no usable Python" in result.err

    Path("report.txt").write_text(table)
    cudalock("host", "--from", "report.txt", "--gpu", "3090", "--python", "3.9", "-o", "node.toml")
    host = cudalock("host", "--host", "node.toml", "--json").json
    assert (host["driver"], host["python"], host["glibc"]) == ("535.161.08", "3.9", None)
    assert host["gpus"][0]["capability"] == "8.6"


def test_text_that_describes_no_machine_is_refused(cudalock):
    Path("notes.txt").write_text("NVIDIA makes GPUs, and I have one")
    Path("node.toml").write_text("gpus = []")
    result = cudalock("host", "--from", "notes.txt", "-o", "node.toml")
    assert (result.code, Path("node.toml").read_text()) == (2, "gpus = []")
    assert "notes.txt describes no machine" in result.err
