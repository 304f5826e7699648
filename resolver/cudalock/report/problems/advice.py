"""The English for fixes."""

import math
from collections.abc import Iterable

from cudalock.model import advice as a
from cudalock.model.causes import Advice
from cudalock.model.listing import some
from cudalock.report.problems.host import TOOLS
from cudalock.report.problems.words import aside

_TEMPLATES: dict[type[Advice], str] = {
    a.LeaveOut: "leave out {what}",
    a.DoWithoutGpu: "do without the GPU",
    a.GoByImports: "go by the code's imports, with wheels near the versions in its files",
    a.UseCuda: "take CUDA {major}, whose nvcc can be fetched",
    a.AskForCpu: "add --cuda cpu",
    a.InstallToolchain: "install {name} {version} or newer",
    a.AddRequirement: "add {requirement}",
    a.UseHeadless: "use {twin}, which stands in for {package} and opens no windows",
    a.PythonWithWheel: "use Python {python}, which has a wheel of {release}: --python {python}",
    a.ReleaseWithWheel: "use {requirement}, the nearest with a wheel for Python {python}",
    a.ReadBuildLog: "mend what the first error in {log} names, and run this again",
    a.LockAfresh: "lock these afresh, and install in a new --prefix",
    a.Reinstall: "put {package} back: `cudalock install`",
    a.InstallAlone: "uninstall both, and install {package} alone",
    a.AtARisk: "as a last resort, {step}; but {risk}",
    a.InstallRange: "install '{requirement}'",
    a.DropStub: "take {folder} off the loader's path: a stub is only for linking",
    a.DropFromPath: "take {folder} out of LD_LIBRARY_PATH",
    a.PutFirstOnPath: "put {folder} first in LD_LIBRARY_PATH",
    a.StartUnderRun: "start it with `cudalock run`, or build it there",
    a.RebuildUnderRun: "build it again under `cudalock run`",
    a.AvoidFolder: "build and start it with `cudalock run`, or take {folder} off the path",
    a.LinkWithFlags: "build it under `cudalock run`, or link it with {flags}",
}


def instruction(advice: Advice) -> str:
    """Returns the advice as a clause. `Fix.message` gives it its capital."""
    match advice:
        case a.Steps(steps, caveat):
            but = f"; but {caveat} [{caveat.code}]" if caveat else ""
            return ", and ".join(map(str, steps)) + but
        case a.UseInstead(items):
            return f"use {_listed(items)}"
        case a.DoWithoutFiles(files):
            return (
                f"do without what fails in {some(files)}, which the README's commands do not reach"
            )
        case a.DeleteImports(places):
            each = _listed(f"{name} at {_listed(lines)}" for name, lines in places)
            return f"delete the import of {each}, which nothing uses, unless it is for its effect"
        case a.AddForModule(requirement, module, is_makers=True):
            return f"add {requirement} for {module} (its makers publish it there; it was not tried)"
        case a.AddForModule(requirement, module, seen_in, named_at):
            if seen_in:
                trust = "if you trust it: anybody can publish a package of that name"
                return f"add {requirement}, since {seen_in} has what is used of {module} ({trust})"
            origin = f"{named_at} names it; it was not tried. If it is no package, clone it here"
            return f"add {requirement} for {module}{aside(origin if named_at else '')}"
        case a.DropPins(count, releases):
            return f"drop the {'pins' if count > 1 else 'pin'}, for {_listed(releases)}"
        case a.Override(releases, against):
            declared = some([f"{by} declares ({', '.join(bounds)})" for by, bounds in against])
            forced = " and ".join(releases)
            return f"override with {forced}, against what {declared}, so it may not work"
        case a.InstallDriver(driver, last, is_jetson):
            newer = " or newer" if last == math.inf else f" or newer, up to {last}"
            verb = "move to a JetPack with" if is_jetson else "install"
            return f"{verb} driver {driver}{newer if driver and driver.branch < last else ''}"
        case a.InstallLibrary(soname, command):
            return f"install {soname} on the host{aside(command)}"
        case a.InstallTool(name, command):
            return f"install {TOOLS.get(name, name)} on the host{aside(command)}"
        case a.Require(requirements, releases):
            gives = f", which gives {some(releases, 6)}" if releases else ""
            return f"require {_listed(requirements)}{gives}"
        case a.UseTheLock(releases):
            start = f"the lock has {_listed(releases)} already"
            return f"{start}: run `cudalock sync`, and start the program with `cudalock run`"
        case a.SyncWithTest(is_doubted):
            start = "if another release may be at fault, " * is_doubted
            return f"{start}let {a.SYNC_WITH_TEST} run your command, and find releases that pass"
        case a.UseConda(items):
            return f"use {', '.join(items)}, in a conda environment"
        case a.DoWithoutWheel(name, requirements):
            return f"use {' and '.join(requirements)}, which does without {name}"
        case a.LockForGroup(number, groups, hosts):
            start = f"split the fleet, {number} of {groups}:" if groups > 1 else "lock only for"
            return f"{start} {some(hosts, 6)}"
        case a.TryVendor(name, version, torch, cuda, index):
            built = f"torch {torch} and CUDA {cuda}" if cuda else "the CPU"
            choice = f" --cuda {cuda}" if cuda else ""
            return (
                f"try a prebuilt {name}: its vendor's docs list {version} for {built}, which"
                f" cudalock has not checked. Add --extra-index-url {index}{choice}"
            )
        case a.UnsetVariables(names):
            return f"unset {' and '.join(names)}: everything loads without"
    return _TEMPLATES[type(advice)].format_map(vars(advice))


def _listed(items: Iterable[str]) -> str:
    unique = list(dict.fromkeys(items))
    return " and ".join(filter(None, [", ".join(unique[:-1]), *unique[-1:]]))
