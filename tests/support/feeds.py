"""Loopback copies of NuGet, PyTorch's archives and Julia's registry, in their real layouts.

The libtorch in them is a fake: real libraries with the real names, which compute nothing.
"""

import base64
import hashlib
import io
import json
import tarfile
import zipfile

from cudalock.sources.registries.julia import GENERAL
from support.native import FIXTURES, described, library

CUDA_PACKAGE = "libtorch-cuda-12.1-linux-x64"


def fake_libtorch(*, cuda=("libtorch_cuda.so",), answer=0):
    source = (FIXTURES / "fake_libtorch.c").read_text()
    files = {name: described(name, "rpath:$ORIGIN") for name in ("libc10.so", *cuda)}
    files["libtorch_cpu.so"] = library(source, f"-DANSWER={answer}", "-Wl,-soname,libtorch_cpu.so")
    needed = " ".join(["libtorch_cpu.so", *cuda, "rpath:$ORIGIN"])
    files["libtorch.so"] = described("libtorch.so", needed)
    if cuda:
        files["libcudart-9335f6a2.so.12"] = described("libcudart-9335f6a2.so.12", "")
        files["libnvrtc-builtins.so"] = library()
    return files


def zipped(members):
    """A member's content is bytes, or a function that yields them in pieces."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in members.items():
            with archive.open(name, "w") as member:
                for piece in content() if callable(content) else [content]:
                    member.write(piece)
    return buffer.getvalue()


def publish_archive(server, path, libraries, extra=None):
    members = {f"libtorch/lib/{name}": data for name, data in libraries.items()}
    members |= {"libtorch/include/ATen/ATen.h": b"", "libtorch/build-version": b"any\n"}
    server.static[f"/libtorch/{path}"] = zipped(members | (extra or {}))


def split_packages(name, libraries, large="libtorch_cuda.so", pieces=12):
    """Each package's members, cut up as TorchSharp does it. The head package has none."""
    data, native = libraries[large], "linux-x64/native"
    size = -(-len(data) // pieces)
    first, *rest = (data[start : start + size] for start in range(0, len(data), size))
    whole = {f"runtimes/{native}/{n}": each for n, each in libraries.items() if n != large}
    checksum = hashlib.sha256(data).hexdigest().encode()
    primary = {f"runtimes/{native}/{large}": first, f"runtimes/{native}/{large}.sha": checksum}
    packages = {name: {}, f"{name}-part1": whole, f"{name}-part2-primary": primary}
    for number, piece in enumerate(rest, 1):
        path = f"fragments/{native}/{large}.fragment{number}"
        packages[f"{name}-part2-fragment{number}"] = {path: piece}
    return packages


def publish_nuget(server, packages, version, *, catalog=True, paged=False):
    """The first package depends on the rest. Returns the URL of the service index."""
    base, (head, *parts) = f"{server.base}/nuget", packages
    kinds = {"PackageBaseAddress/3.0.0": "flat", "RegistrationsBaseUrl/3.6.0": "registration"}
    resources = [{"@id": f"{base}/{path}/", "@type": kind} for kind, path in kinds.items()]
    documents = {"index.json": {"version": "3.0.0", "resources": resources}}
    for name, members in packages.items():
        needs = "".join(
            f'<dependency id="{p}" version="{version}"/>' for p in parts if name == head
        )
        nuspec = (
            '\ufeff<?xml version="1.0" encoding="utf-8"?>'
            '<package xmlns="http://schemas.microsoft.com/packaging/2012/06/nuspec.xsd"><metadata>'
            f"<id>{name}</id><version>{version}</version><authors>a</authors>"
            "<description>d</description>"
            f'<dependencies><group targetFramework=".NETStandard2.0">{needs}</group></dependencies>'
            "</metadata></package>"
        ).encode()
        data = zipped({f"{name}.nuspec": nuspec, **members})
        server.static[f"/nuget/flat/{name}/{version}/{name}.nuspec"] = nuspec
        server.static[f"/nuget/flat/{name}/{version}/{name}.{version}.nupkg"] = data
        entry = {"@id": f"{base}/catalog/{name}.json", "id": name, "version": version}
        page = {"@id": f"{base}/registration/{name}/page.json", "items": [{"catalogEntry": entry}]}
        documents[f"registration/{name}/page.json"] = page
        listed = {"@id": page["@id"]} if paged else page
        documents[f"registration/{name}/index.json"] = {"items": [listed]}
        digest = base64.b64encode(hashlib.sha512(data).digest()).decode()
        hashed = {"packageHash": digest, "packageHashAlgorithm": "SHA512", "packageSize": len(data)}
        documents[f"catalog/{name}.json"] = entry | (hashed if catalog else {})
    server.static |= {f"/nuget/{path}": json.dumps(d).encode() for path, d in documents.items()}
    return f"{base}/index.json"


def publish_dotnet_package(server, name, versions, members):
    """Adds releases of one package to the feed of `publish_nuget`, as `dotnet restore` asks."""
    for version in versions:
        url = publish_nuget(server, {name.lower(): members}, version)
    listing = json.dumps({"versions": list(versions)}).encode()
    server.static[f"/nuget/flat/{name.lower()}/index.json"] = listing
    return url


def nuget_config(url, more=""):
    """A NuGet.Config with that feed and no other."""
    source = f'<add key="feed" value="{url}" allowInsecureConnections="true" />'
    return (
        f"<configuration><packageSources><clear />{source}</packageSources>{more}</configuration>"
    )


def restore(packages, version, cache):
    """Leave them as `dotnet restore` does: unpacked, each in its own folder."""
    for name, members in packages.items():
        for path, data in {f"{name}.nuspec": b"", **members}.items():
            (cache / name / version / path).parent.mkdir(parents=True, exist_ok=True)
            (cache / name / version / path).write_bytes(data)


def tarred(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def publish_registry(server, packages, bounds=None):
    """By package, its Versions.toml and its Compat.toml. Returns the URL of the Pkg server."""
    files = {
        f"{'jll/' * name.endswith('_jll')}{name[0]}/{name}/{table}.toml": text
        for table, texts in (("Versions", packages), ("Compat", bounds or {}))
        for name, text in texts.items()
    }
    path = f"/registry/{GENERAL}/{hashlib.sha1(repr(packages).encode()).hexdigest()}"
    server.static |= {"/julia/registries": f"{path}\n".encode(), f"/julia{path}": tarred(files)}
    return f"{server.base}/julia"
