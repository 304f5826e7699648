"""Small project files of other languages."""

import os
from pathlib import Path

from cudalock.project.collected import Collected
from cudalock.project.manifests import manifests_in, read_manifest

TORCH_JL = 'Torch = "6a2ea274-3061-11ea-0d63-ff850051a295"'
CUDA_JL = 'CUDA = "052768ef-5323-5732-b1bb-66c8b64840ba"'


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())


def read(platform="linux-x86_64"):
    collected = Collected()
    for path in manifests_in(Path()):
        read_manifest(path, collected, platform)
    collected.requirements[:] = (
        line._replace(where=line.where.replace(os.sep, "/")) for line in collected.requirements
    )
    return collected


def asked(files=None, platform="linux-x86_64"):
    write(files or {})
    return [line.text for line in read(platform).requirements]


def cargo_toml(dependencies, name="demo"):
    head = f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2021"\n'
    return f"{head}\n[dependencies]\n{dependencies}\n"


def cargo_lock(**crates):
    """Each crate is its version, and then the names of its dependencies."""
    return "version = 4\n" + "".join(
        f'\n[[package]]\nname = "{name.replace("_", "-")}"\nversion = "{text.split()[0]}"\n'
        f"dependencies = {text.split()[1:]}\n"
        for name, text in crates.items()
    )


def reference(name, version=None, more="", kind="PackageReference"):
    own = f' Version="{version}"' if version else ""
    return f'    <{kind} Include="{name}"{own}{more and " "}{more} />\n'


def csproj(*items, properties=""):
    return (
        f'<Project Sdk="Microsoft.NET.Sdk">\n  <PropertyGroup>{properties}</PropertyGroup>\n'
        f"  <ItemGroup>\n{''.join(items)}  </ItemGroup>\n</Project>\n"
    )


def dependency(name, version=None, more=""):
    group, artifact = name.split(":")
    own = f"<version>{version}</version>" if version else ""
    return (
        f"    <dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId>\n"
        f"      {own}{more}</dependency>\n"
    )


def pom(*dependencies, more="", name="demo"):
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<project xmlns="http://maven.apache.org/POM/4.0.0">\n'
        "  <modelVersion>4.0.0</modelVersion>\n"
        f"  <groupId>demo</groupId><artifactId>{name}</artifactId><version>1</version>\n"
        f"  {more}\n  <dependencies>\n{''.join(dependencies)}  </dependencies>\n</project>\n"
    )
