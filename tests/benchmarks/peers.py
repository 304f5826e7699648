"""cudalock, uv and pip on the same requests, index and cutoff."""

import random
import shutil
import subprocess
import sys
from datetime import date, timedelta
from functools import partial
from itertools import product
from statistics import geometric_mean

from uv import find_uv_bin

from benchmarks.measuring import CUDALOCK, CUTOFF, HOST, TooSlow, measure, typical
from benchmarks.relay import Relay
from cudalock.net.settings import load_settings

PLAIN = {
    "torch": "torch torchvision",
    "training": "torch transformers lightning datasets",
    "jupyterlab": "jupyterlab",
}
REQUESTS = PLAIN | {
    "project": """torch torchvision torchaudio transformers==4.44.2 accelerate==0.33.0
        datasets==2.21.0 diffusers==0.30.0 safetensors einops omegaconf opencv-python-headless
        scikit-image scipy matplotlib pandas tensorboard wandb fastapi uvicorn pytest""",
    "backtracking": "boto3 urllib3<1.25.4",
}
REQUESTS = {label: text.split() for label, text in REQUESTS.items()}
REPOSITORIES = ("yolov5", "whisper", "CLIP", "stanford_alpaca", "qlora")
POOL = [
    "albumentations",
    "bitsandbytes",
    "datasets",
    "diffusers",
    "einops",
    "evaluate",
    "fastapi",
    "gradio",
    "gymnasium",
    "h5py",
    "hydra-core",
    "imageio",
    "kornia",
    "librosa",
    "lightgbm",
    "lightning",
    "matplotlib",
    "mlflow",
    "networkx",
    "nltk",
    "numba",
    "onnx",
    "optuna",
    "pandas",
    "peft",
    "pillow",
    "plotly",
    "polars",
    "pydantic",
    "rich",
    "scikit-image",
    "scikit-learn",
    "scipy",
    "seaborn",
    "sentence-transformers",
    "soundfile",
    "tensorboard",
    "tiktoken",
    "timm",
    "torchmetrics",
    "torchvision",
    "tqdm",
    "transformers",
    "typer",
    "wandb",
    "xarray",
]
SIZES = {"small": 3, "large": 15}
UV = find_uv_bin()
TARGET = ("--python-version=3.11", "--python-platform=x86_64-manylinux_2_35")
API = """
import sys
from cudalock import api
host = dict(driver="580.95.05", gpus=["A100"], distro="ubuntu:22.04", python="3.11")
options = dict(exclude_newer=sys.argv[1], index_url=sys.argv[2], offline="--offline" in sys.argv)
api.resolve(files=["requirements.txt"], **host, **options, write=True)
"""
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


def drawn(seed, size, folder):
    """Returns torch and some packages, a third of them pinned as on a day of 2024 or 2025."""
    draw = random.Random(f"{seed} {size}")
    names, day = draw.sample(POOL, size), date(2024, 1, 1) + timedelta(draw.randrange(730))
    flags = (*TARGET, f"--exclude-newer={day}", f"--cache-dir={folder / 'draw'}", "--quiet")
    request = "\n".join(["torch", *names])
    then = subprocess.check_output([UV, "pip", "compile", "-", *flags], input=request, text=True)
    pinned = [line for line in then.splitlines() if line.partition("==")[0] in names[::3]]
    return "\n".join(["torch", *pinned, *(name for name in names if name not in names[::3])])


def resolve(folder, options):
    tools = {"uv": with_uv, "cudalock": with_cudalock, "api": _api}
    if not options.no_pip:
        _install_pip(folder)
        tools["pip"] = _pip
    texts = {label: "\n".join(request) for label, request in REQUESTS.items()}
    texts |= {label: drawn(options.seed, size, folder) for label, size in SIZES.items()}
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


def _cold_and_warm(command, index, folder):
    """No earlier lock is left for a run to start from."""
    cache = folder / "cache"
    shutil.rmtree(cache, ignore_errors=True)
    for is_warm in (False, True):
        (folder / "pylock.toml").unlink(missing_ok=True)
        caches = dict.fromkeys(("CUDALOCK_CACHE_DIR", "UV_CACHE_DIR", "PIP_CACHE_DIR"), cache)
        yield measure(command(index, ["--offline"] * is_warm), folder, **caches)


def with_cudalock(index, offline):
    return [*RESOLVE, "-r", "requirements.txt", "--index-url", index, *offline]


def _api(index, offline):
    return [sys.executable, "-c", API, CUTOFF, index, *offline]


def with_uv(index, offline):
    flags = ("-o", "pylock.toml", f"--exclude-newer={CUTOFF}", "--default-index", index, *offline)
    return [UV, "pip", "compile", "requirements.txt", "--python", sys.executable, *TARGET, *flags]


def _pip(index, _):
    """It has no offline mode, and no target but its own interpreter."""
    flags = (f"--uploaded-prior-to={CUTOFF}", "--index-url", index, "--trusted-host=127.0.0.1")
    return ["pip/bin/pip", "lock", "-r", "requirements.txt", *flags]


def _install_pip(folder):
    subprocess.check_call([UV, "venv", "-q", "--python", sys.executable, folder / "pip"])
    flags = ("-q", "--compile-bytecode", "--no-cache", f"--exclude-newer={CUTOFF}")
    subprocess.check_call([UV, "pip", "install", *flags, "--python", folder / "pip", "pip"])
