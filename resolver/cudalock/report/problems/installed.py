"""The English for what is wrong with a lock, an environment or a program."""

from cudalock.model.causes import Problem
from cudalock.model.listing import some
from cudalock.model.problems import installed as p
from cudalock.report.problems.words import Words, more


def of_lock(problem: Problem) -> Words | None:
    match problem:
        case p.NoLock(path):
            return Words(f"there is no lock of cudalock's at {path}")
        case p.LoaderChanged(name, lock):
            return Words(f"{name} is not beside {lock}, or has changed")
        case p.LockWouldChange(path, moved):
            return Words(f"{path} would change: {some(moved, 10)}")
        case p.BaseChanged(name, locked, now):
            found = f"no {name}" if now is None else f"{name} {now}"
            return Words(f"the lock was built on {name} {locked}", found, f"{name} {locked}")
    return None


def of_validation(problem: Problem) -> Words | None:
    match problem:
        case p.FailedCheck(_, stage, check, is_of_package, variables, file, is_optional):
            failed = f"failed the {stage} stage" if is_of_package else f"the {stage} stage failed"
            setting = f" with your {' and '.join(variables)}" if variables else ""
            says = f"{failed}{setting} at {check}"
            if file:
                verb = "compiles" if check == p.COMPILING else "imports"
                return Words(f"{says}, which {file} {verb}")
            if is_optional and stage == "import":
                return Words(f"{says}, which the project's code never imports")
            return Words(f"was not asked for, and {says}" if is_optional else says)
        case p.FailedTest(_, place, kind, is_of_package):
            fails = "fails the test" if is_of_package else "the test fails"
            return Words(f"{fails} at {place} with {kind}" if kind else fails)
        case p.AbsentModule(file):
            return Words(f"is in no locked package, and {file} imports it")
        case p.Recognised(_, symptom, is_of_package):
            return Words("fails: " * is_of_package + symptom.says, needed=symptom.needed)
        case p.FailedImport(module, ""):
            return Words(f"imports {module}, which no installed package has")
        case p.FailedImport(_, provider):
            return Words(f"uses what {provider} does not have")
    return None


def of_environment(problem: Problem) -> Words | None:
    match problem:
        case p.UnmetRequirement(requirement, name, installed):
            return Words(f"requires {requirement}", installed or f"no {name}", requirement)
        case p.DamagedLibrary():
            return Words("has a library that is damaged or cut short")
        case p.LostLibraries(paths):
            says = f"has lost {paths[0]}{more(len(paths) - 1, 'libraries')}"
            return Words(says, needed=problem.wanted)
        case p.ReplacedCondas(linked):
            return Words(f"was installed over conda's {linked}")
        case p.Shadowed(sonames, is_by_variable, is_of_package, own):
            way = "LD_LIBRARY_PATH" if is_by_variable else "the system's search path"
            if is_of_package:
                says = f"has {some(sonames, 1)}, but {way} puts another copy first"
            else:
                says = f"{way} puts another {some(sonames, 1)} ahead of the environment's"
            return Words(says, needed=str(own))
        case p.BrokenByVariables(variables):
            setting = " and ".join(variables)
            return Words(f"your {setting} brings in a library that breaks the environment")
        case p.Unjoined(file, pieces):
            return Words(f"has {file} in {pieces} pieces that no build has joined")
        case p.HalfJoined(file):
            return Words(
                f"has only part of {file}: it fails its checksum, and its fragments are gone"
            )
        case p.Scattered(folders):
            return Words(f"is spread over {folders} folders, in which a script cannot load it")
    return None


def of_program(problem: Problem) -> Words | None:
    match problem:
        case p.NoRunPath(program, soname):
            why = "since it has no run path to it"
            return Words(f"{program} finds {soname} only under `cudalock run`, {why}")
        case p.CannotFind(program, soname):
            return Words(f"{program} cannot find {soname}", needed=soname)
        case p.DoesNotLoad(program):
            return Words(f"{program} does not load")
        case p.OtherFolder(sonames, taken_from, own):
            return Words(f"the loader takes {some(sonames, 1)} from {taken_from}, not from {own}")
        case p.CudaNotLinked(program, sonames):
            says = f"{program} does not load {' or '.join(sonames)}, so it will see no GPU"
            return Words(says, needed=sonames[0])
    return None
