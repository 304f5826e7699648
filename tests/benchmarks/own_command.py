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


def command(trial, log):
    variables = {"PYTHONPATH": trial.scratch, "QUICK_PART_LOG": log, **survey.TEST_VARIABLES}
    variables["QUICK_PART_ONLY"] = trial.scratch / "only.json"
    words = ["unshare", "-rn", "env", *(f"{name}={value}" for name, value in variables.items())]
    words += ["python", *survey.PYTEST, f"--timeout={survey.TEST_SECONDS}"]
    return shlex.join(words)


def pins(project):
    return dict(each.split("==") for each in survey.pins_of(project)[1:] if each[-1] != "=")


def synced(trial, *flags):
    start, log = time.monotonic(), trial.scratch / "output.json"
    words = shlex.join([str(CUDALOCK), "sync", "--json", *HOST, *flags])
    status, _ = trial.run("sh", "-c", f"{words} > {log}", good=(), seconds=SEARCH_SECONDS)
    report = json.loads(log.read_text() or "{}")
    trial.printed += json.dumps(report.get("test", report), indent=1)
    test = {key: report.get("test", {}).get(key) for key in ("passed", "runs", "held")}
    found = {"exit": status, "seconds": round(time.monotonic() - start), **test}
    return found | {"error": report.get("error")}


def tried(trial):
    """Returns nothing for a project of which no test passes on its own day."""
    project, release, log = trial.project, trial.release, trial.scratch / "outcomes"
    shutil.copy(quick_part.__file__, trial.scratch)
    with (project / "pyproject.toml").open("a") as file:
        print(f"\n[tool.cudalock]\nrequirements = {survey.tools_of(release)}", file=file)
    trial.run(CUDALOCK, "sync", *HOST, good=(0, 3))
    log.touch()
    every = f"{command(trial, log)} --continue-on-collection-errors {shlex.join(release.tests)}"
    status, _ = trial.run(CUDALOCK, "run", "sh", "-c", every, good=(), seconds=survey.TESTS_SECONDS)
    outcomes = survey.outcomes(log.read_text(), status)
    if not (passing := [name for name, outcome in outcomes.items() if outcome == "passed"]):
        return {}
    (trial.scratch / "only.json").write_text(json.dumps(passing))
    files = sorted({name.partition("::")[0] for name in passing})
    test = f"--test={command(trial, log)} {shlex.join(files)}"

    before, lock = pins(project), project / "pylock.toml"
    of_its_day = lock.rename(trial.scratch / lock.name)
    shutil.rmtree(project / ".venv")
    if not is_broken(today := synced(trial, "--as-of=today", test)):
        return {"today": today}

    of_its_day.replace(lock)
    shutil.rmtree(project / ".venv", ignore_errors=True)
    upgrade = synced(trial, "--upgrade", test)
    common = before.keys() & (after := pins(project)).keys()
    moved = sum(Version(after[name]) > Version(before[name]) for name in common)
    return {"today": today, "upgrade": upgrade | {"packages": len(common), "moved": moved}}


def result_of(release, results):
    if not (path := results / f"{release.id}.json").exists():
        if shutil.disk_usage(results).free < survey.MIN_FREE_BYTES:
            subprocess.run([survey.UV, "cache", "clean", "--quiet"], check=False)
        with tempfile.TemporaryDirectory(prefix="work-", dir=results) as scratch:
            trial = survey.Trial(release, Path(scratch))
            try:
                found = tried(trial)
            except survey.Failed:
                found = {}
        path.with_suffix(".log").write_text(trial.printed)
        path.write_text(json.dumps(found, indent=1))
    return json.loads(path.read_text())


def passes(result):
    return bool(result["passed"]) and result["exit"] in (0, 3)


def is_broken(today):
    return not (passes(today) and today["runs"] == 1)


def summarise(rows):
    broken = [row for row in rows if is_broken(row["today"])]
    failing, upgrades = ([row[key] for row in broken] for key in ("today", "upgrade"))
    runs = [each["runs"] for each in failing if passes(each)]
    print(f"\n{len(rows)} pass on their own day. With --as-of today {len(failing)} fail.")
    if runs:
        print(f"--test mends {len(runs)}, in a median of {statistics.median(runs):g} runs.")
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
    rows = []
    for release in islice(releases.drawn(options.list, options.seed, sdists), options.count):
        if release.id.startswith(tuple(options.only or [""])):
            found = result_of(release, results)
            rows += [found] * bool(found)
            parts = (
                f"{key} exit {r['exit']} after {r['runs']} runs, {r['seconds']} s"
                for key, r in found.items()
            )
            print(f"{release.id}: {'; '.join(parts) or 'no test passes on its day'}")
    summarise(rows)
