"""Reaching the source of a resolution's libtorch, since a lock needs hashes."""

from dataclasses import replace

from cudalock.errors import NoAnswer
from cudalock.model.causes import Cause
from cudalock.model.host import Host
from cudalock.model.problems.releases import LibtorchSourceFailed, UnlockableLibtorch
from cudalock.model.request import Request
from cudalock.solve.pins import Resolution
from cudalock.solve.resolve import resolve
from cudalock.solve.wrappers.pins import Foreign
from cudalock.sources.repository import Repository


def lockable(
    resolution: Resolution, request: Request, host: Host, repository: Repository
) -> Resolution:
    """Returns the resolution with the hashes of its libtorch.

    If a source fails, another is used where one fits, with a warning. Raises `NoAnswer`.
    """
    foreign = resolution.foreign
    if (libtorch := foreign.libtorch) and foreign.obstacle:
        raise NoAnswer(
            str(unlockable_warning(foreign)),
            hints=["the versions do fit, which `cudalock explain` shows without any index"],
        )
    if libtorch and libtorch.origin.is_download:
        try:
            files = repository.libtorch_files(libtorch)
        except NoAnswer as error:
            problem = LibtorchSourceFailed(libtorch.version, libtorch.whence)
            warning = Cause(problem, found=str(error))
            # The repository now counts that source as closed, so this ends.
            other = lockable(resolve(request, host, repository), request, host, repository)
            return replace(other, warnings=(*other.warnings, warning))
        foreign = replace(foreign, libtorch=replace(libtorch, files=files))
    if julia := [each for each in foreign.wrappers if each.ecosystem == "julia"]:
        hashed = dict(zip(julia, repository.julia_trees(julia), strict=True))
        foreign = replace(foreign, wrappers=tuple(hashed.get(w, w) for w in foreign.wrappers))
    return replace(resolution, foreign=foreign)


def unlockable_warning(foreign: Foreign) -> Cause:
    libtorch = foreign.libtorch
    assert libtorch
    return Cause(UnlockableLibtorch(libtorch.version, libtorch.whence, foreign.obstacle))
