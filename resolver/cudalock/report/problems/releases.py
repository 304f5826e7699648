"""The English for what is wrong with one release."""

from cudalock.model.causes import Problem
from cudalock.model.listing import some
from cudalock.model.problems import releases as p
from cudalock.report.problems.words import Words

_FIXED: dict[type[Problem], str] = {
    p.NoSdist: "has no usable sdist, and --no-binary rules out wheels",
    p.MustCompile: "has no wheel for this host and must be compiled",
    p.YankedUnpinned: "was yanked; only a pin with == selects it",
    p.Prerelease: "is a pre-release; no final release fits",
    p.OverCondas: "is a file that would be installed over conda's package of it",
    p.WithoutCuda: "is built without CUDA",
    p.OperatorsForCpu: "is built without CUDA, so its operators, such as nms, fail on the GPU",
    p.NeedlessCuda: "is a CUDA build, which runs on the CPU too but is far larger",
    p.UnknownCuda: "does not say which CUDA it was built with, so it was not checked",
    p.UnknownKernels: "has kernels that could not be read, so they were not checked",
    p.UnreadKernels: "has kernels that were not read",
    p.TorchIndexFailed: (
        "PyTorch's index was not used, and a better variant of torch may exist there"
    ),
    p.TorchIndexOff: "PyTorch's index is off (CUDALOCK_TORCH_INDEX), and it may have a CUDA build",
    p.TorchWheelsFailed: "torch's wheels were not used",
    p.PublisherFailed: "may have a better wheel at its publisher, whose list could not be fetched",
}
_PASSED_OVER = {
    "no better": "is no better",
    "not as locked": "is not the release that the lock has",
    "not a wheel": "would have to be compiled",
    "too old": "is too old to be worth it",
}
_UNCHECKED = {
    "sdists": "{} will be built from source, so any GPU code was not checked",
    "macos binaries": "the binaries of {} were not checked: macOS's cannot be read",
    "windows symbols": "{} may be built for another torch: on Windows that is not checked",
    "upload times": "--exclude-newer had no effect on {}: no upload times are given",
}


def without_facts(problem: Problem) -> Words | None:
    return Words(says) if (says := _FIXED.get(type(problem))) else None


def of_files(problem: Problem) -> Words | None:
    match problem:
        case p.NoWheel(platform, python):
            target = f"Python {python} on " * bool(python) + (platform or "this host")
            return Words(f"has no wheel for {target}")
        case p.OtherPython(python, offered):
            found = f"Python {python}"
            return Words(f"has no build for {found}", found, offered and f"Python {offered}")
        case p.OtherPlatform(platform):
            return Words(f"has no build for {platform}")
        case p.SdistBarred(by_no_build):
            flag = "--no-build" if by_no_build else "--only-binary"
            return Words(f"has no wheel for this host, and {flag} rules out its sdist")
        case p.OtherHashes(filename, sha256):
            says = "has no file for this host with any of the hashes given"
            return Words(says, f"{filename}, {sha256}")
        case p.Yanked(reason):
            return Words("was yanked by its publisher" + f": {reason}" * bool(reason))
        case p.FromLaterIndex(index):
            return Words(f"is from {index}, since no release on an earlier index fits")
        case p.NeedsPatchNumber(requires):
            return Words(f"needs Python {requires}, and --python gave no patch number")
        case p.PredatesCompiledCode(compiled):
            return Words(f"predates the compiled code of {compiled}, and may differ greatly")
        case p.UnknownExtra(extra):
            return Words(f"has no extra named {extra}")
        case p.UnusableMetadata(error):
            return Words(f"is unusable: {error}")
        case p.UnusableLibtorch(whence, error):
            return Words(f"from {whence} {error}")
        case p.InParts(count):
            return Words(
                f"comes in {count} packages that only an MSBuild step joins, so scripts and"
                " notebooks cannot load it; `cudalock install` joins them in one folder"
            )
        case p.PassedOver(rule=rule):
            return Words(_PASSED_OVER[rule])
        case p.UnreadableLibrary(path):
            return Words(f"has a library that could not be read, so it was not checked: {path}")
        case p.Unchecked(what, packages):
            return Words(_UNCHECKED[what].format(some(packages)))
        case p.NoVerdict(requirement, error):
            return Words(f"{requirement}: {error}")
    return None


def of_accelerator(problem: Problem) -> Words | None:
    match problem:
        case p.OtherCuda(choice, own, is_runtime):
            says = f"is not {'' if is_runtime else 'built for '}CUDA {choice}"
            return Words(says, own, f"CUDA {choice}")
        case p.OtherToolkit(choice, offered):
            return Words(f"has no build for CUDA {choice}", needed=f"CUDA {offered}")
        case p.OtherAccelerator(accelerator, wants_cuda):
            why = "not for CUDA" if wants_cuda else "is taken only if you pin or name it"
            return Words(f"is built for {accelerator}, and {why}")
        case p.UncheckedAccelerator(accelerator):
            return Words(f"is built for {accelerator}, whose GPUs and drivers were not checked")
        case p.NoFlavour(platform, major):
            return Words(f"has no build for CUDA {f'on {platform}' if platform else major}")
    return None


def of_sources(problem: Problem) -> Words | None:
    match problem:
        case p.RegistryFailed(newest):
            return Words(f"may have a release after {newest}")
        case p.LibtorchSourceFailed(version, whence):
            return Words(f"{whence} was not used for libtorch {version}")
        case p.OutOfReach(obstacle):
            return Words("cannot be locked now", obstacle)
        case p.UnlockableLibtorch(version, whence, obstacle):
            return Words(f"libtorch {version} from {whence} cannot be locked: {obstacle}")
        case p.IndexKept(other, cure):
            return Words(
                f"is kept where the lock has it from, though {other} has one of that name; {cure}"
            )
    return None
