"""Driver versions, CUDA versions, compute capabilities and kernel targets.

Every `parse` raises `ValueError` with a message fit to show.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

_BULK_SHARE = 0.2


@dataclass(frozen=True, order=True)
class _MajorMinor:
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class CudaVersion(_MajorMinor):
    """A CUDA runtime or toolkit release, such as 12.8."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"([0-9]{1,2})\.([0-9]{1,2})(\.[0-9]+)?", text.strip())
        if not match:
            raise ValueError(f"{text!r} is not a version of the form 12.8")
        return cls(int(match[1]), int(match[2]))

    @classmethod
    def of_variant(cls, variant: str) -> Self | None:
        """The version that a label such as `cu118` names, or None for any other label."""
        match = re.fullmatch(r"cu([0-9]{1,2})([0-9])", variant)
        return cls(int(match[1]), int(match[2])) if match else None


def is_variant(label: str) -> bool:
    """Whether a local version names a build of the torch family: `cpu`, or one such as `cu118`."""
    return label == "cpu" or CudaVersion.of_variant(label) is not None


def other_accelerator(label: str) -> str:
    """`ROCm 6.2` or `XPU` for a local version such as `rocm6.2` or `xpu`, and otherwise nothing."""
    if match := re.search(r"(?:^|\.)rocm(\d+\.\d+)?", label):
        return f"ROCm {match[1] or ''}".strip()
    return "XPU" if re.search(r"(?:^|\.)xpu", label) else ""


class Capability(_MajorMinor):
    """A GPU's compute capability, such as 8.9."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(
            r"([0-9]{1,2})\.([0-9])|(?:sm|compute)[_-]?([0-9]{1,2})([0-9])[af]?",
            text.strip().lower(),
        )
        if not match:
            raise ValueError(f"{text!r} is not a compute capability such as 8.9")
        return cls(int(match[1] or match[3]), int(match[2] or match[4]))


@dataclass(frozen=True, order=True)
class Arch:
    """What a kernel was compiled for. The suffix is empty, `a` (exact) or `f` (family)."""

    capability: Capability
    suffix: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        suffix = text[-1:] if text.endswith(("a", "f")) else ""
        return cls(Capability.parse(text.removesuffix(suffix)), suffix)

    def __str__(self) -> str:
        return f"{self.capability}{self.suffix}"


@dataclass(frozen=True)
class Kernels:
    """The targets of one piece of GPU code: machine code (SASS) and PTX for the JIT."""

    sass: tuple[Arch, ...] = ()
    ptx: tuple[Arch, ...] = ()

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read the form that `str` gives: `8.0 9.0a ptx:9.0`."""
        words = text.split()
        return cls(
            tuple(sorted(Arch.parse(word) for word in words if not word.startswith("ptx:"))),
            tuple(sorted(Arch.parse(word[4:]) for word in words if word.startswith("ptx:"))),
        )

    @classmethod
    def union(cls, parts: Iterable["Kernels"]) -> Self:
        """Targets that a GPU can run exactly when it can run those of some part."""
        parts = list(parts)
        return cls(
            tuple(sorted({arch for part in parts for arch in part.sass})),
            tuple(sorted({arch for part in parts for arch in part.ptx})),
        )

    @property
    def is_specialised(self) -> bool:
        return all(arch.suffix for arch in (*self.sass, *self.ptx))

    def __str__(self) -> str:
        return " ".join([*map(str, self.sass), *(f"ptx:{arch}" for arch in self.ptx)])


def bulk(containers: Mapping[Kernels, int]) -> tuple[Kernels, ...]:
    """The target sets of most of a library's code, given how many containers have each.

    Rarer sets are special kernels that a library picks only on the GPUs they suit.
    """
    total = sum(containers.values())
    return tuple(kernels for kernels, count in containers.items() if count >= total * _BULK_SHARE)


@dataclass(frozen=True)
class DriverVersion:
    """An NVIDIA driver version, kept as written because `535.183.01` has a leading zero."""

    text: str

    @classmethod
    def parse(cls, text: str) -> Self:
        if not re.fullmatch(r"[1-9][0-9]{2,3}(\.[0-9]{1,3}){0,2}", text.strip()):
            raise ValueError(f"{text!r} is not a driver version such as 535.183.01")
        return cls(text.strip())

    @property
    def parts(self) -> tuple[int, ...]:
        return tuple(map(int, self.text.split(".")))

    @property
    def branch(self) -> int:
        return self.parts[0]

    def reaches(self, floor: "DriverVersion") -> bool:
        """Whether this is at least `floor`. A bare branch stands for its latest release."""
        return self.parts >= floor.parts[: len(self.parts)]

    def __str__(self) -> str:
        return self.text
