"""Source releases that ship their own tests, drawn by a seed and made into quiet projects."""

import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import suppress
from itertools import chain, zip_longest
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version
from pypi_simple import ACCEPT_JSON_ONLY, NoSuchProjectError, PyPISimple

from cudalock.sources.build.sdists import unpack

# Each list has three groups, which are drawn from in turn: the users of torch, those of JAX or
# TensorFlow followed by data packages, and more data packages.
LISTS = {
    "tuning": (
        """skorch torchmetrics gpytorch pyro-ppl tianshou torch-optimizer kornia torchio opacus
        entmax torchsde pytorch-tabnet timm peft""",
        """optax chex jmp keras-applications tensorflow-hub dm-env mlxtend pingouin
        category-encoders""",
        """yellowbrick lifelines emcee pyod imbalanced-learn mizani petl arviz tsfresh pandera""",
    ),
    "report": (
        """botorch linear-operator pytorch-ignite captum pytorch-pfn-extras pfrl e3nn geoopt
        torchinfo pytorch-msssim torch-audiomentations asteroid-filterbanks julius nflows zuko
        sbi pomegranate torchdiffeq pytorch-lightning lightly monai pykeen deepecho
        segmentation-models-pytorch sentence-transformers spandrel torcheval tensordict
        torchtuples pycox pytorch-optimizer backpack-for-pytorch geotorch
        torchlayers piq sb3-contrib adabelief-pytorch torchsnooper
        curvlinops-for-pytorch unfoldNd pytorch-crf tensorly-torch qpth""",
        """flax distrax rlax jraph numpyro jaxopt blackjax ott-jax scikeras gpflow spektral
        tf2onnx keras-nlp tensorflow-model-optimization jaxlie flowmc e3nn-jax kfac-jax
        dm-pix mctx larq tf-explain keras-tcn adapt deepxde copulas rdt sdmetrics woodwork
        featuretools pyjanitor""",
        """scikit-optimize umap-learn pynndescent feature-engine eli5 sklearn-pandas patsy
        formulaic plotnine missingno nilearn nibabel pint-pandas xarray geopandas mapclassify
        kmodes mapie skops skrub prince hyperopt cma salib lmfit corner pyts tslearn stumpy
        scikit-posthocs mir-eval resampy pydmd tensorly sparse flox upsetplot dython
        scikit-lego fairlearn""",
    ),
}
YEARS = range(2020, 2026)
MAX_SDIST_BYTES = 20 << 20
TRIES_PER_PACKAGE = 3
TEST_FILES = 4
MAX_TEST_FILE_BYTES = 30_000
# What tests import or ask for, and the package that has it.
HELPERS = {
    "absl": "absl-py",
    "expecttest": "expecttest",
    "flaky": "flaky",
    "hypothesis": "hypothesis",
    "mock": "mock",
    "mocker": "pytest-mock",
    "nose": "pynose",
    "parameterized": "parameterized",
    "pytest_cases": "pytest-cases",
    "pytest_lazyfixture": "pytest-lazy-fixture",
    "testfixtures": "testfixtures",
}
_IMPORT = re.compile(r"^(?:import|from) (\w+)", re.MULTILINE)
_DECLARING = ("*require*.txt", "require*/*", "setup.py", "setup.cfg", "*.toml", "Pipfile", "*.lock")
_ELSEWHERE = re.compile(
    r"^[^#\n]*(git\+|@ *https?:|\bgit *= *\"|download\.pytorch\.org|index-url|find[-_]links"
    r"|dependency_links *= *\[?\s*['\"h]|poetry\.source|uv\.index|pdm\.source)|^(-[fi] |https?:)",
    re.MULTILINE,
)


class Release(NamedTuple):
    id: str
    archive: str
    version: str
    uploaded: str
    python: str
    """One of its time, for uv alone."""
    install: list
    """uv's arguments."""
    tests: list
    """pytest's arguments."""
    tools: list
    is_named: bool = False
    """Whether a file of cases chose its tests, which then all run and must all pass."""
    cpu: bool = False


def drawn(which, seed, folder):
    """Returns one release of each package that has a suitable one. `folder` remembers them."""
    chance = random.Random(seed)
    groups = [chance.sample(names := group.split(), len(names)) for group in LISTS[which]]

    def releases(names):
        for name in names:
            if not (path := folder / f"{name}-{seed}.json").exists():
                path.write_text(json.dumps(_draw(name, random.Random(f"{seed} {name}"), folder)))
            if fields := json.loads(path.read_text()):
                yield Release(*fields)

    return filter(None, chain.from_iterable(zip_longest(*map(releases, groups))))


def named(cases, folder):
    """Yields the releases of a TOML file's `case` tables."""
    for case in tomllib.loads(cases.read_text())["case"]:
        name, _, version = case["release"].partition("==")
        file = next(file for file in _sdists(name) if Version(file.version) == Version(version))
        with tempfile.TemporaryDirectory() as scratch:
            project = unpack(archive := _fetched(file, folder), Path(scratch))
            tests = shlex.split(case["tests"])
            yield _release(file, archive, project, tests)._replace(
                id=case["id"],
                python=case.get("python") or python_of(file),
                install=shlex.split(case.get("install", "-e .")),
                tools=sorted({*case.get("tools", ()), *helpers_of(project, tests)}),
                is_named=True,
                cpu=case.get("cpu", False),
            )


def _sdists(name):
    files = []
    with PyPISimple(accept=ACCEPT_JSON_ONLY) as index, suppress(NoSuchProjectError):
        files = index.get_project_page(name).packages
    return [file for file in files if file.package_type == "sdist" and file.upload_time]


def _fetched(file, folder):
    if not (path := folder / file.filename).exists():
        with PyPISimple() as index:
            index.download_package(file, path)
    return path


def _draw(name, chance, folder):
    """A year is drawn first, so that one with many releases counts no more than another."""
    years = {}
    for file in _sdists(name):
        is_final = re.fullmatch(r"[\d.]+(post\d+)?", file.version or "") and not file.is_yanked
        if is_final and file.upload_time.year in YEARS and (file.size or 0) < MAX_SDIST_BYTES:
            years.setdefault(file.upload_time.year, []).append(file)
    for year in chance.sample(sorted(years), min(len(years), TRIES_PER_PACKAGE)):
        file = chance.choice(years[year])
        with tempfile.TemporaryDirectory() as scratch:
            project = unpack(archive := _fetched(file, folder), Path(scratch))
            if not needs_other_hosts(project) and (tests := quick_files(project, chance)):
                return _release(file, archive, project, tests)
        archive.unlink()
    return None


def _release(file, archive, project, tests):
    more = ["-r", "requirements.txt"] if (project / "requirements.txt").exists() else []
    return Release(
        f"{file.project}-{file.version}",
        str(archive),
        file.version,
        file.upload_time.isoformat(timespec="seconds"),
        python_of(file),
        ["-e", ".", *more],
        tests,
        helpers_of(project, tests),
    )


def python_of(file):
    """The newest Python that was over a year old when the year began, or the nearest allowed.

    It is never older than 3.8.
    """
    usual, allowed = file.upload_time.year - 2013, SpecifierSet(file.requires_python or "")
    minors = sorted(range(8, 14), key=lambda minor: abs(minor - usual))
    return f"3.{next((minor for minor in minors if f'3.{minor}.99' in allowed), minors[0])}"


def needs_other_hosts(project):
    files = (path for pattern in _DECLARING for path in project.glob(pattern) if path.is_file())
    return any(_ELSEWHERE.search(_text(path)) for path in files)


def quick_files(project, chance):
    """A few small test files, which import only what the main code does and known helpers."""
    texts = {path.relative_to(project): _text(path) for path in sorted(project.rglob("*.py"))}
    known = {"pytest", *HELPERS, *sys.stdlib_module_names}
    for path, text in texts.items():
        known |= {path.stem, *path.parts}
        if not re.search(r"test|example|docs?/|benchmark", path.as_posix()):
            known.update(_IMPORT.findall(text))
    fitting = [
        path.as_posix()
        for path, text in texts.items()
        if re.fullmatch(r"test_.+|.+_test", path.stem) and "def test" in text
        if len(text) < MAX_TEST_FILE_BYTES and known.issuperset(_IMPORT.findall(text))
    ]
    return sorted(chance.sample(fitting, min(len(fitting), TEST_FILES)))


def helpers_of(project, tests):
    files = [*(project / each for each in tests if each.endswith(".py"))]
    text = "\n".join(map(_text, [*files, *project.rglob("conftest.py")]))
    words = {*_IMPORT.findall(text), *re.findall(r"\bmocker\b", text)}
    return sorted(package for word, package in HELPERS.items() if word in words)


def _text(path):
    return path.read_text(encoding="utf-8", errors="replace")


def checked_out(release, scratch):
    """Returns a new repository with one commit, of the day of the upload, tagged as the release."""
    project = Path(shutil.move(unpack(Path(release.archive), scratch / "sdist"), scratch / "work"))
    for path in list(project.rglob("environment*.y*ml")):  # It may name any conda channel.
        path.unlink()
    author = {"NAME": "Survey", "EMAIL": "survey@example.org", "DATE": release.uploaded}
    variables = {f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in author.items()}
    for step in ("init -q", "add -Af", "commit -qm Release", f"tag v{release.version}"):
        command = ["git", *step.split()]
        subprocess.run(
            command, cwd=project, env=os.environ | variables, check=True, capture_output=True
        )
    return project
