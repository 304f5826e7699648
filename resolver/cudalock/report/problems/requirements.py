"""The English for requirements that nothing meets, or that disagree."""

import re

from cudalock.model.causes import Demand, Problem, Why
from cudalock.model.ecosystems import CONDA
from cudalock.model.listing import some
from cudalock.model.problems import requirements as p
from cudalock.model.values import english
from cudalock.report.problems.words import Words

_ASKERS = {
    Why.ASKED: "you asked for",
    Why.CONSTRAINED: "you constrained it to",
    Why.FOUND: "your code needs",
    Why.PREFERRED: "the rest keeps",
}


@english.register
def _demand(demand: Demand) -> str:
    """Returns who asks for what, such as `torchvision 0.19.1 requires torch==2.4.1`."""
    by, what = demand.by, demand.requirement
    asks = _ASKERS[by] if isinstance(by, Why) else f"{by} requires"
    if demand.example:
        what = f"others, such as {what} in {demand.example}"
    return f"{asks} {what}" + f" (for {demand.sake})" * bool(demand.sake)


@english.register
def _published(published: p.Published) -> str:
    name, span = published.name, " to ".join(published.span)
    return f"{name} {span}" if span else f"no release of {name}"


def of_wheels(problem: Problem) -> Words | None:
    match problem:
        case p.Disagreement(_, demands):
            texts = list(map(str, demands))
            says = f"cannot meet every requirement: {', but '.join(texts)}"
            return Words(says, texts[0], texts[-1])
        case p.NoMatch(requirement, is_declared, cutoff, published):
            if is_declared:
                why = f"{cutoff} leaves out" if cutoff else "no index has"
                says = f"requires {requirement}, which {why}"
            elif cutoff:
                says = f"has a release that matches {requirement}, but {cutoff} leaves it out"
            else:
                says = f"has no release that matches {requirement}"
            return Words(says, f"{published}" + " before the cutoff" * bool(cutoff), requirement)
        case p.NotInBase(demand, published):
            says = f"{demand}, but the base has {published}"
            return Words(says, str(published), demand.requirement)
        case p.NotInChannels(requirement, cutoff, demand, published):
            says = f"is installed by conda, whose channels have no {requirement}"
            says += f" that {cutoff} allows" if cutoff else ""
            return Words(says, str(published), str(demand))
    return None


def of_conda(problem: Problem) -> Words | None:
    match problem:
        case p.NoCondaMatch(spec, subdir, name, versions):
            found = f"{name} {some(versions, 5)}" if versions else f"no release of {name}"
            return Words(f"has no build for {subdir} that matches {spec}", found)
        case p.CondaConflict(specs, cutoff, account):
            says = f"conda cannot install {some(specs) or 'Python'}"
            says += f" from what {cutoff} allows" if cutoff else ""
            return Words(says, first_dead_end(account))
        case p.FitsOnlyForCpu(account):
            return Words("fits the rest only as a CPU build", first_dead_end(account))
        case p.HasCudaBuild(name):
            spec = f"{CONDA}{name}=*=*cuda*"
            return Words(f"is built without CUDA; '{spec}' asks for a build with it")
        case p.NotThatPython(specs, python):
            return Words(f"{', '.join(specs)} is not Python {python}")
        case p.NoCondaPython(python, is_python, fitting):
            found = f"Python {python}"
            lack = (
                "the channels have no {}" if is_python else "has no build for {} that fits the rest"
            )
            needed = f"another Python, such as {fitting and fitting.tag}"
            return Words(lack.format(found), found, needed)
        case p.UnfitForPython(python):
            return Words(f"does not fit Python {python} and the rest")
        case p.UnfitForTheRest():
            return Words("does not fit conda's other packages")
        case p.RuledOut(requirement):
            return Words(f"is ruled out by {requirement}")
        case p.NotTogether(other):
            return Words(f"from conda cannot be installed with {other}")
    return None


def first_dead_end(account: str) -> str:
    """Returns one chain of needs out of the solver's tree, which has one for every build."""
    chain: list[tuple[int, str]] = []
    for line in account.splitlines():
        text = line.lstrip("│├└─ ")
        depth = len(line) - len(text)
        chain = [*((d, step) for d, step in chain if d < depth), (depth, text)]
        if depth and re.search("conflicts with|no candidates were found|is excluded", text):
            break
    else:
        return account
    needs = " ".join(
        step for depth, step in chain if depth and "viable options" not in step.partition(",")[0]
    )
    needs = re.sub(r",? which cannot be installed because there are no viable options:", ":", needs)
    needs = re.sub(r"(\S+ \S+)(?: \S*[a-z_]\S*)?(?: \| \S+)+ would", r"\1 would", needs)
    return "for one, " + re.sub(r" ?\([A-Z]\)", "", needs).rstrip(".")
