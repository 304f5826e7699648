"""Installing and using conda locks, from a loopback channel with a stand-in Python."""

import json
import os
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from cudalock import extras
from cudalock.lock.lockfile import read_lock
from support.channel import PLACEHOLDER, SERIES, SITE, Channel
from support.fakes import torch_wheel
from support.feeds import fake_libtorch
from support.native import FIXTURES, described, library
from support.packages import wheel
from support.systems import linux

pytestmark = linux

A100 = ("--driver", "535.183.01", "--gpu", "A100")
NATIVE = "py3-none-manylinux_2_17_x86_64"
ODD = 'it\'s $HOME `x` "q" {root} \\ é'


def under_run(*command, prefix=".venv"):
    words = [sys.executable, "-m", "cudalock", "run", f"--prefix={prefix}", "--", *command]
    return subprocess.check_output(words, text=True)


def installed(cudalock, *arguments):
    assert cudalock("resolve", *arguments).code == 0
    result = cudalock("install", "--ignore-host")
    assert result.code == 0, result.err
    return result


@pytest.fixture
def app(channel, index):
    """An environment.yml with one of everything."""
    channel.add_project("numpy", "2.0", python=SERIES, old=True)
    scripts = {
        "bin/where": f"#!/bin/sh\necho '{PLACEHOLDER}'\n",
        "etc/conda/env_vars.d/tool.json": json.dumps({"TOOL_MODE": "package", "NOTE": "lost"}),
        "etc/conda/activate.d/a.sh": 'echo hi; export TOOL_HOME="$CONDA_PREFIX/$TOOL_MODE"; false',
        "etc/conda/deactivate.d/tool.sh": "unset TOOL_HOME",
    }
    channel.add("tool", files=scripts)
    files = {
        "cli/__init__.py": "import numpy\ndef main(): print(numpy.__file__)",
        "cli-1.0.dist-info/entry_points.txt": "[console_scripts]\ncli = cli:main\n",
    }
    index.add("cli", requires=["numpy"], files=files)
    index.add("numpy", "2.0")
    text = (
        f"dependencies:\n- numpy\n- tool\n- pip:\n  - cli\nvariables:\n  NOTE: {json.dumps(ODD)}\n"
    )
    Path("environment.yml").write_text(text, encoding="utf-8")
    return "-r", "environment.yml"


def test_a_package_that_names_its_build_folder_is_imported_like_any_other(channel, cudalock):
    origin = json.dumps({"dir_info": {}, "url": "file:///home/conda/feedstock_root/kit_1/work"})
    own = {"kit/__init__.py": "int('broken')", "kit-1.0.dist-info/direct_url.json": origin}
    channel.add_project("kit", own=own)
    result = cudalock("sync", "conda:kit", "--json")
    assert result.code == 1
    assert "invalid literal" in result.json["causes"][0]["found"]


def test_a_first_wheel_that_a_repair_adds_is_solved_with_condas_packages(channel, index, cudalock):
    channel.add_project("numpy", "2.0", python=SERIES)
    index.add("numpy", "2.1")
    index.add("tqdm", requires=["numpy"])
    Path("environment.yml").write_text("dependencies:\n- numpy\n")
    Path("train.py").write_text("import tqdm\n")
    assert cudalock("sync").pins == {"tqdm": "1.0"}


@pytest.mark.parametrize("prefix", [".venv", "my env"])
def test_one_environment_from_both(app, cudalock, prefix):
    assert cudalock("resolve", *app).pins == {"cli": "1.0"}
    assert cudalock("install", "--prefix", prefix).out == f"Installed 5 packages in {prefix}\n"
    root = Path(prefix).absolute()
    assert under_run("cli", prefix=prefix) == f"{root}/{SITE}/numpy/__init__.py\n"
    assert (root / SITE / "numpy-2.0.dist-info/INSTALLER").read_text() == "conda"
    assert under_run("where", prefix=prefix) == f"{root}\n"
    assert "Nothing to do" in cudalock("install", "--prefix", prefix).out
    result = cudalock("validate", "--json")
    imported = [check["name"] for check in result.json["stages"][1]["checks"]]
    assert (result.code, imported) == (0, ["numpy", "cli"])
    record = json.loads((root / "conda-meta/tool-1.0-0.json").read_text())
    assert record["url"].endswith("/conda-forge/linux-64/tool-1.0-0.conda")


def test_run_and_the_activation_script_agree(app, cudalock):
    installed(cudalock, *app)
    show = 'echo "$CONDA_PREFIX|$TOOL_HOME|$NOTE|$(command -v python)"'
    root = Path(".venv").absolute()
    expected = f"{root}|{root}/package|{ODD}|{root}/bin/python\n"
    assert under_run("sh", "-c", show) == expected
    script = (
        f"export NOTE=mine; env; . .venv/bin/activate >&2; . .venv/bin/activate >&2; {show} >shown"
    )
    printed = subprocess.check_output(
        ["bash", "-c", f"{script}; deactivate; echo; env; :"], text=True
    )
    before, after = (sorted(part.splitlines()) for part in printed.split("\n\n"))
    assert (Path("shown").read_text(encoding="utf-8"), after) == (expected, before)


def test_validation_and_doctor_activate_it(channel, cudalock):
    script = {"etc/conda/activate.d/a.sh": "export ACTIVE=1"}
    own = {"torch_tool/__init__.py": "import os, torch; os.environ['ACTIVE']"}
    channel.add_pytorch("2.5.1", None)
    channel.add_project("torch-tool", "1.0", ["pytorch"], own=own, files=script)
    installed(cudalock, "conda:torch-tool", "--cuda=cpu")
    assert cudalock("validate").code == 0
    result = cudalock("doctor", "--json")
    assert (result.code, result.codes("warnings")) == (0, [])
    assert "torch-tool" in [each["name"] for each in result.json["packages"]]


def test_a_library_that_the_recipe_moved_is_not_missed(channel, cudalock):
    """conda-forge's pytorch 2.5.1 has libtorch_python.so in lib, though RECORD says torch/lib."""
    moved = f"{SITE}/torch/lib/libtorch_python.so"
    files = {moved: None, "lib/libtorch_python.so": library()}
    channel.add_pytorch("2.5.1", None, files=files, own={"torch/__init__.py": ""})
    installed(cudalock, "conda:pytorch", "--cuda=cpu")
    assert not Path(".venv", moved).exists()
    assert cudalock("validate", "--prefix=.venv").code == cudalock("doctor").code == 0


def test_a_library_that_was_deleted_is_missed(channel, cudalock):
    channel.add_pytorch("2.5.1", None, own={"torch/__init__.py": ""})
    installed(cudalock, "conda:pytorch", "--cuda=cpu")
    Path(".venv", SITE, "torch/lib/libtorch_python.so").unlink()
    assert cudalock("validate", "--prefix=.venv", "--json").codes() == ["missing-library"]


def test_a_moved_or_damaged_environment_is_installed_again(app, cudalock):
    installed(cudalock, *app)
    Path(".venv").rename("moved")
    assert cudalock("install", "--prefix=moved", "--json").json["changed"]
    Path("moved/conda-meta/tool-1.0-0.json").unlink()
    assert cudalock("install", "--prefix=moved", "--json").json["changed"]
    assert under_run("where", prefix="moved") == f"{Path('moved').absolute()}\n"


def test_somebody_elses_conda_environment_is_not_replaced(app, cudalock):
    Path("base/conda-meta").mkdir(parents=True)
    assert cudalock("resolve", *app).code == 0
    result = cudalock("install", "--prefix=base")
    assert (result.code, "did not make" in result.err) == (2, True)


def test_a_wrong_hash_leaves_the_old_environment(app, channel, index, cudalock):
    installed(cudalock, *app)
    path = channel.add("extra")
    assert cudalock("resolve", "conda:extra").code == 0
    index.static[path] += b"\0"
    result = cudalock("install")
    assert (result.code, "and the lock has" in result.err) == (4, True)
    assert under_run("where")
    assert sorted(os.listdir()) == [".venv", "environment.yml", "pylock.toml"]


def test_a_package_that_was_replaced_is_not_taken_from_the_cache(channel, cudalock):
    for text in ("first", "second"):
        channel.add("data", files={"share/data": text})
        installed(cudalock, "conda:data")
        assert Path(".venv/share/data").read_text() == text


def test_offline_gives_the_same_lock_and_installs(app, index, cudalock):
    assert cudalock("resolve", *app, "--offline").code == 4
    installed(cudalock, *app)
    first = Path("pylock.toml").read_bytes()
    index.requests.clear()
    assert cudalock("resolve", *app, "--offline").code == 0
    assert cudalock("install", "--prefix=other", "--offline").code == 0
    assert (Path("pylock.toml").read_bytes(), index.requests) == (first, [])


@pytest.mark.parametrize("kind", ["login", "token"])
def test_a_private_channel_leaves_no_secret(channel, new_index, cudalock, tmp_path, kind):
    server = new_index()
    server.login = "me:hush" if kind == "login" else None
    own = Channel(server, "own" if server.login else "t/hush/own")
    own.add_project("tool")
    url = own.url.replace("://", "://me:hush@") if server.login else own.url
    printed = cudalock("resolve", "conda:tool=2", "--channel", url, "--json")
    assert (printed.code, "hush" in printed.out + printed.err) == (1, False)
    assert cudalock("resolve", f"conda:{url}::tool", "tool").code == 0
    assert cudalock("install").code == 4
    assert cudalock("install", "--channel", url).code == 0
    files = (path for path in tmp_path.rglob("*") if path.is_file() and not path.is_symlink())
    assert [path for path in files if b"hush" in path.read_bytes()] == []
    assert not any("Authorization" in headers for *_, headers in channel.server.requests)


def test_a_channel_in_a_folder(channel, index, cudalock):
    channel.add("tool", files={"share/tool": ""})
    for path, data in index.static.items():
        Path(f"local{path}").parent.mkdir(parents=True, exist_ok=True)
        Path(f"local{path}").write_bytes(data)
    index.requests.clear()
    installed(cudalock, "conda:tool", "--channel=./local/conda-forge")
    assert (Path(".venv/share/tool").exists(), index.requests) == (True, [])


def test_install_says_what_only_the_files_show(channel, index, cudalock):
    channel.add_project("faiss", files={"bin/.faiss-post-link.sh": "touch ran"})
    index.add("faiss-cpu", files={"faiss/__init__.py": "wheel"})
    result = installed(cudalock, "conda:faiss", "faiss-cpu")
    assert "link script of faiss, bin/.faiss-post-link.sh, was not run" in result.err
    assert "wheel of faiss-cpu replaced" in result.err
    installed(cudalock, "conda:faiss")
    assert "wheel" not in Path(f".venv/{SITE}/faiss/__init__.py").read_text()


def test_a_wheel_finds_condas_libraries(channel, index, cudalock):
    channel.add("cuda-cudart", files={"lib/libcudart.so.12": described("libcudart.so.12", "")})
    source = "import ctypes; ctypes.CDLL(__path__[0] + '/_C.so')"
    files = {"gpu_ext/_C.so": described("_C.so", "module libcudart.so.12")}
    index.add("gpu-ext", tag=NATIVE, files=files | {"gpu_ext/__init__.py": source})
    installed(cudalock, "conda:cuda-cudart", "gpu-ext", *A100)
    assert subprocess.run([".venv/bin/python", "-c", "import gpu_ext"]).returncode == 0


def test_a_compiled_wheel_gets_condas_libstdcxx(channel, index, cudalock):
    runtime = library("int condas = 1;", "-Wl,-soname,libstdc++.so.6")
    channel.add("libstdcxx", files={"lib/libstdc++.so.6": runtime})
    source = "import ctypes; ctypes.CDLL(__path__[0] + '/_C.so').condas"
    files = {"ext/_C.so": described("_C.so", "module libstdc++.so.6"), "ext/__init__.py": source}
    index.add("ext", tag=NATIVE, files=files)
    installed(cudalock, "conda:libstdcxx", "ext")
    assert subprocess.run([".venv/bin/python", "-c", "import ext"]).returncode == 0


@pytest.fixture
def pytorch(channel):
    channel.add_cuda("12.0", "13.0")
    channel.add_pytorch("2.5.1", "12.0")
    return channel


def test_the_kernel_stage_runs_condas_torch_on_a_fake_gpu(pytorch, cudalock, fake_driver):
    assert cudalock("resolve", "conda:pytorch", *A100).code == 0
    assert cudalock("validate").code == 3
    fake_driver()
    result = cudalock("validate", "--json")
    assert (result.code, result.json["stages"][3]["status"]) == (0, "passed")


def test_install_checks_the_host(pytorch, cudalock, fake_driver):
    pytorch.add_pytorch("2.11.0", "13.0")
    pytorch.add("fresh", depends=["__glibc >=2.55"])
    target = ("--driver=580.95.05", "--gpu=A100", "--glibc=2.55")
    assert cudalock("resolve", "conda:pytorch", "conda:fresh", *target).code == 0
    fake_driver()
    causes = {(c["package"], c["code"]) for c in cudalock("install", "--json").json["causes"]}
    assert {("conda:pytorch", "driver-too-old"), ("conda:fresh", "glibc-too-old")} <= causes


def test_a_conda_package_that_fails_validation_is_passed_over(channel, cudalock):
    channel.add_project("tool", "1.0")
    channel.add_project("tool", "2.0", own={"tool/__init__.py": "raise ImportError('no')"})
    assert cudalock("resolve", "conda:tool", "--validate").conda["tool"] == "1.0 0"


@pytest.mark.parametrize("having", ["1.0", "3.0"])
def test_a_conda_package_that_lacks_a_name_moves_to_where_it_is(channel, cudalock, having):
    for month, version in {1: "1.0", 4: "2.0", 9: "3.0"}.items():
        code = {"base_kit/__init__.py": "name = 1" * (version == having)}
        moment = int(datetime(2021, month, 1, tzinfo=UTC).timestamp() * 1000)
        channel.add_project("base_kit", version, own=code, timestamp=moment)
    code = {"tool/__init__.py": "from base_kit import name"}
    channel.add_project("tool", "1.0", ["base_kit"], own=code)
    result = cudalock("resolve", "conda:tool", "--validate", "--as-of=2021-06-01")
    assert result.conda["base_kit"] == f"{having} 0"


def test_doctor_repairs_a_conda_environment_from_conda(pytorch, cudalock):
    pytorch.add_pytorch("2.6.0", None)
    pytorch.add_project("tool")
    installed(cudalock, "conda:pytorch", "conda:tool", "--cuda=cpu")
    Path(".venv/cudalock.json").unlink()
    result = cudalock("doctor", *A100, "--json")
    arguments = result.json["fixes"][0]["args"]
    assert result.codes() == ["cpu-build"]
    assert arguments[:2] == ["conda:pytorch==2.5.1", "conda:tool==1.0"]
    assert "cuda120" in cudalock("resolve", *arguments).conda["pytorch"]


def test_doctor_sees_a_wheel_installed_over_condas_torch(pytorch, cudalock, tmp_path):
    installed(cudalock, "conda:pytorch", *A100)
    site = Path(".venv", SITE)
    shutil.rmtree(next(site.glob("torch-*")))
    shutil.rmtree(site / "torch")
    shutil.unpack_archive(torch_wheel("2.8.0").save(tmp_path), site, "zip")
    assert "file-conflict" in cudalock("doctor", "--json").codes("warnings")


def test_condas_libtorch_serves_a_wrapper(channel, cudalock):
    own = {f"lib/{name}": data for name, data in fake_libtorch(cuda=()).items()}
    own["lib/libc10.so"] = described("libc10.so", "libmkl.so rpath:$ORIGIN")
    channel.add(
        "libtorch", "2.5.1", ["mkl", "openssl"], build="cpu_0", files=own | {"include/t.h": ""}
    )
    channel.add(
        "mkl", files={"lib/libmkl.so": described("libmkl.so", ""), "lib/libmkl_avx.so": library()}
    )
    channel.add("openssl", files={"lib/libssl.so.3": library()})
    installed(cudalock, "conda:libtorch", "cargo:tch", "--cuda=cpu")
    root = Path(under_run("printenv", "LIBTORCH").strip())
    names = {path.name for path in root.glob("lib/*") if path.exists()}
    assert names == {"libc10.so", "libtorch.so", "libtorch_cpu.so", "libmkl.so", "libmkl_avx.so"}
    assert (root / "include/t.h").exists()
    shell = subprocess.check_output(
        ["bash", "-c", ". .venv/bin/activate; echo $LIBTORCH"], text=True
    )
    assert shell == f"{root}\n"
    installed(cudalock, "conda:libtorch", "--cuda=cpu")
    checks = cudalock("validate", "--json").json["stages"][1]["checks"]
    assert checks and not any(check["failure"] for check in checks)


def test_the_explicit_file_has_hashes_in_dependency_order(app, index, cudalock):
    assert cudalock("resolve", *app).code == 0
    result = cudalock("export", "--format=conda-explicit")
    head, lines = result.out.splitlines()[:2], result.out.splitlines()[2:]
    packages = {package.name: package.file for package in read_lock(Path("pylock.toml")).conda}
    order = [packages[name] for name in ("python", "python_abi", "numpy", "tool")]
    assert head == ["# platform: linux-64", "@EXPLICIT"]
    assert lines == [f"{file.url}#{file.digest}" for file in order]
    assert "no wheels" in result.err


def test_the_sample_conda_lock_opens_whole():
    lock = read_lock(FIXTURES / "pylock.v2-conda.toml")
    assert [(each.name, each.noarch) for each in lock.conda] == [
        ("cuda-version", "generic"),
        ("python", ""),
        ("python_abi", ""),
        ("pytorch", ""),
    ]
    assert (lock.variables, lock.requested[0]) == ({"MODE": "fast"}, "conda:pytorch")
    assert [str(each.needs.cuda) for each in lock.needs] == ["None", "12.0"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('name = "pytorch"', 'name = "../pytorch"'),
        ('name = "pytorch-', 'name = "../pytorch-'),
        ('subdir = "noarch"', "subdir = 1"),
        ("build-number = 300", "build-number = -1"),
        ("MODE =", '"A;B" ='),
        ('noarch = "generic"', 'site-packages = "lib/../../x"'),
    ],
)
def test_a_damaged_conda_lock(cudalock, old, new):
    text = (FIXTURES / "pylock.v2-conda.toml").read_text()
    assert old in text
    Path("pylock.toml").write_text(text.replace(old, new))
    result = cudalock("install", "--ignore-host")
    assert (result.code, "is damaged" in result.err) == (2, True)


def test_without_the_extra_it_says_how_to_add_it(app, index, cudalock, monkeypatch):
    installed(cudalock, *app)
    monkeypatch.setattr(extras, "find_spec", lambda name: None)
    for command in (["resolve", *app], ["explain", "conda:numpy"], ["install", "--prefix=other"]):
        result = cudalock(*command)
        assert (result.code, 'pip install ".[conda]"' in result.err) == (2, True)
    assert cudalock("export", "--format=conda-explicit").code == 0
    index.publish(wheel("fresh", tag="py3-none-manylinux_2_28_x86_64"))
    assert ".[conda]" in cudalock("explain", "fresh", "--distro=centos:7").out


def test_wheels_alone_load_none_of_the_extra(index):
    index.add("plain")
    code = "import sys; from cudalock.cli.main import main\n"
    code += (
        "for command in ('resolve plain', 'install', 'validate', 'doctor'): main(command.split())\n"
    )
    code += "sys.exit(bool({'rattler', 'yaml'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
