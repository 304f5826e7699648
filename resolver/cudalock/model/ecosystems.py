"""The names of packages outside Python, such as `cargo:tch`."""

from typing import Self

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

CONDA = "conda:"
TORCH = "torch"
"""Code names it only for what is libtorch's own: its ABI, its builds and PyTorch's index."""
TRITON = "triton"
LIBTORCH = "native:libtorch"
CUDA_RUNTIME = "native:cuda"
"""The toolkit that Julia's packages are told to download."""


def is_foreign(name: str) -> bool:
    return ":" in name


def is_conda(name: str) -> bool:
    return name.startswith(CONDA)


def key_name(name: str) -> str:
    """A foreign name was given its one spelling when it was parsed."""
    return name if is_foreign(name) else canonicalize_name(name)


class ForeignRequirement(Requirement):
    """A name that PEP 508 has no room for, with a specifier."""

    def __init__(self, name: str, specifier: SpecifierSet) -> None:
        super().__init__("placeholder")
        self.name, self.specifier = name, specifier

    def __copy__(self) -> Self:
        return type(self)(self.name, self.specifier)
