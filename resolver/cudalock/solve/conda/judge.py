"""Whether a conda package suits the target: the rules for wheels, and what it declares."""

import re
from collections.abc import Iterator
from dataclasses import replace

from packaging.version import Version

from cudalock.facts import conda as facts
from cudalock.facts.conda import FRAMEWORKS, Role
from cudalock.facts.packages import has_library_needs, library_needs
from cudalock.facts.toolkits import toolkit_for
from cudalock.host import rules
from cudalock.model.causes import Cause, Verdict
from cudalock.model.conda import as_pep440
from cudalock.model.ecosystems import CONDA
from cudalock.model.host import Gpu, Host, Python
from cudalock.model.needs import Needs
from cudalock.model.problems.releases import OtherCuda, WithoutCuda
from cudalock.model.request import Request
from cudalock.solve.conda.virtual import CODES, Virtual
from cudalock.solve.offers.gpu import cuda_choice
from cudalock.sources.conda import records as records
from cudalock.sources.conda.channels import Record
from cudalock.sources.conda.packages import CondaPackages
from cudalock.sources.conda.records import Chosen, cuda_of, has, name_of, role_of


class Judge:
    def __init__(self, request: Request, host: Host, packages: CondaPackages) -> None:
        self._request = request
        self._host = host
        self._packages = packages
        self.choice = cuda_choice(request, host)
        self.use_gpu = not (self.choice and self.choice.is_cpu)
        self.has_gpu = self.use_gpu and bool(self.choice or host.is_gpu_target)
        """False also where there is no target, and no GPU here."""
        self.virtual = Virtual(host, has_gpu=self.has_gpu)
        allowed = {entry.partition(":")[0] for entry in request.allow.entries}
        self.waived = [
            n for n, code in CODES.items() if code in allowed and n in self.virtual.versions
        ]
        """The virtual packages that some allowance is about, which only `verdict` can apply."""
        self._read: dict[tuple[object, ...], Needs] = {}
        self._verdicts: dict[str, Verdict] = {}

    def has_rules_for(self, name: str) -> bool:
        """Returns whether `verdict` may rule out more of a package than the virtual packages do."""
        is_observed = any(seen.package == CONDA + name for seen in self._request.observed)
        is_known = name in facts.roles() or name == "python" or has_library_needs(CONDA + name)
        return is_known or is_observed or bool(self.waived)

    def verdict(self, record: Record) -> Verdict:
        if record.url not in self._verdicts:
            name, version = CONDA + name_of(record), str(record.version)
            verdict = Verdict(tuple(self._choice_causes(record)))
            if needs := self.needs(record):
                verdict |= rules.judge(name, version, needs, self._host, use_gpu=self.has_gpu)
            said = {each.code for each in verdict.causes}
            declared = (each for each in self.virtual.causes(record) if each.code not in said)
            seen = (each.cause for each in self._request.observed if each.rules_out(name, version))
            verdict |= Verdict((*declared, *seen))
            self._verdicts[record.url] = verdict.allowing(self._request.allow, name)
        return self._verdicts[record.url]

    def needs(self, record: Record) -> Needs | None:
        """Returns what a record asks of any host and does not declare."""
        role, version = role_of(record), as_pep440(str(record.version))
        source = f"declared: {record.file_name}"
        if name_of(record) == "python" and self._host.musl:
            return Needs(glibc=Version("2"), source=source)
        if not (role and (cuda := cuda_of(record))):
            return library_needs(CONDA + name_of(record), version) if version else None
        if role is not Role.TORCH:
            return Needs(runtime=cuda, source=source)
        known = version and facts.torch_needs(
            records.channel_of(record), version, record.subdir, cuda
        )
        return known or self._read.get(_kin(record)) or Needs(cuda, source=source)

    def is_doubtful(self, record: Record) -> bool:
        """Returns whether it is a libtorch with unknown kernels, and a CUDA older than a GPU."""
        needs = self.needs(record) if role_of(record) is Role.TORCH else None
        return bool(self.has_gpu and needs and not needs.kernels and self.newer_gpus(record))

    def newer_gpus(self, record: Record) -> list[Gpu]:
        """Returns the host's GPUs that are of a later generation than its CUDA knows."""
        toolkit = toolkit_for(cuda) if (cuda := cuda_of(record)) else None
        if not toolkit or toolkit.cuda != cuda:
            return []
        gpus, newest = dict.fromkeys(self._host.gpus or ()), toolkit.newest_gpu.major
        return [gpu for gpu in gpus if gpu.capability and gpu.capability.major > newest]

    def learn(self, chosen: Chosen) -> bool:
        """Read a libtorch whose kernels are not recorded, and say whether there was one."""
        holder = records.libtorch_holder(chosen)
        needs = holder and self.needs(holder)
        is_of_use = self._host.is_linux and any(gpu.capability for gpu in self._host.gpus or ())
        if not (holder and needs and self.has_gpu and is_of_use):
            return False
        if needs.kernels or _kin(holder) in self._read:
            return False
        build = self._packages.torch_build(records.as_file(holder), needs.cuda)[0]
        self._read[_kin(holder)] = Needs(needs.cuda, build.needs.kernels, source=build.needs.source)
        self._verdicts.clear()
        return True

    def _choice_causes(self, record: Record) -> Iterator[Cause]:
        role, choice = role_of(record), self.choice
        if not (role and self.has_gpu):
            return
        if role in FRAMEWORKS and not records.is_for_gpus(record):
            yield has(record, WithoutCuda())
        elif choice and (cuda := cuda_of(record)):
            # A runtime may be a later minor release than the one that a pinned build names.
            is_exact = role is Role.TORCH or (role is Role.RUNTIME and self._request.cuda)
            if not (choice if is_exact else replace(choice, minor=None)).admits(cuda):
                yield has(record, OtherCuda(choice, f"CUDA {cuda}", role is Role.RUNTIME))


def python_of(record: Record) -> Python | None:
    """Returns a record's Python, or None if it is older than 3.7 or not CPython."""
    version = re.match(r"3\.(\d+)(?:\.(\d+))?", str(record.version))
    if not version or int(version[1]) < 7 or re.search("pypy|graalpy", str(record.build)):
        return None
    is_free = bool(re.search(r"_cp\d+t$", str(record.build)))
    return Python(int(version[1]), int(version[2] or 0), is_free)


def _kin(record: Record) -> tuple[object, ...]:
    """Returns what builds with the same kernels share, be they pytorch's or libtorch's."""
    boards = (spec for spec in record.depends if spec.startswith("arm-variant"))
    return record.channel, record.subdir, str(record.version), cuda_of(record), *boards
