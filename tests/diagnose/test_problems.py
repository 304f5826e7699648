"""Problems are values, and each has its English in `report.problems`."""

import importlib
import pkgutil
import subprocess
import sys
from pathlib import Path

import pytest

from cudalock import report
from cudalock.model import advice, problems
from cudalock.model.causes import Cause, Code, Problem
from cudalock.model.problems.host import TooOld
from cudalock.model.problems.releases import CutOff, MustCompile, NoWheel, Prerelease, PythonMisfit
from cudalock.report.problems import wording


def leaves(kind):
    return [leaf for each in kind.__subclasses__() for leaf in leaves(each)] or [kind]


def test_every_problem_and_advice_has_its_english():
    for module in pkgutil.iter_modules(problems.__path__):
        importlib.import_module(f"{problems.__name__}.{module.name}")
    files = (Path(report.__file__).parent / "problems").glob("*.py")
    text = "".join(file.read_text(encoding="utf-8") for file in files)
    names = (kind.__name__ for kind in (*leaves(Problem), *leaves(advice.Advice)))
    assert [name for name in names if f"{name}(" not in text and f"{name}:" not in text] == []


def test_problems_of_different_types_differ():
    assert MustCompile() == MustCompile() != Prerelease()
    assert len({MustCompile(), MustCompile(), Prerelease()}) == 2
    with pytest.raises(AttributeError):
        NoWheel().platform = "linux-x86_64"


def test_problems_that_differ_in_details_alone_share_a_sentence():
    first, second = (TooOld(Code.GLIBC_TOO_OLD, "glibc", "2.28", own) for own in ("2.17", "2.27"))
    assert first != second
    assert (first.gist, str(first)) == (second.gist, str(second))
    assert wording(Cause(first, "kit", "1")) == (
        "kit 1 needs glibc 2.28 or newer",
        "glibc 2.17",
        "glibc 2.28 or newer",
        "",
    )


def test_a_qualified_problem_keeps_its_kind():
    cause = Cause(CutOff(NoWheel(), "--exclude-newer"))
    assert (cause.code, cause.is_a(PythonMisfit)) == (Code.NO_BUILD, True)


def test_any_layer_can_quote_a_cause_whatever_has_been_imported():
    program = """
from cudalock.model.problems.releases import WithoutCuda
print(WithoutCuda())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed == "is built without CUDA\n"
