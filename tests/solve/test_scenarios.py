"""Runs every case in `scenarios/` against a loopback index.

A case lists `packages`, each as "NAME VERSION; REQUIREMENT; ..." or as a table with that text
under `is` and details of the file. It expects either `pins` or `causes`, and may expect
`warnings` (all of their codes), `says` (texts in the output), `locks` (in the lock), `unfetched`
(parts of paths) and `unread` (the same, for wheels of which only the metadata may be fetched).
torch's wheels are empty here: the shipped facts for their versions are what is tested.

A package may have `libraries`, in the words of `support.native.described`, `dlls` in those of
`support.windows.dll`, and `code` for its `__init__.py`. `host.libraries`, `host.compilers` and
`host.vc-runtime` are as in a host file. A file's own `packages` and `host` apply to all of its
cases. A `published` wheel is in a loopback copy of its publisher's own place.
"""

import shlex
import tomllib
from pathlib import Path

import pytest
import tomlkit

from support.native import libraries
from support.packages import sdist, wheel
from support.publishers import publish_apart
from support.windows import dlls

HOST = {"distro": "ubuntu:22.04", "python": "3.11", "platform": "linux-x86_64"}


def cases():
    for path in sorted(Path(__file__).with_name("scenarios").glob("*.toml")):
        scenario = tomllib.loads(path.read_text(encoding="utf-8"))
        for case in scenario["case"]:
            case["packages"] = [*scenario.get("packages", ()), *case.get("packages", ())]
            case["host"] = scenario.get("host", {}) | case.get("host", {})
            yield pytest.param(case, id=f"{path.stem}: {case['story']}")


def publish(index, package):
    options = {"is": package} if isinstance(package, str) else dict(package)
    head, *requires = options.pop("is").split("; ")
    name, version = head.split()
    requires = [text.replace(" if ", "; ") for text in requires]
    details = {key: options.pop(key) for key in ("yanked", "uploaded", "variant") if key in options}
    files = dict(options.pop("files", {}))
    if stamp := options.pop("stamp", None):
        files[f"{name}/version.py"] = f"__version__ = '{version}+{stamp}'\n"
    if code := options.pop("code", None):
        files[f"{name.replace('-', '_')}/__init__.py"] = code
    if native := libraries(*options.pop("libraries", ())):
        options.setdefault("tag", "cp311-cp311-manylinux1_x86_64")
    if windows := dlls(*options.pop("dlls", ())):
        options.setdefault("tag", "cp311-cp311-win_amd64")
    build = sdist if options.pop("sdist", False) else wheel
    is_published = options.pop("published", False)
    dist = build(name, version, requires, files=files | native | windows, **options)
    if is_published:
        publish_apart(index, dist)
    else:
        index.publish(dist, **details)


@pytest.mark.parametrize("case", list(cases()))
def test_scenario(case, index, cudalock, monkeypatch):
    for package in case["packages"]:
        publish(index, package)
    if any(file.variant for file in index.files.values()):
        monkeypatch.setenv("CUDALOCK_TORCH_INDEX", index.torch_url)
    if index.static:
        monkeypatch.setenv("CUDALOCK_PUBLISHERS", index.base)
    host = HOST | case["host"]
    flags = []
    if only_in_files := host.keys() & {"libraries", "compilers", "vc-runtime"}:
        known = {key: host.pop(key) for key in ("distro", *only_in_files)}
        known |= {"platform": host["platform"]}
        Path("host.toml").write_text(tomlkit.dumps(known), encoding="utf-8")
        flags.append("--host=host.toml")
    flags += [f"--{flag}={value}" for flag, value in host.items()]

    result = cudalock("resolve", *shlex.split(case["request"]), *flags, "--json")

    if "causes" in case:
        assert result.code == 1, result.out
        assert set(result.codes()) == set(case["causes"])
        assert not Path("pylock.toml").exists()
    else:
        assert result.pins == case["pins"], result.out
    assert set(result.codes("warnings")) == set(case.get("warnings", ()))
    for text in case.get("says", ()):
        assert text in result.out
    for text in case.get("locks", ()):
        assert text in Path("pylock.toml").read_text(encoding="utf-8")
    for part in case.get("unfetched", ()):
        assert not index.paths(part)
    for part in case.get("unread", ()):
        assert not [path for path in index.paths(part) if path.endswith(".whl")]
