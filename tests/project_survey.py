"""How often a quiet project passes its own tests, after `cudalock sync` and after uv's install.

It draws source releases of 2020 to 2025 by a seed, and commits each to a repository with the date
of its upload. That runs the packages' code, the tests with no network. Each result is a file in
RESULTS, so a run resumes. It needs Linux, git, and Python 3.8 to 3.12 on PATH.
"""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import suppress
from itertools import islice
from pathlib import Path

from packaging.utils import canonicalize_name
from packaging.version import Version

from benchmarks import quick_part, releases
from cudalock.facts.gpus import find_gpu
from cudalock.facts.torch import pypi_builds
from cudalock.host.rules import judge
from cudalock.model.cuda import DriverVersion
from cudalock.model.host import Host, Python

TOOLS = Path(sys.executable).parent
UV = TOOLS / "uv"
DRIVER = "580.65.06"
GPUS = {"a100": "A100", "rtx5090": "RTX 5090"}
COLUMNS = (*GPUS, "uv", "uv-dated")
STEP_SECONDS, TESTS_SECONDS, TEST_SECONDS = 900, 240, 30
TIMED_OUT = 124
MIN_FREE_BYTES = 30 << 30
# Of a test function's outcomes, the one that comes last here stands.
OUTCOMES = ("planned", "skipped", "passed", "slow", "failed")
PYTEST = (
    *("-m", "pytest", "-p", "quick_part", "-q", "-o", "addopts=", "-o", "filterwarnings="),
    *("--tb=short", "--disable-warnings"),
)
TEST_VARIABLES = {
    "PYTHONHASHSEED": "0",
    "MPLBACKEND": "agg",
    "JAX_PLATFORMS": "cpu",  # Its CUDA plugin raises where there is no GPU.
    "OMP_NUM_THREADS": "1",
}


class Failed(Exception):
    pass


class Trial:
    """One column's try at one release, in a new copy. `result` has what it has found so far."""

    def __init__(self, release, scratch):
        self.release, self.scratch = release, scratch
        self.project = releases.checked_out(release, scratch)
        self.python = self.project / ".venv/bin/python"
        self.result, self.printed = {"tests": {}}, ""

    def run(self, *command, good=(0,), seconds=STEP_SECONDS, **more):
        """Returns the exit status and the output. Raises `Failed` unless the status is good."""
        variables = os.environ | {"HF_HUB_OFFLINE": "1", "VIRTUAL_ENV": ""} | more
        with tempfile.TemporaryFile("w+", errors="replace") as sink:
            process = subprocess.Popen(
                command,
                cwd=self.project,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=sink,
                process_group=0,
            )
            try:
                status = process.wait(seconds)
            except subprocess.TimeoutExpired:
                status = TIMED_OUT
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            sink.seek(0)
            output = sink.read()
        self.printed += f"$ {' '.join(map(str, command))}\n{output}[exit {status}]\n"
        if good and status not in good:
            raise Failed(f"exit {status}: {' '.join(output.split())[-400:]}")
        return status, output

    def lock(self, *command):
        start = time.monotonic()
        try:
            self.run(*command)
        finally:
            self.result["lock_seconds"] = round(time.monotonic() - start, 1)

    def with_cudalock(self, program, gpu, other):
        """`other` is the result for another GPU, which stands if the lock is the same."""
        host = ["--cuda=cpu"] if self.release.cpu else [f"--driver={DRIVER}", f"--gpu={gpu}"]
        self.lock(program, "resolve", *host)
        self.result["pins"] = pins_of(self.project)
        if other.get("pins") == self.result["pins"]:
            self.result = other | {"lock_seconds": self.result["lock_seconds"]}
            return
        self.result["exit"], _ = self.run(program, "sync", *host, good=(0, 3))
        self.test()

    def with_uv(self, python, *more):
        self.run(UV, "venv", "--no-project", "--python", python)
        command = (UV, "pip", "install", "--python", self.python, *more)
        try:
            self.lock(*command, "--dry-run", *self.release.install)
            self.run(*command, *self.release.install)
        except Failed:  # An old build backend cannot make an editable wheel.
            copied = [each for each in self.release.install if each != "-e"]
            self.lock(*command, "--dry-run", *copied)
            self.run(*command, *copied)
        self.test()

    def add_tools(self):
        pip = (UV, "--no-config", "--quiet", "pip")
        listed = json.loads(self.run(*pip, "list", "--format=json", "-p", self.python)[1])
        installed = {canonicalize_name(each["name"]): each["version"] for each in listed}
        python = self.run(self.python, "-V")[1].split()[-1]
        self.result |= {"python": python, "installed": installed}
        (pins := self.scratch / "pins.txt").write_text("\n".join(map("==".join, installed.items())))
        tools = tools_of(self.release)
        if lacking := [each for each in tools if each.partition("<")[0] not in installed]:
            self.run(*pip, "install", "-p", self.python, "-c", pins, *lacking)

    def test(self):
        self.add_tools()
        (plugins := self.scratch / "plugins").mkdir()
        shutil.copy(quick_part.__file__, plugins)
        (log := self.scratch / "outcomes").touch()
        is_whole = self.release.is_named
        status, output = self.run(
            *("unshare", "-rn", self.python, *PYTEST),
            f"--timeout={0 if is_whole else TEST_SECONDS}",
            *("--continue-on-collection-errors", *self.release.tests),
            good=(),
            seconds=STEP_SECONDS if is_whole else TESTS_SECONDS,
            PATH=f"{self.python.parent}{os.pathsep}{os.environ['PATH']}",
            PYTHONPATH=str(plugins),
            **TEST_VARIABLES,
            QUICK_PART_LOG=str(log),
            QUICK_PART_WHOLE="1" * is_whole,
        )
        self.result |= {"tests": outcomes(log.read_text(), status), "pytest_exit": status}
        if status:
            errors = [line for line in output.splitlines() if line.startswith("E  ")]
            self.result["error"] = " ".join((errors or [output[-300:]])[-1].split())[:300]


def pins_of(project):
    """Returns the lock's Pythons, and then its packages."""
    lock = tomllib.loads((project / "pylock.toml").read_text())
    pins = [f"{each['name']}=={each.get('version', '')}" for each in lock["packages"]]
    return [lock.get("requires-python"), *pins]


def tools_of(release):
    # pytest 8 came in January 2024, and no longer calls nose's `setup` methods.
    return [
        "pytest<8" if release.uploaded < "2024" else "pytest<9",
        "pytest-timeout",
        *release.tools,
    ]


def outcomes(log, status):
    """Each test function's outcome. One that was not reached is slow, unless pytest crashed."""
    rows = sorted(map(json.loads, log.splitlines()), key=lambda row: OUTCOMES.index(row[1]))
    unreached = "slow" if status == TIMED_OUT else "failed"
    return {name: unreached if outcome == "planned" else outcome for name, outcome, _ in rows}


def tried(release, column, options):
    if shutil.disk_usage(options.results).free < MIN_FREE_BYTES:
        subprocess.run([UV, "cache", "clean", "--quiet"], check=False)
    with tempfile.TemporaryDirectory(prefix="work-", dir=options.results) as scratch:
        trial = Trial(release, Path(scratch))
        try:
            if column in GPUS:
                other = saved(options.results / release.id).get("a100", {})
                trial.with_cudalock(options.cudalock, GPUS[column], other)
            elif column == "uv":
                trial.with_uv(sys.executable)
            else:  # A venv of those days had setuptools.
                trial.with_uv(release.python, f"--exclude-newer={release.uploaded}", "setuptools")
        except Failed as error:
            trial.result["error"] = str(error)
    return trial.result, trial.printed


def saved(folder):
    paths = {column: folder / f"{column}.json" for column in COLUMNS}
    return {column: json.loads(path.read_text()) for column, path in paths.items() if path.exists()}


def verdicts(results):
    """Whether each column passes all that any passes. A test that is slow in one counts in none."""

    def having(outcome, *columns):
        return {name for each in columns for name, got in each["tests"].items() if got == outcome}

    wanted = having("passed", *results.values()) - having("slow", *results.values())
    if not wanted:
        return {}
    return {column: wanted <= having("passed", result) for column, result in results.items()}


def runs_on(result, gpu):
    """Whether the torch that a column got, if any, runs on that GPU."""
    if not (version := result.get("installed", {}).get("torch")):
        return True
    builds = pypi_builds()
    build = builds[max(each for each in builds if each <= Version(version))]
    host = Host(
        name=gpu,
        platform="linux-x86_64",
        python=Python.parse(result["python"]),
        driver=DriverVersion.parse(DRIVER),
        gpus=(find_gpu(gpu),),
    )
    return not judge("torch", version, build.needs, host, use_gpu=True).causes


def judged(release, results):
    """For each column that ran, the GPUs on which it passes, with "cpu" if its tests pass."""
    passes = verdicts(results)
    if release.is_named:
        passes = {column: each.get("pytest_exit") == 0 for column, each in results.items()}
    return {
        column: ["cpu", *(gpu for gpu in GPUS.values() if runs_on(results[column], gpu))] * is_good
        for column, is_good in passes.items()
    }


def show(release, results, places):
    print(f"{release.id} of {release.uploaded[:10]}{'' if places else ': no test passes'}")
    for column, result in results.items():
        passed = list(result["tests"].values()).count("passed")
        torch = result.get("installed", {}).get("torch")
        facts = [f"{passed} of {len(result['tests'])}", f"locked in {result.get('lock_seconds')} s"]
        facts += [f"Python {result['python']}"] if "python" in result else []
        facts += [f"torch {torch}"] if torch else []
        facts += [f"no kernels for {gpu}" for gpu in GPUS.values() if not runs_on(result, gpu)]
        verdict = "pass" if places.get(column) else f"FAIL {result.get('error', '')[-160:]}"
        print(f"  {column:9}{', '.join(facts)}: {verdict}", flush=True)


def summarise(rows):
    possible = [(results, places) for results, places in rows if places]
    print(f"\nOf {len(rows)} releases, {len(possible)} can pass at all.")
    for column in COLUMNS:
        if own := [(each[column], places[column]) for each, places in possible if column in each]:
            gpus = [GPUS[column]] if column in GPUS else GPUS.values()
            counts = (f"{sum(on in good for _, good in own)} on {on}" for on in ("cpu", *gpus))
            seconds = statistics.median(result.get("lock_seconds", 0) for result, _ in own)
            print(f"{column:9}of {len(own)}: {', '.join(counts)}; median lock {seconds:.1f} s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS")
    parser.add_argument("--list", choices=releases.LISTS, default="tuning")
    parser.add_argument("--cases", type=Path, metavar="FILE", help="in place of a list")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=44)
    parser.add_argument("--only", action="append", metavar="NAME", help="the start of an id")
    parser.add_argument(
        "--columns", nargs="*", choices=COLUMNS, default=COLUMNS, help="with none, only report"
    )
    parser.add_argument("--again", action="store_true", help="forget those columns' results")
    parser.add_argument("--cudalock", default=TOOLS / "cudalock", metavar="PROGRAM")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that it ends what it started.
    options.results = options.results.resolve()
    (sdists := options.results / "sdists").mkdir(parents=True, exist_ok=True)
    if options.cases:
        chosen = releases.named(options.cases, sdists)
    else:
        chosen = islice(releases.drawn(options.list, options.seed, sdists), options.count)
    rows = []
    for release in (each for each in chosen if each.id.startswith(tuple(options.only or [""]))):
        (folder := options.results / release.id).mkdir(exist_ok=True)
        for column in options.columns if options.again else ():
            (folder / f"{column}.json").unlink(missing_ok=True)
        for column in (each for each in options.columns if each not in saved(folder)):
            result, printed = tried(release, column, options)
            (folder / f"{column}.log").write_text(printed)
            (folder / f"{column}.json").write_text(json.dumps(result, indent=1))
        rows.append((results := saved(folder), judged(release, results)))
        show(release, *rows[-1])
    summarise(rows)


if __name__ == "__main__":
    main()
