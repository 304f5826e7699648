"""How often a lock of an older release imports, with cudalock and with uv.

It draws releases of 2022 to 2025 by a seed, locks each with both tools, installs each lock with uv
and imports the package. That runs the packages' code. See docs/imports.md.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from packaging.version import Version
from pypi_simple import ACCEPT_JSON_ONLY, PyPISimple

TOOLS = Path(sys.executable).parent
PYTHON = "3.11"
# Each is `project` or `project:module`. None needs torch, whose wheels are gigabytes.
PACKAGES = """
albumentations altair anndata arviz audiomentations bokeh category-encoders chex dask dash datasets
diffusers dm-haiku:haiku emcee equinox evaluate featuretools flax folium geopandas gradio gym
gymnasium holoviews hydra-core:hydra imageio imbalanced-learn:imblearn librosa lifelines lightgbm
mlxtend mne networkx nibabel nilearn nltk numpyro optax optuna pandera pingouin plotly plotnine
pmdarima pyod scanpy scikit-image:skimage scikit-learn:sklearn seaborn shap sktime streamlit
tensorboard tensorboardX transformers trimesh tsfresh wandb xarray yellowbrick zarr
"""


def draw(seed, count):
    chance = random.Random(seed)
    entries = PACKAGES.split()
    with PyPISimple(accept=ACCEPT_JSON_ONLY) as index:
        for entry in chance.sample(entries * (count // len(entries) + 1), count):
            name, _, module = entry.partition(":")
            files = index.get_project_page(name).packages
            fits = (
                file
                for file in files
                if file.filename.endswith("-any.whl") or "-cp311-" in file.filename
                if file.upload_time and 2022 <= file.upload_time.year <= 2025 and not file.is_yanked
            )
            versions = sorted({Version(file.version) for file in fits})
            if finals := [version for version in versions if not version.is_prerelease]:
                yield f"{name}=={chance.choice(finals)}", module or name.replace("-", "_")


def run(folder, *command, text=None):
    try:
        return subprocess.run(
            command,
            cwd=folder,
            input=text,
            capture_output=True,
            text=True,
            timeout=180,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(command, 1, "", "timed out")


def tried(module, *command, text=None):
    """What went wrong or nothing, the seconds that locking took, and what it printed."""
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        done = locked = run(folder, *command, text=text)
        seconds = time.monotonic() - start
        for step in (
            (TOOLS / "uv", "venv", "--python", PYTHON, "venv"),
            (TOOLS / "uv", "pip", "sync", "--python", "venv", "pylock.toml"),
            (Path(folder, "venv/bin/python"), "-c", f"import {module}"),
        ):
            done = done if done.returncode else run(folder, *step)
    fault = done.stderr.strip().rpartition("\n")[2][:160] or "failed" if done.returncode else ""
    return fault, seconds, locked.stdout


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=100)
    options = parser.parse_args()
    rows = []
    for request, module in draw(options.seed, options.count):
        flags = ("--cuda=cpu", f"--python={PYTHON}", "--json")
        ours, seconds, printed = tried(module, TOOLS / "cudalock", "resolve", request, *flags)
        flags = ("-", f"--python-version={PYTHON}", "--output-file=pylock.toml")
        theirs, uv_seconds, _ = tried(module, TOOLS / "uv", "pip", "compile", *flags, text=request)
        report = json.loads(printed or "{}")
        said = (
            each["message"] for key in ("held_back", "undeclared") for each in report.get(key, ())
        )
        steered = [text for text in said if " imports " in text or " calls " in text]
        rows.append((not ours, not theirs, bool(steered and not theirs), seconds, uv_seconds))
        print(f"{request}: cudalock {ours or 'imports'}; uv {theirs or 'imports'}", flush=True)
        print(*(f"  {text}\n" for text in steered), sep="", end="", flush=True)
    ours, theirs, needless, seconds, uv_seconds = map(sum, zip(*rows, strict=True))
    print(f"Of {len(rows)}, {ours} import with cudalock and {theirs} with uv.")
    print(f"{needless} were steered although uv's lock imports.")
    print(f"Locking took {seconds:.0f} s with cudalock and {uv_seconds:.0f} s with uv.")


if __name__ == "__main__":
    main()
