"""cudalock, uv and pip on the same requests, index and cutoff."""

import os
import shutil
import subprocess
import sys
from functools import partial
from itertools import product
from statistics import geometric_mean

from uv import find_uv_bin

from benchmarks.measuring import CUDALOCK, CUTOFF, HOST, TooSlow, in_turn, measure, typical
from benchmarks.relay import Relay
from cudalock.net.settings import load_settings

PLAIN = {
    "torch": "torch torchvision",
    "training": "torch transformers lightning datasets",
    "jupyterlab": "jupyterlab",
}
REQUESTS = PLAIN | {
    "project": """torch torchvision torchaudio transformers datasets accelerate peft lightning
        torchmetrics timm einops numpy pandas scikit-learn matplotlib pillow tqdm wandb tensorboard
        hydra-core""",
    "backtracking": "boto3 urllib3<1.25.4",
}
REQUESTS = {label: text.split() for label, text in REQUESTS.items()}
REPOSITORIES = ("yolov5", "whisper", "CLIP", "stanford_alpaca", "qlora")
UV = find_uv_bin()
RESOLVE = (CUDALOCK, "resolve", *HOST, f"--exclude-newer={CUTOFF}")


def start(folder, options):
    run = partial(measure, folder=folder, CUDALOCK_CACHE_DIR=folder / "cache")
    run([*RESOLVE, *REQUESTS["training"]])
    commands = {
        "python -c pass": [sys.executable, "-c", "pass"],
        "cudalock --help": [CUDALOCK, "--help"],
        "cudalock resolve --check": [CUDALOCK, "resolve", "--check"],
    }
    rounds = [list(map(run, commands.values())) for _ in range(options.runs * 5)]
    costs = list(map(typical, zip(*rounds, strict=True)))
    for name, cost in zip(commands, costs, strict=True):
        print(f"{name:<26} {cost} {cost.seconds / costs[0].seconds:5.1f} times Python")


def resolve(folder, options):
    tools = {"uv": _uv, "cudalock": _cudalock}
    if not options.no_pip:
        _install_pip(folder)
        tools["pip"] = _pip
    texts = {label: "\n".join(request) for label, request in REQUESTS.items()}
    for name in REPOSITORIES if options.clones else ():
        texts[name] = (options.clones / name / "requirements.txt").read_text()
    relay, ratios = Relay(), {}
    for label in options.only or texts:
        (folder / "requirements.txt").write_text(texts[label])
        ratios[label] = _compare(label, tools, relay, folder, options.runs)
    if all(map(ratios.get, PLAIN)):
        mean = geometric_mean(ratios[label] for label in PLAIN)
        print(f"The plain requests take {mean:.1f} times uv's time, cold.")


def _compare(label, tools, relay, folder, runs):
    """The tools take turns. Traffic is counted in a run of its own, since the relay slows it."""
    index, rounds = load_settings().index_url, {tool: [] for tool in tools}
    for run, tool in product(range(runs), tools):
        if tool in rounds and not (run and tool == "pip"):
            try:
                rounds[tool].append(list(_cold_and_warm(tools[tool], index, folder)))
            except TooSlow as error:
                print(f"{label:<16} {tool:<9} cold {error}")
                del rounds[tool]
    costs = {tool: list(map(typical, zip(*each, strict=True))) for tool, each in rounds.items()}
    for tool in costs:
        counted = _cold_and_warm(tools[tool], relay.relayed(index), folder)
        states = zip(("cold", "warm"), costs[tool], costs["uv"], counted, strict=True)
        for state, cost, of_uv, _ in states:
            size = (folder / "pylock.toml").read_text().count("[[packages]]")
            ratio = f"{cost.seconds / of_uv.seconds:5.1f} times uv"
            print(f"{label:<16} {tool:<9} {state} {cost} {relay.taken()} {size:4} pins {ratio}")
    return "cudalock" in costs and costs["cudalock"][0].seconds / costs["uv"][0].seconds


def first_import(folder, options):
    """From no lock to the end of an import. Warm is with the cache of the cold run, offline."""
    cache, index = folder / "cache", load_settings().index_url
    run = partial(measure, folder=folder, CUDALOCK_CACHE_DIR=cache, UV_CACHE_DIR=cache)
    sync = ("pip", "sync", "--preview-features=pylock", "--python=.venv", "pylock.toml")
    venv = [UV, "venv", "--python", sys.executable]
    tools = {
        "uv": lambda index, flags: [_uv(index, flags), venv, [UV, *sync, *flags]],
        "cudalock": lambda index, flags: [
            _cudalock(index, flags),
            [CUDALOCK, "install", "--ignore-host", *flags],
        ],
    }
    for label in options.only or ("jupyterlab", "torch"):
        (folder / "requirements.txt").write_text("\n".join(REQUESTS[label]))
        last = [folder / ".venv/bin/python", "-c", f"import {', '.join(REQUESTS[label])}"]
        costs = {(state, tool): [] for state in ("cold", "warm") for tool in tools}
        for _, tool in product(range(options.runs), tools):
            shutil.rmtree(cache, ignore_errors=True)
            for state, flags in (("cold", []), ("warm", ["--offline"])):
                (folder / "pylock.toml").unlink(missing_ok=True)
                os.sync()  # Or a run would wait for the gigabytes that the last one wrote.
                costs[state, tool].append(in_turn(map(run, [*tools[tool](index, flags), last])))
                shutil.rmtree(folder / ".venv")
        for (state, tool), each in costs.items():
            ratio = typical(each).seconds / typical(costs[state, "uv"]).seconds
            print(f"{label:<16} {tool:<9} {state} {typical(each)} {ratio:5.2f} times uv")


def _cold_and_warm(command, index, folder):
    """No earlier lock is left for a run to start from."""
    cache = folder / "cache"
    shutil.rmtree(cache, ignore_errors=True)
    for is_warm in (False, True):
        (folder / "pylock.toml").unlink(missing_ok=True)
        caches = dict.fromkeys(("CUDALOCK_CACHE_DIR", "UV_CACHE_DIR", "PIP_CACHE_DIR"), cache)
        yield measure(command(index, ["--offline"] * is_warm), folder, **caches)


def _cudalock(index, offline):
    return [*RESOLVE, "-r", "requirements.txt", "--index-url", index, *offline]


def _uv(index, offline):
    target = ("--python-version=3.11", "--python-platform=x86_64-manylinux_2_35")
    flags = ("-o", "pylock.toml", f"--exclude-newer={CUTOFF}", "--default-index", index, *offline)
    return [UV, "pip", "compile", "requirements.txt", "--python", sys.executable, *target, *flags]


def _pip(index, _):
    """It has no offline mode, and no target but its own interpreter."""
    flags = (f"--uploaded-prior-to={CUTOFF}", "--index-url", index, "--trusted-host=127.0.0.1")
    return ["pip/bin/pip", "lock", "-r", "requirements.txt", *flags]


def _install_pip(folder):
    subprocess.check_call([UV, "venv", "-q", "--python", sys.executable, folder / "pip"])
    flags = ("-q", "--compile-bytecode", "--no-cache", f"--exclude-newer={CUTOFF}")
    subprocess.check_call([UV, "pip", "install", *flags, "--python", folder / "pip", "pip"])
