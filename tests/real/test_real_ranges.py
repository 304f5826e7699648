"""Our reading of ranges, against what Cargo, NuGet and Pkg themselves make of them."""

import json
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

from cudalock.facts.wrappers import recorded
from cudalock.project.manifests import ranges
from support.feeds import nuget_config, publish_dotnet_package
from support.manifests import asked, cargo_toml, csproj, reference, write

pytestmark = [pytest.mark.real_index, pytest.mark.heavy]


@pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")
@pytest.mark.parametrize(
    "text", ["0.18", "=0.18.0", "~0.10.1", "0.7.*", ">0.16, <=0.19", "<0.17", "=0.16", "0.0.7"]
)
def test_cargo_locks_the_torch_sys_that_was_foreseen(text):
    (foreseen,) = asked({"Cargo.toml": cargo_toml(f'tch = "{text}"'), "src/main.rs": ""})
    subprocess.run(["cargo", "generate-lockfile", "--quiet"], check=True)
    packages = tomllib.loads(Path("Cargo.lock").read_text())["package"]
    assert "torch-sys" in [each["name"] for each in packages]
    assert asked() == [foreseen]


@pytest.mark.skipif(not shutil.which("dotnet"), reason="needs dotnet")
@pytest.mark.parametrize("text", ["0.102.4", "0.102.*", "(0.102.4,0.104)", "(,0.104.0]", "0.*"])
def test_dotnet_restores_the_release_that_was_foreseen_from_a_loopback_feed(
    text, new_index, monkeypatch, tmp_path
):
    monkeypatch.setenv("DOTNET_CLI_TELEMETRY_OPTOUT", "1")
    monkeypatch.setenv("DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE", "true")
    monkeypatch.setenv("NUGET_PACKAGES", str(tmp_path / "nuget"))
    versions = [rows[0]["version"] for rows in recorded()["nuget:TorchSharp"].values()][::-1]
    url = publish_dotnet_package(new_index(), "TorchSharp", versions, {})
    own = "<TargetFramework>net$(BundledNETCoreAppTargetFrameworkVersion)</TargetFramework>"
    central = f"<ManagePackageVersionsCentrally>true</ManagePackageVersionsCentrally><V>{text}</V>"
    central += "<CentralPackageFloatingVersionsEnabled>true</CentralPackageFloatingVersionsEnabled>"
    item = reference("TorchSharp", "$(V)", kind="PackageVersion")
    props = csproj(item, properties=central).replace(' Sdk="Microsoft.NET.Sdk"', "")
    write({"NuGet.Config": nuget_config(url), "Directory.Packages.props": props})
    (foreseen,) = asked({"a.csproj": csproj(reference("TorchSharp"), properties=own)})
    subprocess.run(["dotnet", "restore", "--use-lock-file", "-nodeReuse:false"], check=True)
    (packages,) = json.loads(Path("packages.lock.json").read_text())["dependencies"].values()
    taken = packages["torchsharp"]["resolved"]
    assert foreseen.partition("=")[2].lstrip("=").partition(",")[0] == taken
    assert asked() == [f"nuget:TorchSharp=={taken}"]


@pytest.mark.skipif(not shutil.which("julia"), reason="needs julia")
def test_pkg_admits_the_same_releases():
    texts = ["5", "5.2", "^4.1.2", "~5.3.1", "~5", "=5.2", "4.1 - 5.3", "4 - 5", "≥ 5.8", "< 5.1"]
    texts += ["4, ~5.4", "0.15", "0.2.1", "0", "0.1 - 0.9.1", "0.0.1, 0.19"]
    versions = [*recorded()["julia:CUDA"], *recorded()["julia:CUDA_Runtime_jll"]]
    program = (
        "using Pkg; vs = VersionNumber.(split(ARGS[1])); for text in ARGS[2:end] "
        "println(join(filter(in(Pkg.Types.semver_spec(text)), vs), ' ')) end"
    )
    command = ["julia", "--eval", program, " ".join(map(str, versions)), *texts]
    lines = subprocess.check_output(command, text=True).splitlines()
    for text, line in zip(texts, lines, strict=True):
        ours = [str(v) for v in versions if any(v in each for each in ranges.of_julia(text))]
        assert ours == line.split(), text
