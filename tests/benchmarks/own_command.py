"""How often `sync --test` mends a project that today's releases break, and in how many runs.

The projects are the project survey's. The command runs the quick tests that pass on the project's
own day, with no network. Each result is a file in the results folder, so a run resumes.
"""

import json
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

from packaging.version import Version

import project_survey as survey
from benchmarks import quick_part, releases

CUDALOCK = survey.TOOLS / "cudalock"
HOST = (f"--driver={survey.DRIVER}", "--gpu=A100")
SEARCH_SECONDS = 1200


def command(trial):
    variables = {"PYTHONPATH": trial.scratch, **survey.TEST_VARIABLES}
    variables["QUICK_PART_LOG"] = trial.scratch / "outcomes"
    variables["QUICK_PART_ONLY"] = trial.scratch / "only.json"
    words = ["unshare", "-rn", "env", *(f"{name}={value}" for name, value in variables.items())]
    words += ["python", *survey.PYTEST, f"--timeout={survey.TEST_SECONDS}"]
    return shlex.join(words)


def pins(project):
    return dict(each.split("==") for each in survey.pins_of(project)[1:] if each[-1] != "=")


def synced(trial, passing, *flags):
    (trial.scratch / "only.json").write_text(json.dumps(passing))
    files = sorted({name.partition("::")[0] for name in passing})
    flags = (*flags, f"--test={command(trial)} {shlex.join(files)}")
    start, log = time.monotonic(), trial.scratch / "output.json"
    words = shlex.join([str(CUDALOCK), "sync", "--json", *HOST, *flags])
    status, _ = trial.run("sh", "-c", f"{words} > {log}", good=(), seconds=SEARCH_SECONDS)
    report = json.loads(log.read_text() or "{}")
    trial.printed += json.dumps(report.get("test", report), indent=1)
    test = {key: report.get("test", {}).get(key) for key in ("passed", "runs", "held")}
    found = {"exit": status, "seconds": round(time.monotonic() - start), **test}
    return found | {"error": report.get("error")}


def on_its_day(trial):
    """Returns the lock of the project's own day, and the tests that pass with it."""
    trial.run(CUDALOCK, "sync", *HOST, good=(0, 3))
    (log := trial.scratch / "outcomes").touch()
    every = f"{command(trial)} --continue-on-collection-errors {shlex.join(trial.release.tests)}"
    status, _ = trial.run(CUDALOCK, "run", "sh", "-c", every, good=(), seconds=survey.TESTS_SECONDS)
    outcomes = survey.outcomes(log.read_text(), status)
    passing = [name for name, outcome in outcomes.items() if outcome == "passed"]
    return {"passing": passing, "lock": (trial.project / "pylock.toml").read_text()}


def with_today(trial, day):
    return synced(trial, day["passing"], "--as-of=today")


def upgraded(trial, day):
    (trial.project / "pylock.toml").write_text(day["lock"])
    before = pins(trial.project)
    upgrade = synced(trial, day["passing"], "--upgrade")
    common = before.keys() & (after := pins(trial.project)).keys()
    moved = sum(Version(after[name]) > Version(before[name]) for name in common)
    return upgrade | {"packages": len(common), "moved": moved}


def result_of(step, release, results, *given):
    """Returns what the step found in a new copy of the project, or nothing if `sync` failed."""
    if not (path := results / f"{release.id}.{step.__name__}.json").exists():
        if shutil.disk_usage(results).free < survey.MIN_FREE_BYTES:
            subprocess.run([survey.UV, "cache", "clean", "--quiet"], check=False)
        with tempfile.TemporaryDirectory(prefix="work-", dir=results) as scratch:
            trial = survey.Trial(release, Path(scratch))
            shutil.copy(quick_part.__file__, trial.scratch)
            with (trial.project / "pyproject.toml").open("a") as file:
                print(f"\n[tool.cudalock]\nrequirements = {survey.tools_of(release)}", file=file)
            try:
                found = step(trial, *given)
            except survey.Failed:
                found = {}
        path.with_suffix(".log").write_text(trial.printed)
        path.write_text(json.dumps(found, indent=1))
    if "runs" in (found := json.loads(path.read_text())):
        outcome = f"exit {found['exit']} after {found['runs']} runs, {found['seconds']} s"
        print(f"{release.id} {step.__name__}: {outcome}")
    return found


def passes(result):
    return bool(result["passed"]) and result["exit"] in (0, 3)


def is_broken(today):
    return not (passes(today) and today["runs"] == 1)


def summarise(todays):
    failing = list(filter(is_broken, todays))
    runs = [each["runs"] for each in failing if passes(each)]
    print(f"\n{len(todays)} pass on their own day. With --as-of today {len(failing)} fail.")
    if runs:
        print(f"--test mends {len(runs)}, in a median of {statistics.median(runs):g} runs.")


def summarise_upgrades(upgrades):
    shares = [each["moved"] / each["packages"] for each in upgrades if passes(each)]
    print(f"From their own day, --upgrade --test passes for {len(shares)}", end="")
    if shares:
        most, median = sum(share > 0.5 for share in shares), statistics.median(shares)
        print(f", moves most packages of {most}, and a median of {median:.0%} of them.")


def run(folder, options):
    if sys.platform != "linux":
        sys.exit("this part needs Linux")
    (sdists := (results := (options.results or folder).resolve()) / "sdists").mkdir(
        parents=True, exist_ok=True
    )
    todays, broken = [], []
    for release in islice(releases.drawn(options.list, options.seed, sdists), options.count):
        if not release.id.startswith(tuple(options.only or [""])):
            continue
        if (day := result_of(on_its_day, release, results)).get("passing"):
            todays.append(result_of(with_today, release, results, day))
            broken += [(release, day)] * is_broken(todays[-1])
        else:
            print(f"{release.id}: no test passes on its day")
    summarise(todays)
    summarise_upgrades([result_of(upgraded, release, results, day) for release, day in broken])
