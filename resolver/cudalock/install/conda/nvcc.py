"""Fetching conda-forge's nvcc, as a build's other tools are fetched. It needs the conda extra."""

from collections.abc import Callable
from pathlib import Path

import rattler

from cudalock.errors import NoAnswer
from cudalock.files import file_lock, scratch_folder
from cudalock.install.conda.link import link_packages
from cudalock.model.conda import SUBDIRS, spec_name
from cudalock.model.cuda import CudaVersion
from cudalock.model.host import Host
from cudalock.solve.conda.virtual import Virtual
from cudalock.sources.conda.channels import DEFAULT, Record
from cudalock.sources.conda.records import as_package, name_of
from cudalock.sources.repository import Repository

_PACKAGE = "cuda-nvcc-impl"
"""It has nvcc and the runtime's headers, and leaves C++ to the host's compiler."""
_OLDEST = CudaVersion(12, 2)
"""Earlier ones fail on torch with gcc 12: https://github.com/pybind/pybind11/issues/4606"""
_TIME_LIMIT = 60


def fetch_nvcc(
    folder: Path,
    cuda: CudaVersion,
    gcc: str,
    host: Host,
    repository: Repository,
    report: Callable[[str], None],
) -> None:
    """Makes `folder` the first toolkit of that major, from `cuda` on, that takes the host's gcc.

    Raises `NoAnswer` or `BadInput`.
    """
    channels, subdir = repository.channels, SUBDIRS[host.platform]
    channels.use(urls := channels.urls(DEFAULT), (), ())
    fitting = (r for r in channels.records(urls, subdir, _PACKAGE) if _fits(r, cuda, gcc))
    if not (version := min((record.version for record in fitting), default=None)):
        raise NoAnswer(f"it has none from {cuda} on that takes gcc {gcc or 'of this host'}")
    specs, virtual = [f"{_PACKAGE}=={version}"], Virtual(host, has_gpu=False).packages(())
    found = channels.solve(urls, subdir, specs, virtual, lambda _, r: r, None, _TIME_LIMIT, ())
    if isinstance(found, str):
        raise NoAnswer(found)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with file_lock(folder.parent / "lock"), scratch_folder("nvcc-") as scratch:
        if not folder.exists():
            report(f"fetching nvcc {version} from {DEFAULT}, since this host has none that fits")
            packages = [as_package(r, repository.downloads) for r in found if _is_nvidias(r)]
            link_packages(packages, host.platform, scratch / "new", folder, repository.downloads)
            (scratch / "new").rename(folder)


def _is_nvidias(record: Record) -> bool:
    """conda's libstdc++ and libgomp stay out, or an extension would be linked against them."""
    return name_of(record).startswith(("cuda-", "libnv"))


def _fits(record: Record, cuda: CudaVersion, gcc: str) -> bool:
    own = CudaVersion.parse(".".join(str(record.version).split(".")[:2]))
    bounds = (s.split()[1] for s in record.constrains if spec_name(s).startswith("gcc_impl_"))
    takes_gcc = not gcc or all(rattler.VersionSpec(b).matches(rattler.Version(gcc)) for b in bounds)
    return own.major == cuda.major and own >= max(cuda, _OLDEST) and takes_gcc
