"""Whether one release has a method or takes a call that has failed, read from its code."""

import ast
import re
from functools import partial

from cudalock.binary.members import Archive
from cudalock.logs.uses import Failed, FailedUse
from cudalock.model.metadata import BadMetadata
from cudalock.pysource.definitions import Definitions, Homes, list_homes
from cudalock.pysource.exports import class_members, signature_of
from cudalock.pysource.python_code import CODE_READERS
from cudalock.solve.imports.nearest import UNREAD, Served
from cudalock.solve.offers.releases import Release
from cudalock.sources.repository import Repository

UNSET = "unset"
"""It is an attribute, which an object may not have been given yet."""
# The decorators of scikit-learn and librosa that let a keyword still be given by position.
_ALLOWS_POSITIONS = re.compile(r"deprecate_positional")


def homes_in(release: Release, repository: Repository) -> Homes:
    def read() -> Homes:
        try:
            with repository.open(release.sample) as archive:
                return list_homes(archive)
        except BadMetadata:
            return {}

    found: Homes = repository.remember(f"python-homes-{CODE_READERS}", release.sample, read)
    return found


def served(use: FailedUse, release: Release, likely: Homes, repository: Repository) -> Served:
    """`likely` has where another release defines each name. Raises `NoAnswer`."""
    try:
        with repository.open(release.sample) as archive:
            return _in_archive(use, archive, partial(homes_in, release, repository), likely)
    except BadMetadata:
        return Served(False, frozenset([UNREAD]))


def _in_archive(use: FailedUse, archive: Archive, homes: partial[Homes], likely: Homes) -> Served:
    definitions, method = Definitions(archive, homes, likely), use.name.partition(".")[2]
    if not definitions.named(use.top) and use.top in homes():  # It is for a later Python.
        return Served(False, frozenset([UNREAD]))
    if use.how is Failed.MEMBER:
        having = [c for c in definitions.lineage(use.top) if method in class_members(c, {})]
        is_method = any(getattr(n, "name", "") == method for c in having for n in c.body)
        return Served(bool(having), frozenset([UNSET] if having and not is_method else []))
    functions = [] if method else definitions.named(use.top)
    for owner in definitions.lineage(use.top) if method else ():
        own = [n for n in owner.body if isinstance(n, ast.FunctionDef) and n.name == method]
        fields = (ast.unparse(n.target) for n in owner.body if isinstance(n, ast.AnnAssign))
        if method == "__init__" and not own and use.argument in fields:  # It is a dataclass.
            return Served(use.how is Failed.KEYWORD)
        functions += own
        # Any other keyword goes on to the next class.
        if own and not (use.how is Failed.KEYWORD and own[-1].args.kwarg):
            break
    calls = [_call(use, each) for each in functions if isinstance(each, ast.FunctionDef)]
    return max(calls, default=Served(False))


def _call(use: FailedUse, function: ast.FunctionDef) -> Served:
    signature = signature_of(function)
    if use.how is Failed.TOO_FEW:
        return Served(use.argument not in signature.required, required=len(signature.required))
    if use.how is Failed.TOO_MANY:
        has_room = signature.takes_more[0] or len(signature.positional) >= int(use.argument)
        return Served(has_room or any(map(_ALLOWS_POSITIONS.search, signature.decorators)))
    # A keyword that is on its way out is often spelled in a decorator, or taken from `**kwargs`.
    parts = [function] if function.args.kwarg else function.decorator_list
    texts = (n.value for part in parts for n in ast.walk(part) if isinstance(n, ast.Constant))
    return Served(use.argument in signature.by_keyword or use.argument in texts)
