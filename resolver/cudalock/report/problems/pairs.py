"""The English for what a release needs of another package."""

from packaging.utils import canonicalize_name

from cudalock.model.causes import Problem
from cudalock.model.listing import counted
from cudalock.model.problems import pairs as p
from cudalock.model.symbols import STRING_ABIS
from cudalock.report.problems.words import Words, more

# For a provider that is too new, and for one that is too old.
_BROKEN_USES = {
    "name": ("imports {}, which {} removed", "imports {}, which came with {}"),
    "unloaded": ("uses {}, which {} no longer loads", "uses {}, which {} loads"),
    "signature": (
        "calls {} with arguments that {} no longer takes",
        "calls {} with arguments that came with {}",
    ),
    "refused": ("calls {}, which {} refuses",) * 2,
    "version": ("does not import beside {1} or newer", "imports only beside {1} or newer"),
}
_CHANGES = {
    "name": ("removed {}", "added {}"),
    "keyword": ("removed the argument {1} of {0}", "added the argument {1} of {0}"),
    "too-few": ("ended calls of {} without {}", "first allowed calls of {} without {}"),
    "too-many": ("removed a positional argument of {}", "added a positional argument of {}"),
}


def of_binaries(problem: Problem) -> Words | None:
    match problem:
        case p.OutsideBound(_, bound, is_hard, other):
            return Words(f"{'needs' if is_hard else 'is meant for'} {bound}", other, bound)
        case p.NumPy1():
            says = "was built against NumPy 1 and cannot exchange arrays with NumPy 2"
            return Words(says, needed="numpy<2")
        case p.OtherVariant(member, variant, own):
            return Words(f"is not built for {variant}, as {member} is", own, variant)
        case p.TwoMajors(majors, other, theirs):
            first, second = (" or ".join(map(str, sorted(each))) for each in (majors, theirs))
            return Words(f"is built for CUDA {first}, while {other} is built for CUDA {second}")
        case p.LacksFunction(name, nearest, is_newer, function, version):
            says = f"needs {name} {nearest} or {'newer' if is_newer else 'older'}"
            return Words(says, f"{name} {version}", function)
        case p.UnknownFunction(name, function, version):
            return Words(f"needs {name} with {function}", f"{name} {version}", function)
        case p.LacksSoname(soname, requirement, other):
            return Words(f"needs {soname}, which only {requirement} has", other)
        case p.DroppedSymbol(symbol, lacking, other):
            says = f"needs {symbol}, which {lacking} lacks, so it may not import"
            return Words(says, other, symbol)
        case p.NoExtraFits(oldest, obstacle):
            says = "would run on the CPU, since no CUDA extra of it fits"
            return Words(says, str(obstacle or ""), oldest)
        case p.Overwrites(name, release, path, count):
            other = f"{name} {release}"
            says = f"and {other} write different content to {path}{more(count, 'files')}"
            return Words(says, other)
    return None


def of_torch(problem: Problem) -> Words | None:
    match problem:
        case p.LinksCuda(soname, torch):
            found = f"{torch}, which is built without CUDA"
            return Words("links against a CUDA build of torch", found, soname)
        case p.LacksSymbols(fitting, symbols, torch):
            fits = fitting and f": it links with torch {fitting}"
            needed = symbols[0] + more(len(symbols) - 1, "symbols")
            return Words(f"was built against another libtorch{fits}", torch, needed)
        case p.LacksTorchName(name=name, torch=torch):
            found = f"{torch}, which lacks it"
            return Words(f"needs {name} in order to import", found, problem.wanted)
        case p.OtherStrings(wants_cxx11, torch):
            found = f"{torch}, built with {STRING_ABIS[not wants_cxx11]}"
            return Words(f"needs a torch built with {STRING_ABIS[wants_cxx11]}", found)
        case p.OtherSeries(series, torch):
            return Words(f"is built for torch {'.'.join(map(str, series))}", torch)
        case p.OtherTorchCuda(_, cuda, torch, variant):
            return Words(f"needs a torch built for CUDA {cuda}", f"{torch}, built for {variant}")
        case p.OtherLibtorch(meant, version, whence):
            says = f"is meant for libtorch {' or '.join(meant)}"
            return Words(says, f"libtorch {version} from {whence}")
        case p.OtherLibtorchStrings(wants_cxx11, version, whence):
            says = f"needs a libtorch built with {STRING_ABIS[wants_cxx11]}"
            return Words(says, f"libtorch {version} from {whence}")
        case p.NoShim(offered, version, whence):
            says = f"is prebuilt only for {', '.join(offered)}"
            return Words(says, f"libtorch {version} from {whence}")
        case p.SecondLibtorch(whence, torch):
            return Words(f"from {whence} would shadow the one in torch's wheel", torch)
    return None


def of_python_code(problem: Problem) -> Words | None:
    match problem:
        case p.BrokenUse(lack, name, release, is_old, file, provider, requirement):
            says = _BROKEN_USES[lack][is_old].format(name, release)
            return Words(f"{file} {says}" if file else says, provider, requirement)
        case p.ChangedApi(how, name, argument, is_added, user, requirement):
            change = _CHANGES.get(how, _CHANGES["name"])[is_added].format(name, argument)
            return Words(f"{change}, which {user or 'the code'} relies on", needed=requirement)
        case p.NotInstalled(module, package, user):
            says = f"{user or 'the code'} imports {module}, and {package} is not installed"
            return Words(says, needed=package)
        case p.UndeclaredImport(module, provider, file):
            what = "it" if canonicalize_name(module) == provider else provider
            says = f"imports {module}, and does not declare {what}"
            return Words(f"{file} {says}" if file else says, needed=provider)
        case p.UnprovidedImport(module, file):
            return Words(f"{file} imports {module}, which no locked package has", needed=module)
        case p.ProjectImports(module, file):
            return Words(f"{file or 'the project'} imports {module}")
        case p.TakenForGranted():
            return Words("every environment of that day had it")
        case p.ChangedBehaviour(of_the_day, name, place, others, since, change, cure):
            where = place + f" and {counted(others, 'other place')}" * bool(others)
            return Words(
                f"differs from that day's {of_the_day} in {name}, used at {where}."
                f" Since {since}, {change}. {cure}"
            )
    return None
