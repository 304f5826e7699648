"""Requirements such as `conda:pytorch=2.5`. It needs the conda extra."""

import re

import rattler
from rattler.exceptions import InvalidMatchSpecError

from cudalock.errors import BadInput
from cudalock.model.conda import SUBDIRS, CondaRequirement
from cudalock.model.ecosystems import CONDA
from cudalock.urls import public_channel

_EXAMPLES = "examples: conda:pytorch, conda:python=3.11, 'conda:numpy>=1.26,<2', conda:nvidia::cuda"
_SUBDIR = re.compile(f"/({'|'.join([*SUBDIRS.values(), 'noarch'])})$")


def parse_conda(text: str) -> CondaRequirement:
    """Raises `BadInput`."""
    text = public_channel(text)
    channel, _, spec = (part.strip() for part in text[len(CONDA) :].rpartition("::"))

    def invalid(reason: str, hint: str = _EXAMPLES) -> BadInput:
        return BadInput(f"{text!r} is not a valid requirement: {reason}", hints=[hint])

    if re.search(r"://|\.(conda|tar\.bz2)$|\b(channel|url)=", spec):
        raise invalid("it names a file or a place", "write it as CHANNEL::NAME=VERSION=BUILD")
    try:
        parsed = rattler.MatchSpec(spec)
    except InvalidMatchSpecError as error:
        raise invalid(str(error).partition("\n")[0]) from error
    version, build = parsed.version or "", parsed.build or ""
    if " " in build or not re.search(r"^$|[\d*]", version + build):
        raise invalid("what follows its name is not a version and a build")
    name = parsed.name.as_package_name()
    assert name
    if name.normalized.startswith("__"):
        raise invalid("that describes a host", "use --driver, --gpu and --glibc")
    is_bare = str(parsed) in (name.normalized, f"{name.normalized} *")
    return CondaRequirement(
        name.normalized, "" if is_bare else spec, _SUBDIR.sub("", channel), version, build
    )
