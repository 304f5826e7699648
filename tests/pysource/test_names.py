"""GPU and distro names, as people type them and as drivers report them."""

from collections import Counter

import pytest

from cudalock.facts.distros import distros, find_distro
from cudalock.facts.gpus import find_gpu
from cudalock.facts.tables import read_rows

GPUS = {
    "3.5": ["Tesla K40m", "Tesla K20Xm", "k40"],
    "3.7": ["K80", "Tesla K80"],
    "5.2": ["GeForce GTX TITAN X", "M60"],
    "6.0": ["Tesla P100-PCIE-16GB", "p100"],
    "6.1": ["GTX 1080 Ti", "1080ti", "NVIDIA GeForce GTX 1060 6GB", "NVIDIA TITAN X (Pascal)"],
    "7.0": [
        "Tesla V100-SXM2-32GB-LS",
        "Tesla V100S-PCIE-32GB",
        "v100",
        "Titan V",
        "GRID V100DX-32C",
    ],
    "7.5": [
        "GRID RTX8000P-48C",
        "GRID RTX6000P-24C",
        "T4",
        "nvidia-tesla-t4",
        "T1000",
        "NVIDIA GeForce RTX 2070 Super with Max-Q Design",
    ],
    "8.0": [
        *("NVIDIA A100-SXM4-80GB", "NVIDIA A100 80GB PCIe", "Tesla A100", "a100_80gb", "A100-40G"),
        *(
            "NVIDIA A100-SXM4-40GB MIG 1g.5gb",
            "GRID A100D-2-20C",
            "GRID A100DX-80C",
            "NVIDIA A800 40GB Active",
        ),
    ],
    "8.6": [
        *("A10G", "A10", "a6000", "NVIDIA GeForce RTX 3050Ti Laptop GPU", "NVIDIA A40-16Q"),
        *("NVIDIA RTXA6000-2A", "sm_86", "8.6", " 8.6 "),
    ],
    "8.7": ["Jetson AGX Orin", "orin nano"],
    "8.9": [
        *("RTX 4090", "rtx4090", "4090", "RTX-4090", "rtx_4090", "RTX 4090D", "L40S", "l4"),
        *(
            "NVIDIA RTX 4000 SFF Ada Generation",
            "NVIDIA RTX6000-Ada-24Q",
            "RTX\N{NO-BREAK SPACE}4090",
        ),
    ],
    "9.0": [
        *("NVIDIA H100 80GB HBM3", "NVIDIA H100 NVL", "8x H100", "NVIDIA H20-3e", "sm_90a"),
        *("NVIDIA GH200 144G HBM3e", "NVIDIA H100XM-80C", "H100 SXM5"),
        *("H100L-94C", "NVIDIA H100XL-94C", "H100XS-64C", "H800L-94C", "H200X-141C", "H20X-141C"),
        "NVIDIA H100L-1-12CME",
    ],
    "10.0": ["B200", "NVIDIA GB200", "sm_100"],
    "10.3": ["NVIDIA B300 SXM6 AC"],
    "11.0": ["NVIDIA Thor", "Jetson AGX Thor", "Jetson Thor"],
    "12.0": [
        *("NVIDIA GeForce RTX 5090", "RTX PRO 6000", "NVIDIA RTX PRO 5000 72GB Blackwell"),
        "NVIDIA RTX PRO 6000 Blackwell Max-Q Workstation Edition",
    ],
}


@pytest.mark.parametrize(("name", "capability"), [(n, c) for c, ns in GPUS.items() for n in ns])
def test_gpu_names(name, capability):
    assert str(find_gpu(name).capability) == capability


def test_every_listed_name_finds_its_own_row():
    rows = read_rows("gpus.csv")
    counts = Counter(row["name"] for row in rows)
    for row in rows:
        if counts[row["name"]] == 1:
            assert str(find_gpu(f"NVIDIA {row['name']}").capability) == row["capability"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("RTX 6000", r"ambiguous.*Quadro RTX 6000 \(7.5\), RTX 6000 Ada \(8.9\)"),
        ("GT 730", "ambiguous"),
        ("RTX 4099", "unknown.*did you mean.*RTX 4090"),
        ("Voodoo 3", "unknown"),
        ("", "unknown"),
        ("8,9", "not a compute capability"),
        ("8.90", "not a compute capability"),
    ],
)
def test_gpu_names_that_are_not_guessed_at(name, message):
    with pytest.raises(ValueError, match=message):
        find_gpu(name)


@pytest.mark.parametrize(
    ("text", "found", "glibc"),
    [
        ("ubuntu:22.04", "ubuntu:22.04", "2.35"),
        ("Ubuntu 22.04.3 LTS", "ubuntu:22.04", "2.35"),
        ("ubuntu22.04", "ubuntu:22.04", "2.35"),
        ("jammy", "ubuntu:22.04", "2.35"),
        ("debian:bookworm", "debian:12", "2.36"),
        ("debian:bookworm-slim", "debian:12", "2.36"),
        ("Debian GNU/Linux 12 (bookworm)", "debian:12", "2.36"),
        ("centos:7.9.2009", "centos:7", "2.17"),
        ("CentOS Linux 7 (Core)", "centos:7", "2.17"),
        ("Red Hat Enterprise Linux 8.10", "rhel:8", "2.28"),
        ("Rocky Linux 9.4", "rocky:9", "2.34"),
        ("amazonlinux:2023", "amzn:2023", "2.34"),
        ("opensuse-leap:15.5", "opensuse-leap:15.5", "2.31"),
    ],
)
def test_distro_names(text, found, glibc):
    assert (str(find_distro(text)), str(find_distro(text).glibc)) == (found, glibc)


def test_every_distro_is_found_by_its_own_name():
    assert [find_distro(str(distro)) for distro in distros()] == list(distros())


@pytest.mark.parametrize("text", ["ubunto:22.04", "ubuntu:22.05", "ubuntu", "ubuntu:22"])
def test_an_unknown_distro_gets_the_nearest(text):
    with pytest.raises(ValueError, match=r"did you mean.*ubuntu:22\.04"):
        find_distro(text)
