"""What no wheel's source shows about a module."""

import re
import sys
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.facts.frameworks import about, rows
from cudalock.facts.symptoms import kinds
from cudalock.facts.tables import read_rows
from cudalock.model.host import Python

# The others are in `sys.stdlib_module_names` of Python 3.10.13 and not of 3.13.0. See PEP 594.
STANDARD_MODULES = sys.stdlib_module_names | {
    *("aifc", "asynchat", "asyncore", "audioop", "binhex", "cgi", "cgitb", "chunk", "crypt"),
    *("distutils", "imghdr", "imp", "lib2to3", "mailcap", "msilib", "nis", "nntplib", "pipes"),
    *("ossaudiodev", "smtpd", "sndhdr", "spwd", "sunau", "telnetlib", "uu", "xdrlib"),
}
# Among those that Python 3 renamed: lib2to3/fixes/fix_imports.py and fix_urllib.py of Python 3.11.
OF_PYTHON_2 = frozenset(
    {
        *("BaseHTTPServer", "ConfigParser", "HTMLParser", "Queue", "SimpleHTTPServer", "Tkinter"),
        *("SocketServer", "StringIO", "UserList", "UserString", "__builtin__", "anydbm", "cPickle"),
        *("cStringIO", "cookielib", "copy_reg", "htmlentitydefs", "httplib", "urllib2", "urlparse"),
        "xmlrpclib",
    }
)
_OF_MODULES = ("distributions.csv", "modules.csv")
_STRICTER = {
    # Defaults must be hashable: https://github.com/facebookresearch/fairseq/issues/5012
    11: re.compile(r"mutable default <class '\w+\.[\w.]+'> for field"),
    # A `setup.py` reads its version by `exec` and `locals()`: https://peps.python.org/pep-0667/
    13: re.compile(r"KeyError: '_*(version|VERSION)_*'"),
}


def stricter_since(failure: str) -> list[int]:
    """Returns the minor versions of Python from which on older code is known to fail so."""
    return [minor for minor, pattern in _STRICTER.items() if pattern.search(failure)]


def shows_python_2(failure: str) -> bool:
    """Whether code that fails so is sure to have been written for Python 2."""
    modules = "|".join(OF_PYTHON_2)
    said = rf"Missing parentheses in call to|No module named '({modules})'|'setdefaultencoding'"
    return bool(re.search(said, failure))


def known_provider(name: str, python: Python) -> tuple[str, str]:
    """The package that has a dotted name, or nothing, and its name in that package's wheel."""
    top, dot, rest = name.partition(".")
    for row in read_rows("modules.csv"):
        if row["module"] == top and python.series in SpecifierSet(row["python"]):
            return row["package"], f"{row['is_at']}{dot}{rest}"
    return "", name


def is_well_known(package: str) -> bool:
    """Return whether the data itself names this package as the provider of a module."""
    return any(row["package"] == package for row in read_rows("modules.csv"))


def cure_for_build(printed: str) -> str:
    """What a failed build lacks, if it is well known.

    Old setup scripts import what any environment had before builds were isolated, as chumpy's does
    pip. For pkg_resources, the symptom's row has the setuptools that will do.
    """
    # A script that fetches its own tools, as pycocotools 2.0.2's does, has setuptools run pip with
    # the requirement last: `fetch_build_egg` in setuptools/installer.py.
    if fetched := re.findall(r"Command .+'pip', .*'wheel', .*'(\w[^':@]*)'\]' returned", printed):
        return str(fetched[-1])
    # The lock's own setuptools may be from before editable builds, which came with 64.0.0:
    # https://setuptools.pypa.io/en/latest/userguide/development_mode.html
    # Much later ones break the torch and the packaging of that day.
    # It is also the last to take versions and ranges such as `>=3.6.*`, which PEP 440 does not:
    # https://github.com/pypa/setuptools/issues/3801
    is_too_strict = "valid project/version requirement" in printed or re.search(
        r"Invalid (specifier|version): '", printed
    )
    if "HookMissing('build_editable')" in printed or is_too_strict:
        return "setuptools>=64,<66"
    # That setuptools leaves the metadata to wheel, which is as strict from 0.40.0 on: compare
    # wheel/metadata.py there and in 0.38.4.
    if "in convert_requirements" in printed and "InvalidRequirement" in printed:
        return "wheel<0.40"
    # Without Cython, setuptools compiles the C file of a `.pyx`, which a repository seldom has.
    if re.search(r"error: \S+\.(c|cpp): No such file", printed):
        return "cython"
    # A setup script may fetch today's Cython by itself. From 3.0 on, it reads code as Python 3:
    # https://cython.readthedocs.io/en/latest/src/userguide/migrating_to_cy30.html
    if "Cython.Compiler.Errors.CompileError" in printed:
        return "cython<3"
    # setuptools 71 takes the lock's packaging: https://github.com/pypa/setuptools/issues/4483
    if "keyword argument 'strip_trailing_zero'" in printed:
        return "packaging>=22"
    for kind in kinds():
        if kind.id == "no-pkg-resources" and kind.pattern.search(printed):
            return kind.suspects[0].needed
    # A framework is the lock's to choose, since what is built against one needs that very one.
    packages = {row["module"]: row["package"] for table in _OF_MODULES for row in read_rows(table)}
    packages |= {row["module"]: "" for row in rows("imported")}
    return packages.get("".join(re.findall(r"No module named '?(\w+)", printed)[-1:]), "")


class HiddenImport(NamedTuple):
    name: str
    file: str
    is_optional: bool


def hidden_imports(package: str, version: Version) -> list[HiddenImport]:
    """Those that reading does not reach."""
    return [
        HiddenImport(row["name"], row["file"], row.get("optional", False))
        for row in about(rows("import"), package, version)
    ]


def often_imported() -> list[str]:
    """The packages that most code uses."""
    return list(dict.fromkeys(row["package"] for row in read_rows("modules.csv")))


def basic_modules() -> list[str]:
    """Those that code takes for granted, since nearly any environment had them."""
    return [row["module"] for row in read_rows("modules.csv") if row["basic"]]


def known_breaks(name: str, package: str, version: Version) -> str:
    """The source, if a release has the name and refuses what is done with it."""
    for row in read_rows("refused-calls.csv"):
        is_about = (row["call"], row["package"]) == (name, package)
        if is_about and SpecifierSet(row["releases"]).contains(version, prereleases=True):
            return f"recorded: {row['source']}"
    return ""
