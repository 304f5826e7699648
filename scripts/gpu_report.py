"""Run `host`, `doctor` and `validate` on a torch environment, and print a report in Markdown.

It uses no network and installs nothing. docs/measurements.md says how to carry it to a machine.
"""

import argparse
import getpass
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import tomllib
import venv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

CLONE = Path(__file__).resolve().parent.parent
CARRIED = CLONE / ".carried"
_MEANINGS = {0: "passed", 1: "failed", 2: "bad input", 3: "not proved", 4: "no answer"}
_LONGEST_ERROR = 300
Answer = dict[str, Any]


def pack() -> int:
    """Collect cudalock's dependencies, less uv's program, which only installing needs."""
    project = tomllib.loads((CLONE / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    # Without its marker, since the Python that reads them may be older than this one.
    wanted = [text.partition(";")[0] for text in project["dependencies"]]
    shutil.rmtree(CARRIED, ignore_errors=True)
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--no-warn-conflicts"]
    status = subprocess.run([*pip, "--target", str(CARRIED), *wanted], check=False).returncode
    shutil.rmtree(CARRIED / "bin", ignore_errors=True)
    return status


def own_python(scratch: Path) -> Path:
    """One that imports cudalock. PYTHONPATH would also reach the environment under test."""
    if not CARRIED.is_dir():
        return Path(sys.executable)
    venv.create(scratch, symlinks=os.name != "nt")
    paths = sysconfig.get_paths("venv", {"base": str(scratch), "platbase": str(scratch)})
    folders = [str(each) for each in (CLONE / "resolver", CLONE / "data", CARRIED)]
    line = f"import sys; sys.path += {folders!a}\n"
    Path(paths["purelib"], "cudalock.pth").write_text(line, encoding="ascii")
    return Path(paths["scripts"], "python")


def ask(python: Path, *arguments: str) -> Answer:
    """A command's JSON, with its exit code and its time."""
    print(f"running cudalock {arguments[0]}", file=sys.stderr)
    start = time.monotonic()
    done = subprocess.run(
        [python, "-P", "-m", "cudalock", *arguments, "--json"],
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    answer: Answer = {"error": done.stderr.strip().rpartition("\n")[2]}
    with suppress(ValueError):
        answer = json.loads(done.stdout)
    return answer | {"exit": done.returncode, "seconds": time.monotonic() - start}


def rows(host: Answer, doctor: Answer, validate: Answer) -> Iterator[tuple[str, str]]:
    gpus = Counter(f"{each['name']} ({each['capability']})" for each in host.get("gpus") or ())
    yield "Date", time.strftime("%Y-%m-%d")
    if "error" in host:
        yield "`host`", str(host["error"])
    yield "GPUs", ", ".join(f"{count} x {name}" for name, count in gpus.items()) or "none"
    cuda = f", for CUDA up to {host['driver_cuda']}" if host.get("driver_cuda") else ""
    yield "Driver", f"{host.get('driver') or 'none'}{cuda}"
    yield from (("Note", host[key]) for key in ("driver_problem", "gpu_obstacle") if host.get(key))
    python = doctor.get("host", {}).get("python")
    system = {"": host.get("distro"), "glibc ": host.get("glibc"), "Python ": python}
    known = (f"{label}{value}" for label, value in system.items() if value)
    yield "System", ", ".join([str(host.get("platform")), *known])
    packages = (f"{each['name']} {each['version']}" for each in doctor.get("packages", ()))
    yield "Packages", ", ".join(packages) or "none found that uses torch or CUDA"
    for command, answer in (("doctor", doctor), ("validate", validate)):
        meaning = _MEANINGS.get(answer["exit"], "crashed")
        yield f"`{command}`", f"{meaning} (exit {answer['exit']}) in {answer['seconds']:.0f} s"
        yield from _findings(answer)
    # Where the stages ran twice, the later run is the one under the user's variables.
    for name, stage in {each["name"]: each for each in validate.get("stages", ())}.items():
        passed = [check["name"] for check in stage["checks"] if not check["failure"]]
        detail = ", ".join(passed) if name in ("driver", "kernel") else ""
        count = f"{len(passed)} of {len(stage['checks'])} checks"
        said = stage["skipped"] or (f"{count}: {detail}" if detail else count)
        yield f"{name} stage", f"{stage['status']}, {said}"
    if left := validate.get("not_exercised"):
        yield "Not exercised", "; ".join(left)


def _findings(answer: Answer) -> Iterator[tuple[str, str]]:
    if "error" in answer:
        yield "error", str(answer["error"])
    for kind in ("cause", "warning"):
        for each in answer.get(f"{kind}s", ()):
            found = f": {each['found']}" if each["found"] else ""
            yield kind, f"`{each['code']}` {each['message']}{found}"


def anonymous(text: str, prefix: Path) -> str:
    """Errors quote paths and names. Of a path, only the file's own name is kept."""
    for folder in (prefix.absolute(), CLONE, Path.home()):  # These may have spaces in them.
        if folder.name:
            text = re.sub(rf"{re.escape(str(folder))}(?![\w-])", "/...", text)
    text = re.sub(r"(?<![\w.])(?:[A-Z]:)?(?:[/\\][^\s/\\'\":,;()]+)+[/\\]", ".../", text)
    text = re.sub(r"\bhostname=\S+", "hostname=HOST", text)
    names = dict.fromkeys([socket.gethostname(), socket.gethostname().partition(".")[0]], "HOST")
    with suppress(KeyError, OSError):  # A container's user may have no name.
        names[getpass.getuser()] = "USER"
    for name, word in names.items():
        # A user called `ubuntu` is not the distro `ubuntu:22.04`.
        text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-]|:\d+\.\d)", word, text)
    return text


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", nargs="?", type=Path, help="default: this Python's environment")
    parser.add_argument("--pack", action="store_true", help=f"fill {CARRIED.name}/, with a network")
    options = parser.parse_args()
    if options.pack:
        return pack()
    prefix = options.prefix or Path(sys.prefix)
    with tempfile.TemporaryDirectory(prefix="cudalock-report-") as scratch:
        python = own_python(Path(scratch))
        version = subprocess.run(
            [python, "-P", "-m", "cudalock", "--version"], stdout=subprocess.PIPE, check=False
        )
        if version.returncode:
            parser.error(f"cudalock does not start; run --pack, and bring {CARRIED.name}/ along")
        host = ask(python, "host")
        doctor = ask(python, "doctor", "--offline", f"--prefix={prefix}")
        validate = ask(python, "validate", "--offline", f"--prefix={prefix}")
    print(f"| {version.stdout.decode().strip()} | |\n|---|---|")
    for label, text in rows(host, doctor, validate):
        cell = " ".join(anonymous(text, prefix).split()).replace("|", "\\|")
        is_quoted = label in ("cause", "warning", "error")
        print(f"| {label} | {cell[:_LONGEST_ERROR] if is_quoted else cell} |")
    codes = {answer["exit"] for answer in (host, doctor, validate)}
    return 1 if 1 in codes else int(max(codes, key=lambda code: (code not in (0, 3), code)))


if __name__ == "__main__":
    sys.exit(main())
