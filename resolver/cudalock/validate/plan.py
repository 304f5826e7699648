"""What to load, import and run in an environment, worked out from its installed files."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import Distribution
from pathlib import Path

from packaging.version import InvalidVersion, Version

from cudalock.facts.frameworks import gpu_bases
from cudalock.facts.packages import GPU_NAME, library_roles
from cudalock.facts.probes import KernelProbe, kernel_probes
from cudalock.facts.torch import family
from cudalock.install.prefix.installed import Chain, Installed
from cudalock.install.prefix.layout import INSTALLERS, Receipt, required_names, requirements
from cudalock.model.ecosystems import TORCH
from cudalock.model.needs import Loading
from cudalock.model.sonames import is_for_gpus
from cudalock.pysource.modules import module_paths
from cudalock.validate.local_code import LocalCode, installed_from_folders

# Libraries of which another copy is a fault. Another OpenMP or Fortran runtime is not.
_VERSION_BOUND = re.compile(
    r"(nvidia/.*/|torch/lib/(?=lib(torch|c10|cu|nv|nccl)))lib[^/]*\.so[.\d]*"
    r"|(nvidia/.*/|torch/lib/(?=torch|c10|cu|nv))[^/]*\.dll"
)
_STRAY = re.compile(
    r"(benchmark|build|conftest|demo|doc|example|sample|script|setup|test|tutorial)s?(\..*)?"
)
_ALONE = "pip"
"""Once it is imported, setuptools may not be: `spec_for_pip` in setuptools' `_distutils_hack`."""


@dataclass(frozen=True)
class Plan:
    use_gpu: bool
    frameworks: list[str]
    """What extensions link against, and so is imported before their libraries are loaded."""
    libraries: list[Chain]
    """Those that must load."""
    provided: list[str]
    """Paths of the libraries that must not be loaded from elsewhere."""
    modules: dict[str, list[str]]
    """For each package that is imported or has a library that must load, its public modules."""
    imports: list[str]
    not_exercised: list[str]
    import_first: bool = False
    """Whether to import a package before loading its libraries, since it may prepare for them."""
    without_gpu: str = "the lock was not made for a GPU"
    """What to say of the GPU stages, unless `use_gpu`."""
    probes: Sequence[KernelProbe] = ()
    apart: Sequence[str] = ()
    """Modules that must each import, though not necessarily in one process with the others."""
    local: LocalCode = field(default_factory=LocalCode)
    incidental: Sequence[str] = ()
    """Those of the `imports` whose failure only warns."""


def make_plan(environment: Installed, receipt: Receipt | None) -> Plan:
    if not receipt:
        return plan_for(environment, top_level(environment.distributions), {}, use_gpu=True)
    known = {name: Loading.from_table(table) for name, table in receipt.loading.items()}
    return plan_for(environment, receipt.requested, known, receipt.use_gpu)


def plan_for(
    environment: Installed,
    requested: Sequence[str],
    known: Mapping[str, Loading],
    use_gpu: bool,
    asked: Collection[str] | None = None,
) -> Plan:
    """`requested` is what to import together, and `asked` what the user wants, if that differs."""
    installed = environment.distributions
    # A package that has been uninstalled since is still imported, so that it fails.
    headline = list(dict.fromkeys([*(name for name in family() if name in installed), *requested]))
    versions = {name: each.version or "" for name, each in installed.items()}
    probes = kernel_probes(versions, environment.files, requested if asked is None else asked)
    probed = {name for probe in probes for name in (probe.package, *probe.needs)}

    # The lock knows more than the rows do, but an environment need not have come from one.
    loading = {
        name: Loading(library_roles(name, Version(installed[name].version)).required)
        for name in family()
        if name in installed
    }
    loading |= known
    plain = [name for name in asked or () if name not in headline]
    modules = {
        name: _modules(environment, name) if name in installed else [name.replace("-", "_")]
        for name in (*headline, *loading, *plain)
    }
    provided = [
        environment.locate(name, path)
        for name, paths in environment.files.items()
        for path in filter(_VERSION_BOUND.fullmatch, paths)
    ]
    provided += (str(path) for name, path in environment.shared.items() if is_for_gpus(name))

    unrun = [
        name
        for name in headline
        if name not in probed
        if any(
            n in gpu_bases() or GPU_NAME.search(n)
            for n in (name, *required_names(installed.get(name)))
        )
    ]
    not_exercised = [f"GPU code of {', '.join(unrun)}"] if unrun else []
    not_exercised += (probe.leaves_out for probe in probes if probe.leaves_out)
    if silent := [name for name in (*headline, *plain) if not modules[name]]:
        not_exercised.append(f"{', '.join(silent)}: no module to import")
    if others := len(set(installed) - {*headline, *plain, *probed}):
        not_exercised.append(f"{others} dependencies, except as the requested packages use them")
    together = dict.fromkeys(module for name in headline for module in modules[name])
    apart = (module for name in plain for module in modules[name])
    return Plan(
        use_gpu=use_gpu,
        frameworks=[probe.package for probe in probes if probe.is_framework],
        libraries=list(environment.chains(loading)),
        provided=provided,
        modules=modules,
        imports=[module for module in together if module != _ALONE],
        not_exercised=not_exercised,
        probes=probes,
        apart=list(dict.fromkeys([*apart, *[_ALONE] * (_ALONE in together)])),
        local=installed_from_folders(environment),
    )


def incidental(environment: Installed, plan: Plan, imported: Collection[str]) -> list[str]:
    """Returns the modules of listed packages that others require and a project never imports.

    A freeze lists them all, and some load only as their dependent loads them, as
    tensorflow-io-gcs-filesystem does.
    """
    tops = {name.partition(".")[0] for name in imported}
    vital = {*top_level(environment.distributions), *family(), *plan.frameworks}
    names = (n for n in plan.modules if n in environment.distributions and n not in vital)
    return [m for name in names for m in plan.modules[name] if m.partition(".")[0] not in tops]


def _modules(environment: Installed, name: str) -> list[str]:
    """Importing a lazy package alone says nothing of whether it works with torch."""
    installed = environment.distributions
    modules = _without_strays(name, environment.modules(name) or _editable(environment, name))
    with suppress(InvalidVersion):
        lazy = library_roles(name, Version(installed[name].version or "")).lazy
        if lazy and TORCH in installed:
            modules += filter(module_paths(environment.files[name]).__contains__, lazy)
    return modules


def _without_strays(name: str, modules: list[str]) -> list[str]:
    """Wheels ship folders of their repository by mistake, which were never meant to import.

    A module whose name is close to the package's, as `yaml` is to PyYAML, is taken as its own.
    """
    squashed = name.replace("-", "")
    modules = [module for module in modules if not _STRAY.fullmatch(module) or module == name]
    # google-cloud-storage has `google.cloud._storage` too, which imports only with an extra.
    modules = [module for module in modules if "._" not in module] or modules
    keys = {module: re.sub(r"[._]", "", module.lower()) for module in modules}
    return [module for module, key in keys.items() if key in squashed or squashed in key] or modules


def _editable(environment: Installed, name: str) -> list[str]:
    """An editable install lists none of its modules, only a `.pth` file that leads to them."""
    module, folders = name.replace("-", "_"), []
    for path in (each for each in environment.files[name] if each.endswith(".pth")):
        with suppress(OSError):
            folders += (
                Path(environment.locate(name, path)).read_text("utf-8", "replace").splitlines()
            )
    own = (f"{folder}/{module}{end}" for folder in folders for end in (".py", "/__init__.py"))
    if any(map(os.path.isfile, own)):
        return [module]
    if not any(path.startswith("__editable__") for path in environment.files[name]):
        return []
    return (environment.distributions[name].read_text("top_level.txt") or "").split()


def top_level(installed: Mapping[str, Distribution]) -> list[str]:
    """Returns the packages that no other requires, by itself or through an extra that it names.

    torch 2.11 gets most of NVIDIA's wheels through the extras of cuda-toolkit.
    """
    extras: dict[str, set[str]] = {}
    for each in installed.values():
        for name, named in requirements(each):
            extras.setdefault(name, set()).update(named)
    needed = {
        other
        for name, each in installed.items()
        for other, _ in requirements(each, extras.get(name, ()))
        if other != name
    }
    return sorted(set(installed) - needed - INSTALLERS)
