"""The commands in other languages' projects: their fixes, their mirrors and `doctor`."""

import hashlib
import json
from pathlib import Path

import pytest

from cudalock.model.libtorch import Wrapper
from cudalock.net.settings import NUGET_INDEX
from cudalock.project.editing.draft import Drafts
from cudalock.project.manifests import editor_for, manifests_in
from cudalock.validate.programs import Program
from cudalock.workflow.inputs.indexes import index_settings
from cudalock.workflow.settings import Settings
from support.fakes import torch_wheel
from support.feeds import (
    CUDA_PACKAGE,
    fake_libtorch,
    nuget_config,
    publish_nuget,
    split_packages,
    tarred,
)
from support.manifests import (
    CUDA_JL,
    asked,
    cargo_lock,
    cargo_toml,
    csproj,
    dependency,
    pom,
    reference,
    write,
)
from support.packages import wheel
from support.systems import IS_WINDOWS, linux

SYSTEM = ["--python=3.11", "--platform=linux-x86_64", "--distro=ubuntu:22.04"]
NEW = [*SYSTEM, "--driver=580.65.06", "--gpu=A100"]
OLD = [*SYSTEM, "--driver=535.183.01", "--gpu=V100"]
ENGINE, JNI = "ai.djl.pytorch:pytorch-engine", "ai.djl.pytorch:pytorch-jni"
DJL = pom(
    dependency("ai.djl:api", "@"),
    dependency(ENGINE, "${djl}"),
    dependency("other:thing", "0.30.0"),
    dependency(JNI, "%-${djl}"),
    more="<properties><djl> <!-- é 0.30.0 --> @ </djl></properties>",
)
SHARP = csproj(
    "<!-- ✓ -->",
    reference("TorchSharp-cpu", "[$(V)]"),
    "<PackageReference Include='TorchVision'><Version>@</Version></PackageReference>",
    reference("Other", "0.102.0"),
    properties="<V>@</V>",
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text", "old", "new", "wanted"),
    [
        ("Cargo.toml", cargo_toml("tch = '@' # é"), "0.20", "=0.19.0", "cargo:tch==0.19.0"),
        (
            "Cargo.toml",
            cargo_toml('t = { version = "@", package = "tch" }\ntorch-sys.version = "@"'),
            *("0.20", "=0.19.0", "cargo:tch==0.19.0"),
        ),
        (
            "Cargo.toml",
            cargo_toml('tch = "@"'),
            *("0.20", '=0.18.0"\ntorch-sys = "=0.18.0', "cargo:tch==0.18.0"),
        ),
        (
            "Cargo.toml",
            cargo_toml('tch.workspace = true\n[workspace.dependencies]\ntch = "@"'),
            *("0.20", "=0.19.0", "cargo:tch==0.19.0"),
        ),
        ("a.csproj", SHARP, "0.102.0", "0.105.0", "nuget:TorchSharp-cpu==0.105.0"),
        ("a.fsx", '#r "nuget: TorchSharp@"', "", ", 0.105.0", "nuget:TorchSharp==0.105.0"),
        (
            "a.ipynb",
            json.dumps({"cells": [{"source": ['#r "nuget: TorchSharp, [@]"\n']}]}),
            *("0.102.0", "0.105.0", "nuget:TorchSharp==0.105.0"),
        ),
        ("pom.xml", DJL, "0.30.0", "0.33.0", f"maven:{ENGINE}==0.33.0"),
        (
            "Project.toml",
            f'[deps]\n{CUDA_JL}\n[compat]\njulia = "1"@\n',
            *("", '\nCUDA = "=5.4.3"', "julia:CUDA==5.4.3"),
        ),
    ],
    ids=lambda value: value[:12],
)
def test_a_change_touches_no_other_byte(name, text, old, new, wanted, encoding):
    def saved(version, libtorch):
        whole = text.replace("@", version).replace("%", libtorch).replace("\n", "\r\n")
        return whole.encode("utf-8" if name.endswith(".toml") and "16" in encoding else encoding)

    write({name: saved(old, "2.4.0")})
    drafts = Drafts()
    next(editor_for(manifests_in(Path())[0], drafts).entries()).replace(wanted)
    assert drafts.contents == {Path(name): saved(new, "2.5.1")}
    assert asked(drafts.contents)[0] == wanted


def test_a_range_is_refused_if_the_release_that_cargo_takes_cannot_run(index, cudalock):
    """Older releases in the range do run here, and Cargo would not build them."""
    index.publish(torch_wheel("2.5.1"))
    write({"Cargo.toml": cargo_toml('tch = ">=0.15"  # why')})
    assert cudalock("explain", "cargo:tch>=0.15", *OLD).code == 0
    result = cudalock("resolve", *OLD)
    assert (result.code, '+ tch = "=0.18.1"  # why' in result.err) == (1, True), result.err
    assert cudalock("resolve", *OLD, "--apply-fix=1").pins["torch"] == "2.5.1"
    assert Path("Cargo.toml").read_text() == cargo_toml('tch = "=0.18.1"  # why')
    assert cudalock("resolve", "--check").code == 0


def test_a_script_that_imports_torch_shares_the_wrappers_wheel(index, cudalock):
    index.publish(torch_wheel("2.5.1"))
    write({"Cargo.toml": cargo_toml('tch = "0.18"'), "export.py": "import torch\n"})
    assert "2.5.1+cu124 from the torch wheel" in cudalock("explain", *NEW).out


def test_a_script_brings_no_second_libtorch_beside_nugets(index, cudalock):
    index.publish(torch_wheel("2.4.0"))
    write({"a.csproj": csproj(reference("TorchSharp-cpu", "0.104.0")), "export.py": "import torch"})
    assert "2.4.0+cpu from NuGet's" in cudalock("explain", *SYSTEM).out


def test_the_targets_system_decides_a_condition(cudalock):
    own = reference("TorchSharp-cuda-windows", "0.105.2", "Condition=\"$(OS) == 'Windows_NT'\"")
    write({"a.csproj": csproj(own)})
    out = cudalock("explain", "--platform=windows-x86_64", *NEW[-2:]).out
    assert "Compatible: nuget:TorchSharp-cuda-windows==0.105.2" in out


@linux
def test_the_toolchain_of_a_manifest_is_detected(cudalock, monkeypatch, tmp_path):
    write({tmp_path / "julia": "#!/bin/sh\necho julia version 1.9.4\n"})
    (tmp_path / "julia").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    write({"Project.toml": f"[deps]\n{CUDA_JL}\n"})
    assert "julia:CUDA 5." in cudalock("explain", *NEW[-2:]).out


def test_no_fix_leaves_the_choice_to_cargo(cudalock):
    write({"Cargo.toml": cargo_toml('tch = "0.15"')})
    out = cudalock("explain", *SYSTEM, "--driver=580.65.06", "--gpu=RTX 5090").out
    assert "fix 2: Use cargo:tch 0.27.0" in out
    assert '+ tch = "=0.27.0"' in out


def test_packages_that_share_a_version_move_in_one_fix(cudalock):
    items = (reference(name, "$(V)") for name in ("TorchSharp", "TorchSharp-cuda-linux"))
    write({"a.csproj": csproj(*items, properties="<V>0.102.0</V>")})
    out = cudalock("explain", *SYSTEM, "--driver=580.65.06", "--gpu=RTX 5090").out
    assert "+ <PropertyGroup><V>0.105.2</V>" in out.partition("fix 2")[0], out


def test_a_fix_moves_djl_with_its_jni_library(cudalock):
    write({"pom.xml": DJL.replace("@", "0.30.0").replace("%", "2.4.0")})
    out = cudalock("explain", *SYSTEM, "--driver=580.65.06", "--gpu=RTX 5090").out
    assert "<version>2.7.1-${djl}</version>" in out.partition("fix 2")[0], out


def test_a_fix_for_an_indirect_wrapper_says_that_its_file_must_follow(cudalock):
    lock = cargo_lock(demo="0.1.0 tch", tch="0.27.0 torch-sys", torch_sys="0.27.0")
    write({"Cargo.toml": cargo_toml('models = "1"'), "Cargo.lock": lock})
    fixes = cudalock("explain", *OLD, "--json").json["fixes"]
    assert fixes[0]["message"].endswith("Cargo.lock must then say so too")


def test_pkg_takes_the_newest_release_for_its_julia(cudalock):
    write({"Project.toml": f'[deps]\n{CUDA_JL}\n[compat]\nCUDA = "5, 6"\n'})
    assert "julia:CUDA 6.3.0" in cudalock("explain", *NEW, "--toolchain=julia=1.12").out
    assert "julia:CUDA 5." in cudalock("explain", *NEW, "--toolchain=julia=1.9").out
    old = [*SYSTEM, "--driver=470.82", "--gpu=V100", "--toolchain=julia=1.12"]
    assert '+ CUDA = "=5.' in cudalock("explain", *old).out


def test_add_changes_a_version_and_sends_the_rest_elsewhere(index, cudalock):
    for version in ("2.5.1", "2.6.0"):
        index.publish(torch_wheel(version))
    index.add("six", "1")
    write({"Cargo.toml": cargo_toml('tch = "0.18"')})
    result = cudalock("add", "cargo:tch==0.19.0", *NEW)
    assert (result.pins["torch"], "pip cannot" in result.err) == ("2.6.0", False)
    result = cudalock("remove", "cargo:tch")
    assert (result.code, "its own package manager" in result.err) == (2, True)
    assert cudalock("add", "six").pins["six"] == "1"
    assert Path("requirements.txt").read_text() == "six\n"
    assert Path("Cargo.toml").read_text() == cargo_toml('tch = "=0.19.0"')


def test_remove_takes_a_reference_out_of_a_dotnet_project(index, cudalock):
    index.publish(torch_wheel("2.7.1"))
    own = reference("TorchSharp", "0.105.2")
    write({"a.csproj": csproj(own, reference("libtorch-cpu", "2.7.1"))})
    assert cudalock("remove", "nuget:libtorch-cpu", *NEW).pins["torch"] == "2.7.1"
    assert Path("a.csproj").read_text() == csproj(own)


def test_doctor_judges_a_project_that_has_no_environment(index, cudalock, monkeypatch):
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", index.torch_url)
    index.publish(wheel("torch", "2.15.0+cu132"), variant="cu132")
    if not IS_WINDOWS:  # Where the fix is followed up, it installs this.
        files = {f"torch/lib/{name}": data for name, data in fake_libtorch().items()}
        index.publish(torch_wheel("2.10.0+cu126", cuda="12.6", files=files), variant="cu126")
    write({"Cargo.toml": cargo_toml('tch = "=0.27.0"')})
    result = cudalock("doctor", *OLD, "--json")
    assert (result.code, "driver-too-old" in result.codes()) == (1, True)
    result = cudalock("doctor", *NEW)
    assert (result.code, "`cudalock sync` installs" in result.err) == (2, True)


@pytest.mark.parametrize(("version", "codes"), [("0.18", []), ("0.20", ["torch-abi"])])
def test_doctor_compares_the_wrapper_with_the_environments_libtorch(patient, version, codes):
    """Its fix is not followed up, since that `sync` would have cargo build the real tch."""
    write({f".venv/libtorch/lib/{name}": data for name, data in fake_libtorch(cuda=()).items()})
    write(
        {
            ".venv/libtorch/build-version": "2.5.1+cpu",
            "Cargo.toml": cargo_toml(f'tch = "{version}"'),
        }
    )
    result = patient.cudalock("doctor", "--cuda=cpu", "--json")
    assert (result.code, result.codes()) == (len(codes), codes)


def test_cargos_source_replacement_gives_the_newest_release(index, cudalock, monkeypatch):
    monkeypatch.delenv("CUDALOCK_CRATES_INDEX")
    index.publish(torch_wheel("2.8.0"))
    data = tarred({"torch-sys-1.0.0/build.rs": 'const TORCH_VERSION: &str = "2.8.0";'})
    entry = {"vers": "1.0.0", "yanked": False, "cksum": hashlib.sha256(data).hexdigest()}
    entry = json.dumps(entry | {"deps": [{"name": "torch-sys", "req": "^1.0.0"}]}).encode()
    index.static |= {"/c/3/t/tch": entry, "/c/to/rc/torch-sys": entry}
    index.static["/c/config.json"] = json.dumps({"dl": f"{index.base}/dl"}).encode()
    index.static["/dl/torch-sys/1.0.0/download"] = data
    write({"../.cargo/config.toml": f'[registries.near]\nindex = "sparse+{index.base}/c/"'})
    own = '[source.crates-io]\nreplace-with = "near"\n[build]\nrustc-wrapper = "./theirs"'
    write({".cargo/config.toml": own, "Cargo.toml": cargo_toml('tch = "*"')})
    assert cudalock("resolve", *NEW, "--as-of=2024-01-01").pins["torch"] == "2.8.0"

    tch = Wrapper("cargo:tch", "1.0.0")
    Program(tch, [tch], Path("probe"))._write_project()
    copied = Path("probe/.cargo/config.toml").read_text()
    assert (index.base in copied, "theirs" in copied) == (True, False)

    write(
        {
            ".cargo/config.toml": f'{own}\n[source.near]\ndirectory = "vendor"',
            "../.cargo/config.toml": "",
        }
    )
    result = cudalock("explain", "cargo:tch==1.0.0", *NEW)
    assert (result.code, "near is no sparse index" in result.err) == (4, True)


def test_nugets_feed_and_login_serve_the_lock_and_the_install(
    index, new_index, cudalock, monkeypatch
):
    monkeypatch.delenv("CUDALOCK_NUGET_INDEX")
    monkeypatch.setenv("FEED_KEY", "s3cret")
    feed = new_index()
    feed.login = "me:s3cret"
    url = publish_nuget(feed, split_packages(CUDA_PACKAGE, fake_libtorch()), "2.1.0.1")
    login = '<add key="Username" value="me" /><add key="ClearTextPassword" value="%FEED_KEY%" />'
    login = f"<packageSourceCredentials><feed>{login}</feed></packageSourceCredentials>"
    write({"nuget.config": nuget_config(url, login)})
    write({"a.csproj": csproj(reference("TorchSharp-cuda-linux", "0.101.2"))})
    results = cudalock("resolve", *NEW), cudalock("install", "--ignore-host")
    assert [each.code for each in results] == [0, 0], results
    assert Path(".venv/libtorch/lib/libtorch_cuda.so").exists()
    assert "s3cret" not in f"{results}{Path('pylock.toml').read_text()}"


def feeds(**urls):
    added = "".join(f'<add key="{key}" value="{url}" />' for key, url in urls.items())
    return f"<packageSources>{added}</packageSources>"


A, B = "https://a.invalid/index.json", "https://b.invalid/index.json"
MAPPED = '<packageSource key="{}"><package pattern="{}" /></packageSource>'


@pytest.mark.parametrize(
    ("text", "url"),
    [
        ("", A),
        (feeds(b=B), B),
        (feeds(public=NUGET_INDEX), NUGET_INDEX),
        (
            feeds(b=B)
            + '<disabledPackageSources><add key="B" value="true"/></disabledPackageSources>',
            A,
        ),
        (
            f"{feeds(b=B)}<packageSourceMapping>{MAPPED.format('a', 'libtorch*')}"
            f"{MAPPED.format('b', '*')}</packageSourceMapping>",
            A,
        ),
        ('<packageSources><clear /><add key="c" value="./folder" /></packageSources>', None),
    ],
)
def test_nugets_settings_add_up(index, monkeypatch, text, url):
    monkeypatch.delenv("CUDALOCK_NUGET_INDEX")
    own = Path.home() / ("" if IS_WINDOWS else ".nuget") / "NuGet/NuGet.Config"
    write({own: f"<configuration>{feeds(a=A)}</configuration>"})
    write({"NuGet.Config": f"<configuration>{text}</configuration>"})
    settings = Settings(requirements=("nuget:TorchSharp",))
    assert index_settings(settings).nuget_index == url
    monkeypatch.setenv("CUDALOCK_NUGET_INDEX", "off")
    assert index_settings(settings).nuget_index is None


@pytest.mark.parametrize("own_file", [False, True])
def test_mavens_mirror_is_asked_with_its_login(index, new_index, cudalock, monkeypatch, own_file):
    monkeypatch.delenv("CUDALOCK_MAVEN_REPOSITORY")
    monkeypatch.setenv("KEY", "s3cret")
    server = new_index()
    server.login = "me:s3cret"
    server.static["/ai/djl/pytorch/pytorch-engine/maven-metadata.xml"] = b"<metadata/>"
    mirror = "<mirror><id>{}</id><mirrorOf>{}</mirrorOf><url>{}</url></mirror>".format
    text = (
        f"<settings><mirrors>{mirror('a', '*,!central', index.base)}"
        f"{mirror('b', 'external:*', server.base)}</mirrors><servers><server><id>b</id>"
        "<username>me</username><password>${env.KEY}</password></server></servers></settings>"
    )
    own = {".mvn/maven.config": "-B\n-s ci.xml\n", "ci.xml": text}
    write(own if own_file else {Path.home() / ".m2/settings.xml": text})
    write({"pom.xml": pom(dependency(ENGINE, "[0.30.0,)"))})
    result = cudalock("explain", *NEW, "--json")
    assert (result.code, len(server.requests)) == (0, 1)
    assert "registry" not in result.out
