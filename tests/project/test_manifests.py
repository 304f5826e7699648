"""Which release of a wrapper the files of Rust, .NET, Julia and Java projects come to."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from cudalock.errors import BadInput
from cudalock.project.manifests import is_manifest, manifests_in, prefixes_of
from support.manifests import (
    CUDA_JL,
    TORCH_JL,
    asked,
    cargo_lock,
    cargo_toml,
    csproj,
    dependency,
    pom,
    read,
    reference,
    write,
)

ENGINE, JNI = "ai.djl.pytorch:pytorch-engine", "ai.djl.pytorch:pytorch-jni"
SHARP = reference("TorchSharp", "0.105.0")
SAMPLES = {
    "Cargo.toml": (cargo_toml('# é\ntch = "0.20"'), "cargo:tch==0.20.0"),
    "Project.toml": (f'[deps]\n{TORCH_JL}\n[compat]\nTorch = "=0.1.2"\n', "julia:Torch==0.1.2"),
    "a.csproj": (csproj("<!-- é -->", SHARP), "nuget:TorchSharp==0.105.0"),
    "a.fsx": ('// é\n#r "nuget: TorchSharp, 0.105.0"\n', "nuget:TorchSharp==0.105.0"),
    "pom.xml": (pom("<!-- é -->", dependency(ENGINE, "0.33.0")), f"maven:{ENGINE}==0.33.0"),
}


@pytest.mark.parametrize(
    ("line", "versions"),
    [
        ('tch = "0.18"', "==0.18.1"),
        ('tch = "^0.10.1"', "==0.10.3"),
        ('tch = "~0.16.0"', "==0.16.1"),
        ('tch = "0.0.5"', "==0.0.5"),
        ('tch = "0.10.*"', "==0.10.3"),
        ('tch = "=0.10"', "==0.10.3"),
        ('tch = ">= 0.13, < 0.17"', "==0.16.1"),
        ('tch = "<=0.18"', "==0.18.1"),
        ('tch = "=0.16.0"', "==0.16.0"),
        ('tch = "*"', "[newest]>=0.27.0"),
        ('tch = "0.27"', "[newest]>=0.27.0,<0.28"),
        ('tch = "=9.0.0"', "==9.0.0"),
        ('torch = { package = "tch", version = "0.20", optional = true }', "==0.20.0"),
        ("[target.'cfg(unix)'.dev-dependencies.tch]\nversion = '0.20'", "==0.20.0"),
        ('torch-sys = "0.19"', "==0.19.0"),
        ('tch = "=0.18.0"', "==0.18.1"),
        ('tch = "0.18"\ntorch-sys = "0.18"', "==0.18.1"),
        ('tch = "=0.18.0"\ntorch-sys = "=0.18.0"', "==0.18.0"),
    ],
)
def test_cargo_takes_the_newest_release_that_fits(line, versions):
    assert asked({"Cargo.toml": cargo_toml(line)}) == [f"cargo:tch{versions}"]


def test_cargos_lock_holds_while_it_fits():
    write({"Cargo.lock": cargo_lock(tch="0.18.0 torch-sys", torch_sys="0.18.0")})
    assert asked({"Cargo.toml": cargo_toml('tch = ">=0.15"')}) == ["cargo:tch==0.18.0"]
    assert asked({"Cargo.toml": cargo_toml('tch = "0.20"')}) == ["cargo:tch==0.20.0"]
    write({"Cargo.lock": cargo_lock(tch="0.18.0 torch-sys", torch_sys="0.18.1")})
    assert asked({"Cargo.toml": cargo_toml('tch = "0.18"')}) == ["cargo:tch==0.18.1"]
    assert "tch 0.18.0 on torch-sys 0.18.1" in read().notes[0]


def test_a_workspace_is_read_from_its_root_or_from_a_member(monkeypatch):
    root = '[workspace]\nmembers = ["crates/*"]\nexclude = ["crates/old"]\n'
    root += '[workspace.dependencies]\ntorch = { package = "tch", version = "0.19" }\n'
    lock = cargo_lock(a="1 tch", b="1 a", c="1", tch="0.19.0 torch-sys", torch_sys="0.19.0")
    write({"Cargo.toml": root, "Cargo.lock": lock})
    lines = {"a": "torch.workspace = true", "b": 'a = "1"', "c": "", "old": 'tch = "0.4"'}
    write({f"crates/{name}/Cargo.toml": cargo_toml(line, name) for name, line in lines.items()})
    assert read().requirements == [("cargo:tch==0.19.0", "crates/a/Cargo.toml:7")]
    top = Path.cwd()
    for member, found in {"a": ["0.19.0"], "b": ["0.19.0"], "c": [], "old": ["0.4.1"]}.items():
        monkeypatch.chdir(top / "crates" / member)
        assert asked() == [f"cargo:tch=={version}" for version in found]


def test_a_crate_from_git_or_a_folder_goes_by_its_own_number():
    with pytest.raises(BadInput, match=r"Cargo\.toml:7: only a Cargo\.lock"):
        asked({"Cargo.toml": cargo_toml('tch = { git = "https://example.invalid/tch" }')})
    assert asked({"Cargo.lock": cargo_lock(tch="0.17.0")}) == ["cargo:tch==0.17.0"]
    patched = cargo_toml('tch = "0"\n[patch.crates-io]\ntch = { path = "fork" }')
    write({"fork/Cargo.toml": cargo_toml("", "tch"), "Cargo.toml": patched})
    assert asked() == ["cargo:tch==0.1.0"]


@pytest.mark.parametrize(
    ("written", "versions"),
    [
        ("0.102.4", "==0.102.4"),
        ("[0.102.4]", "==0.102.4"),
        ("[0.102.4, 0.105.0)", "==0.102.4"),
        ("(0.102.4,)", "==0.102.5"),
        ("0.102.*", "==0.102.8"),
        ("*", "[newest]>=0.107.0"),
    ],
)
def test_nuget_takes_the_lowest_release_unless_it_floats(written, versions):
    files = {"a.fsproj": csproj(reference("torchsharp", written), reference("Other", "1-rc"))}
    assert asked(files) == [f"nuget:TorchSharp{versions}"]


def test_a_solution_has_central_versions_and_properties():
    central = csproj(
        reference("TorchSharp", "[$(Torch)]", kind="PackageVersion"),
        reference("TorchSharp-cpu", "0.99.0", kind="PackageVersion"),
    )
    write(
        {"Directory.Packages.props": central, "src/lib/lib.csproj": csproj(reference("TorchSharp"))}
    )
    write({"Directory.Build.props": '<Project><Import Project="eng\\v.props" /></Project>'})
    write({"eng/v.props": csproj(properties="<TORCH>0.103.0</TORCH>")})
    write(
        {"app/app.csproj": csproj(reference("..\\src\\lib\\lib.csproj", kind="ProjectReference"))}
    )
    found = [("nuget:TorchSharp==0.103.0", "src/lib/lib.csproj:4")]
    assert read().requirements == found
    write({"all.sln": 'Project("{F}") = "app", "app\\app.csproj", "{0}"\r\n'})
    write({"old/old.csproj": csproj(reference("TorchSharp-cpu"))})
    assert read().requirements == found
    own = csproj(reference("TorchSharp", more='VersionOverride="0.104.0"'))
    assert asked({"src/lib/lib.csproj": own}) == ["nuget:TorchSharp==0.104.0"]


@pytest.mark.parametrize(
    ("platform", "bundle"),
    [("linux-x86_64", "cuda-linux"), ("windows-x86_64", "cuda-windows"), ("macos-arm64", "cpu")],
)
def test_conditions_choose_the_targets_bundle(platform, bundle):
    conditions = {
        "cuda-linux": "$([MSBuild]::IsOSPlatform('Linux')) And !('$(Cpu)' == 'true')",
        "cuda-windows": "'$(OS)' == 'Windows_NT'",
        "cpu": "'$(IsMac)' == 'true' or '$(Configuration)' != 'Debug'",
    }
    runtime = "[System.Runtime.InteropServices"
    mac = f"$({runtime}.RuntimeInformation]::IsOSPlatform($({runtime}.OSPlatform]::OSX)))"
    items = (
        reference(f"TorchSharp-{k}", "0.105.0", f'Condition="{c}"') for k, c in conditions.items()
    )
    files = {"a.csproj": csproj(*items, properties=f"<IsMac>{mac}</IsMac>")}
    assert asked(files, platform) == [f"nuget:TorchSharp-{bundle}==0.105.0"]
    assert not read(platform).notes


def test_a_solution_may_be_in_src():
    files = {"src/a.slnx": '<Project Path="a/a.csproj" />', "src/a/a.csproj": csproj(SHARP)}
    assert asked(files) == ["nuget:TorchSharp==0.105.0"]


def test_a_condition_that_only_msbuild_knows_is_said_to_hold():
    item = reference("TorchSharp", "0.105.0", """Condition="$(A.StartsWith('b'))" """)
    assert asked({"a.csproj": csproj(item)}) == ["nuget:TorchSharp==0.105.0"]
    assert "only MSBuild can tell" in read().notes[0]


@pytest.mark.parametrize(
    ("packages", "found"),
    [
        ("TorchSharp-cuda-windows==0.105.0", "TorchSharp==0.105.0"),
        ("libtorch-cuda-12.1-win-x64==2.5.1 TorchVision==0.105.0", "TorchSharp==0.105.0"),
        (
            "TorchSharp==0.102.4 TorchSharp-cpu==0.102.0",
            "TorchSharp==0.102.4 libtorch-cpu==2.2.1.1",
        ),
    ],
)
def test_what_nuget_restores_without_complaint_is_no_conflict(packages, found):
    items = (reference(*each.split("==")) for each in packages.split())
    assert asked({"a.csproj": csproj(*items)}) == [f"nuget:{each}" for each in found.split()]


def test_nugets_lock_fixes_a_floating_version_and_shows_an_indirect_one():
    def lock(**entry):
        own = {"TorchSharp": {"resolved": "0.102.3", **entry}}
        return json.dumps({"version": 1, "dependencies": {"net8.0": own}})

    write({"packages.lock.json": lock(type="Direct", requested="[0.102.*, )")})
    for written, taken in (("0.102.*", "0.102.3"), ("0.101.*", "0.101.6")):
        files = {"a.csproj": csproj(reference("TorchSharp", written))}
        assert asked(files) == [f"nuget:TorchSharp=={taken}"]
    files = {
        "a.csproj": csproj(reference("Models", "1")),
        "packages.lock.json": lock(type="Transitive"),
    }
    assert asked(files) == ["nuget:TorchSharp==0.102.3"]


def notebook(*sources, output=""):
    cells = [{"cell_type": "code", "outputs": [{"text": [output]}], "source": s} for s in sources]
    return json.dumps({"cells": cells}, indent=1)


def test_scripts_and_notebooks_have_directives():
    old = '#r "nuget: TorchSharp, 0.99.0"\n'
    script = f'// {old}(*\n{old}*)\n#r "nuget:DiffSharp-cpu, Version=1.0.7"\n'
    assert asked({"a.fsx": script}) == ["nuget:DiffSharp-cpu==1.0.7"]
    Path("a.fsx").unlink()
    cells = [f"// {old}", '#r "nuget: TorchSharp-cpu"\n'], 'x\n#r "nuget: TorchSharp,[0.107.0]"'
    write({"a.ipynb": notebook(*cells, output=old + "x" * (2 << 20)), "b.ipynb": notebook("1")})
    assert asked() == ["nuget:TorchSharp-cpu[newest]>=0.107.0", "nuget:TorchSharp==0.107.0"]
    assert not is_manifest(Path("b.ipynb"))
    assert asked({"a.csproj": csproj(SHARP)}) == ["nuget:TorchSharp==0.105.0"]


@pytest.mark.parametrize(
    ("compat", "versions"),
    [
        ("5.2", "[newest]<6,>=5.2"),
        ("~5.2", "[newest]<5.3,>=5.2"),
        ("=5.2", "==5.2"),
        ("4.1 - 5.3", "[newest]<5.4,>=4.1"),
        ("≥ 5.1", "[newest]>=5.1"),
        ("=4.4.1, ~5.0", "[newest]>=4.4.1,<=5.0.0,!=4.4.2"),
    ],
)
def test_julias_compat(compat, versions):
    files = {"Project.toml": f'[deps]\n{CUDA_JL}\n[compat]\nCUDA = "{compat}"\n'}
    assert asked(files) == [f"julia:CUDA{versions}"]


@pytest.mark.parametrize("head", ['manifest_format = "2.0"\n[[deps.CUDA]]', "[[CUDA]]"])
def test_julias_manifest_holds_while_it_fits(head):
    manifest = f'{head}\n{CUDA_JL.replace("CUDA", "uuid")}\nversion = "5.4.3"\n'
    assert asked({"Manifest.toml": manifest}) == ["julia:CUDA==5.4.3"]
    assert asked({"Project.toml": f"[deps]\n{CUDA_JL}\n"}) == ["julia:CUDA==5.4.3"]
    files = {"Project.toml": f'[deps]\n{CUDA_JL}\n[compat]\nCUDA = "=5.5.2"'}
    assert asked(files) == ["julia:CUDA==5.5.2"]
    assert 'Pkg.update("CUDA")' in read().ignored[0]


@pytest.mark.parametrize(
    ("written", "version"),
    [
        ("[0.30.0]", "0.30.0"),
        ("[0.28.0,0.33.0)", "0.32.0"),
        ("(,0.20.0],[0.26.0,0.27.0]", "0.27.0"),
    ],
)
def test_maven_takes_the_highest_release_of_a_range(written, version):
    assert asked({"pom.xml": pom(dependency(ENGINE, written))}) == [f"maven:{ENGINE}=={version}"]
    assert "DJL downloads that library" in read().notes[0]


def test_a_module_inherits_the_bom_and_overrides_its_parents_property(monkeypatch):
    bom = dependency("ai.djl:bom", "${djl}", "<type>pom</type><scope>import</scope>")
    top = "<modules><module>app</module></modules><properties><djl>0.30.0</djl></properties>"
    top += f"<dependencyManagement><dependencies>{bom}</dependencies></dependencyManagement>"
    own = "<parent><artifactId>top</artifactId></parent><name>&oslash;</name>"
    zoo = dependency("ai.djl.pytorch:pytorch-model-zoo")
    write({"pom.xml": pom(more=top, name="top"), "app/pom.xml": pom(zoo, more=own)})
    assert read().requirements == [(f"maven:{ENGINE}==0.30.0", "app/pom.xml:7")]
    monkeypatch.chdir("app")
    own += "<properties><djl>0.33.0</djl></properties>"
    files = {"pom.xml": pom(zoo, dependency(JNI, "2.5.1-${djl}"), more=own)}
    assert asked(files) == [f"maven:{ENGINE}==0.33.0", "native:libtorch==2.5.1"]


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_files_as_people_save_them(name, encoding):
    text, requirement = SAMPLES[name]
    write({name: text.replace("\n", "\r\n").encode(encoding)})
    if (
        name.endswith(".toml")
        and encoding != "utf-8-sig"
        and (name, encoding) != ("Project.toml", "cp1252")
    ):
        with pytest.raises(BadInput, match=r"UTF-8|TOML"):
            read()
    else:
        assert asked() == [requirement]
        assert prefixes_of([name, "pyproject.toml"]) == [f"{requirement.partition(':')[0]}:"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("Cargo.toml", cargo_toml("tch = 0.20.0"), "Cargo.toml is not valid TOML"),
        ("Cargo.toml", cargo_toml('tch = "latest"'), "Cargo.toml:7: 'latest' is not a range"),
        ("a.csproj", csproj(reference("TorchSharp")), "a.csproj:4: TorchSharp has no version"),
        ("a.csproj", csproj(reference("TorchSharp", "$(V)")), "'$(V)' is not a final release"),
        ("a.csproj", csproj(SHARP)[:-5], "a.csproj is not valid XML"),
        ("a.csproj", '<!DOCTYPE a [<!ENTITY b "c">]>' + csproj(SHARP), "declares an XML entity"),
        ("a.csproj", csproj(SHARP, "<a>" * 200), "nested deeper"),
        ("a.csproj", csproj(SHARP, " " * (1 << 20)), "larger than the limit of 1 MiB"),
        ("pom.xml", pom(dependency(ENGINE)), "pom.xml:7: the version of"),
        ("pom.xml", pom(dependency(ENGINE, "0.34.0-SNAPSHOT")), "is not a release of DJL"),
        (
            "pom.xml",
            pom(dependency(ENGINE, "${a}"), more="<properties><a>${a}${a}</a></properties>"),
            "the version of",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_file_that_cannot_be_used_is_named(cudalock, name, text, message):
    write({name: text})
    result = cudalock("explain", "--cuda=cpu")
    assert (result.code, message in " ".join(result.err.split())) == (2, True), result.err


def test_a_python_project_is_not_stopped_or_slowed_by_other_files(index, cudalock):
    index.add("six", "1")
    write(
        dict.fromkeys([*SAMPLES, "Cargo.lock", "NuGet.Config", ".cargo/config.toml"], "<[ broken")
    )
    write({"requirements.txt": "six\n"})
    assert cudalock("resolve").pins == {"six": "1"}
    write(
        {
            "Cargo.toml": cargo_toml('pyo3 = "0.22" # not tch'),
            "pom.xml": pom(dependency("ai.djl:api", "1")),
        }
    )
    assert not manifests_in(Path())
    write({"Cargo.toml": cargo_toml('pyo3 = "0.22"'), "pom.xml": pom()})
    program = "import sys; from cudalock.cli.main import main; main(); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", program, "resolve", "--check"], text=True
    )
    assert not {"tomlkit", "cudalock.project.manifests.mirrors"} & set(loaded.split())
