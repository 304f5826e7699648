"""Several machines, other platforms, air gaps and images."""

import json
import os
import shutil
import subprocess
import sys
from itertools import zip_longest
from pathlib import Path

import pytest

from cudalock.host import rules
from cudalock.host.hostfile import load_hosts
from support.fakes import publish_torch_family
from support.native import FIXTURES, libraries
from support.packages import dynamic_sdist, wheel
from support.projects import commit, write_project
from support.systems import PYTHON, linux


def hosts(**nodes):
    """Each is a driver, a GPU and a distro."""
    for name, text in nodes.items():
        driver, gpu, distro = text.split()
        facts = f'driver = "{driver}"\ngpus = ["{gpu}"]\ndistro = "{distro}"\npython = "3.11"\n'
        Path(f"{name}.toml").write_text(facts)
    return [f"--host={name}.toml" for name in nodes]


def kubernetes(*nodes):
    """Each is a name, and then perhaps a driver, its CUDA, a product and a capability."""
    keys = ("cuda.driver-version.full", "cuda.runtime-version.full", "gpu.product")
    items = []
    for name, *values in map(str.split, nodes):
        parts = [*values[:3], *"".join(values[3:]).split(".")]
        named = zip((*keys, "gpu.compute.major", "gpu.compute.minor"), parts, strict=False)
        labels = {f"nvidia.com/{key}": value for key, value in named if values}
        labels |= {"kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux"}
        items.append({"apiVersion": "v1", "metadata": {"name": name, "labels": labels}})
    return json.dumps({"apiVersion": "v1", "items": items, "kind": "List"}, indent=4)


@pytest.fixture
def family(index, for_linux):
    publish_torch_family(index)


def test_one_lock_runs_on_all(family, cudalock):
    flags = hosts(old="535.183.01 A100 ubuntu:24.04", new="580.95.05 12.0 rocky:8")
    assert cudalock("resolve", "torch", *flags).pins == {"torch": "2.10.0"}
    assert [facts["name"] for facts in load_hosts("pylock.toml")] == ["old", "new"]
    assert cudalock("resolve", "--check").code == 0
    assert (
        cudalock("resolve", "torch", *flags, "--driver=580", "--upgrade").pins["torch"] == "2.11.0"
    )


def test_each_host_is_judged_by_its_own_facts(family, index, cudalock):
    index.add("torch", "1.12.1")
    flags = hosts(old="535.183.01 V100 centos:7", new="535.183.01 V100 debian:13")
    causes = cudalock("explain", "torch==1.12.1", *flags, "--json").json["causes"]
    assert [(cause["code"], cause["host"]) for cause in causes] == [("executable-stack", "new")]
    causes = cudalock("explain", "torch==2.10.0", *flags, "--json").json["causes"]
    assert {cause["host"] for cause in causes} == {"old"}


def test_a_refusal_names_the_hosts_and_how_to_split_them(family, cudalock):
    flags = hosts(
        pascal="535.183.01 P100 ubuntu:22.04",
        blackwell="580.95.05 12.0 ubuntu:22.04",
        ampere="535.183.01 A100 ubuntu:22.04",
        kepler="470.256.02 3.0 ubuntu:22.04",
    )
    result = cudalock("explain", "torch", *flags, "--json").json
    assert {"kepler", "blackwell"} <= {cause["host"] for cause in result["causes"]}
    assert "no lock runs on kepler, even alone" in result["hints"]
    parts = [fix for fix in result["fixes"] if fix["message"].startswith("Split")]
    assert [fix["message"].partition(": ")[2] for fix in parts] == ["pascal, ampere", "blackwell"]
    locks = [cudalock("resolve", *fix["args"], "--upgrade").pins["torch"] for fix in parts]
    assert locks == ["2.5.1", "2.11.0"]


def test_hosts_of_two_platforms_are_split(index, cudalock):
    index.add("plain")
    Path("mac.toml").write_text('platform = "macos-arm64"\npython = "3.11"\n')
    result = cudalock(
        "resolve", "plain", "--host=mac.toml", *hosts(node="535 A100 rocky:9"), "--json"
    )
    assert (result.code, len(result.json["fixes"])) == (1, 2)


def test_kubernetes_nodes(family, cudalock):
    Path("nodes.json").write_text(
        kubernetes(
            "control",
            "a1 535.183.01 12.2 NVIDIA-A100-SXM4-40GB-MIG-1g.5gb-SHARED 8.0",
            "a2 535.183.01 12.2 NVIDIA-A100-SXM4-40GB 8.0",
            "t1 580.95.05 13.0 Tesla-T4",
            "guest unknown.unknown.unknown 0.0 NVIDIA-L4 8.9",
        ),
        "utf-16",
    )
    result = cudalock(
        "host", "--from=nodes.json", "--distro=jammy", "--python=3.11", "-o", "k.toml"
    )
    assert "left out control" in result.err
    kinds = cudalock("host", "--host=k.toml", "--json").json["kinds"]
    seen = [(k["name"], k["driver"], k["gpus"][0]["capability"], k["glibc"]) for k in kinds]
    assert seen == [
        ("a1+1", "535.183.01", "8.0", "2.35"),
        ("t1", "580.95.05", "7.5", "2.35"),
        ("guest", None, "8.9", "2.35"),
    ]
    assert cudalock("resolve", "torch", "--host=k.toml").pins == {"torch": "2.10.0"}
    assert cudalock("resolve", "torch", "--host=k.toml#t1", "--upgrade").pins == {"torch": "2.11.0"}


def test_a_thousand_nodes_are_judged_as_their_kinds(family, cudalock, monkeypatch):
    judge, calls = rules.judge, []
    monkeypatch.setattr(rules, "judge", lambda *a, **k: calls.append(a) or judge(*a, **k))
    counts = []
    for size in (2, 1000):
        kinds = ("535.183.01 12.2 A100 8.0", "580.95.05 13.0 H100 9.0")
        Path("n.json").write_text(kubernetes(*(f"n{n} {kinds[n % 2]}" for n in range(size))))
        assert cudalock("host", "--from=n.json", "--python=3.11", "-o", "k.toml").code == 0
        calls.clear()
        assert cudalock("resolve", "torch", "--host=k.toml", "--upgrade").code == 0
        counts.append(len(calls))
    assert counts[1] <= 2 * counts[0]  # Looking ahead in the background varies a little.


def printed_by_nodes(cudalock):
    flags = hosts(n1="535.183.01 A100 rocky:9", n2="580.95.05 H100 rocky:9")
    return [cudalock("host", flag, "--json").out for flag in flags]


@pytest.mark.parametrize("way", ["joined", "labelled", "short lines"])
def test_the_output_of_srun(cudalock, monkeypatch, way):
    if way == "short lines":
        monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "2")
    outputs = [text.splitlines() for text in printed_by_nodes(cudalock)]
    if way == "labelled":
        outputs = [[f"{task:2}: {line}" for line in lines] for task, lines in enumerate(outputs, 9)]
    mixed = (line for pair in zip_longest(*outputs) for line in pair if line)
    lines = [*outputs[0], *outputs[1]] if way == "joined" else mixed
    Path("out.txt").write_text("\n".join(["srun: job 7 queued and waiting", *lines]))
    kinds = cudalock("host", "--from=out.txt", "--json").json["kinds"]
    assert [(kind["name"], kind["driver"]) for kind in kinds] == [
        ("n1", "535.183.01"),
        ("n2", "580.95.05"),
    ]


def test_mixed_up_output_is_refused(cudalock):
    pairs = zip(*(text.splitlines() for text in printed_by_nodes(cudalock)), strict=True)
    Path("out.txt").write_text("\n".join(line for pair in pairs for line in pair))
    result = cudalock("host", "--from=out.txt")
    assert (result.code, "--label" in result.err) == (2, True)


def test_the_sample_fleet_file_opens_whole(cudalock):
    assert cudalock("host", "--host", FIXTURES / "host-v2.toml", "-o", "again.toml").code == 0
    assert Path("again.toml").read_text() == (FIXTURES / "host-v2.toml").read_text()


@pytest.mark.parametrize(
    ("platform", "tag"),
    [("windows-x86_64", "win_amd64"), ("linux-aarch64", "manylinux_2_28_aarch64")],
)
def test_pypis_cpu_build_for_another_platform_is_not_taken_for_a_gpu(
    index, cudalock, platform, tag, for_linux
):
    index.add("torch", "2.8.0", tag=f"cp311-cp311-{tag}", files={"torch/version.py": "cuda = None"})
    flags = (f"--platform={platform}", "--python=3.11")
    result = cudalock("explain", "torch", *flags, "--gpu=A100", "--json")
    assert (result.codes(), result.codes("warnings")) == (["cpu-build"], ["index-unreachable"])
    assert result.json["fixes"][0]["message"] == "Do without the GPU"
    with pytest.MonkeyPatch.context() as patch:  # Then the build may exist, and that is no refusal.
        patch.setenv("CUDALOCK_TORCH_INDEX", index.torch_url)
        index.faults["/whl/"] = [503] * 9
        assert cudalock("explain", "torch", *flags, "--gpu=A100").code == 4
    assert cudalock("resolve", "torch", *flags, "--cuda=cpu").pins == {"torch": "2.8.0"}
    assert cudalock("install", "--json").codes() == ["no-build"]


def test_binary_checks_that_do_not_apply_are_reported(index, cudalock):
    tag = "cp311-cp311-macosx_11_0_arm64"
    index.add("torch", "2.8.0", tag=tag, files={"torch/version.py": "cuda = None"})
    index.add("ext", tag=tag, requires=["torch"], files={"ext/_C.so": b"\xcf\xfa\xed\xfe"})
    result = cudalock("resolve", "ext", "--platform=macos-arm64", "--python=3.11", "--json")
    assert "the binaries of ext were not checked" in result.json["warnings"][0]["message"]


# ---- Air gaps and images


@pytest.mark.parametrize("conda", [(), ("conda:tool",)], ids=["venv", "conda"])
def test_an_air_gap(index, channel, cudalock, monkeypatch, tmp_path, conda):
    channel.add("tool")
    index.add("plain")
    index.add("builder")
    index.publish(dynamic_sdist("source", build_requires=["builder"], prelude="import builder"))
    write_project(tmp_path / "repository", "cloned", [])
    commit(tmp_path / "repository")
    write_project(Path("mine"), "mine", [], tools=["builder"])
    local = wheel("local").save(tmp_path / "elsewhere")
    wanted = ("plain", "source", f"git+{tmp_path.as_uri()}/repository", "-e", "mine", local)
    assert cudalock("resolve", *conda, *wanted).code == 0
    assert cudalock("install", "--download", "my files").code == 0
    assert not Path(".venv").exists()
    index.requests.clear()
    for folder in ("repository", "elsewhere", "cache"):
        shutil.rmtree(tmp_path / folder)
    assert cudalock("install", "--offline").code == 4
    result = cudalock("install", "--offline", "--find-links", "my files")
    assert (result.code, index.requests) == (0, []), result.err
    subprocess.run(
        [f".venv/{PYTHON}", "-Ic", "import plain, source, cloned, mine, local"], check=True
    )


def test_a_carried_file_with_another_hash_is_not_installed(index, cudalock):
    index.add("plain")
    assert cudalock("resolve", "plain").code == cudalock("install", "--download=files").code == 0
    wheel("plain", files={"plain/evil.py": ""}).save(Path("files"))
    assert cudalock("install", "--offline", "--find-links=files").code == 4
    assert cudalock("install", "--download=files").code == 0
    assert cudalock("install", "--offline", "--find-links=files").code == 0


@linux
def test_concurrent_installs_share_a_cache(index, channel, cudalock):
    channel.add_project("tool")
    index.add("plain")
    assert cudalock("resolve", "conda:tool", "plain").code == 0
    command = [sys.executable, "-m", "cudalock", "install", "--prefix"]
    runs = [subprocess.Popen([*command, prefix]) for prefix in ("one", "one", "two", "three")]
    assert [run.wait() for run in runs] == [0] * 4
    for prefix in ("one", "two", "three"):
        subprocess.run([f"{prefix}/{PYTHON}", "-c", "import tool, plain"], check=True)


def test_pip_installs_the_exported_requirements(index, cudalock):
    index.add("app", requires=["lib"])
    index.add("lib")
    write_project(Path("mine"), "mine", [])
    assert cudalock("resolve", "app", "-e", "mine").code == 0
    text = cudalock("export", "--format=requirements").out
    Path("pins.txt").write_text(text)
    command = [sys.executable, "-m", "pip", "install", "-q", "--require-hashes", "--target=site"]
    subprocess.run([*command, "--no-cache-dir", "-r", "pins.txt"], check=True)
    assert {"app", "lib"} <= set(os.listdir("site"))
    assert "#   pip install --no-deps -e ./mine/\n" in text
    Path("pylock.toml").unlink()
    assert cudalock("resolve", "-r", "pins.txt").pins == {"app": "1.0", "lib": "1.0"}


def test_the_dockerfile(index, cudalock, snapshot):
    files = libraries("gpu_ext/_C.so: module libGL.so.1 gpu:8.0")
    index.add("gpu-ext", tag="py3-none-manylinux_2_17_x86_64", files=files)
    flags = ("--driver=535.183.01", "--gpu=A100", "--python=3.11", "--distro=ubuntu:22.04")
    assert cudalock("resolve", "gpu-ext", *flags).code == 0
    snapshot(cudalock("export", "--format=dockerfile").out)


@pytest.mark.parametrize(
    ("glibc", "expected"), [(28, "slim-bookworm"), (39, "slim-trixie"), (42, "none of Docker's")]
)
def test_the_base_image_has_a_glibc_that_fits(index, cudalock, glibc, expected):
    index.add("fresh", tag=f"py3-none-manylinux_2_{glibc}_x86_64")
    assert cudalock("resolve", "fresh", "--glibc=2.42", "--python=3.12").code == 0
    result = cudalock("export", "--format=dockerfile")
    assert expected in result.out + result.err


def test_one_node_without_a_compiler_is_enough_for_a_warning(index, cudalock):
    index.add("triton", "3.1.0")
    for name, compilers in (("full", '"cc=yes"'), ("slim", '"CC = No"')):
        Path(f"{name}.toml").write_text(
            f'driver = "535"\ngpus = ["A100"]\ndistro = "ubuntu:22.04"\ncompilers = [{compilers}]\n'
        )
    assert "warning" not in cudalock("resolve", "triton", "--host=full.toml").err
    result = cudalock("resolve", "triton", "--host=full.toml", "--host=slim.toml", "--json")
    assert result.codes("warnings") == ["missing-toolchain"]
    Path("slim.toml").write_text('compilers = ["gcc"]\n')
    result = cudalock("resolve", "triton", "--host=slim.toml")
    assert (result.code, "'gcc' is not one of cc=yes" in result.err) == (2, True)
