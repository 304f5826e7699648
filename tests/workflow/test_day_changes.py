"""What is said and read where a package cannot stay at its release of the project's day."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from cudalock.project.code import references
from support.packages import wheel
from support.projects import write_files

pytestmark = pytest.mark.usefixtures("for_linux")

DAY = "--as-of=2023-06-01"
RTX, A100 = (("--driver=580.65.06", f"--gpu={gpu}") for gpu in ("RTX 5090", "A100"))
LOADS = "import torch\n\ndef resume(path):\n    return torch.load(path, map_location='cpu')\n"


def publish(index, name, version, day, code="", requires=()):
    files = {f"{name.replace('-', '_')}/__init__.py": code}
    index.publish(wheel(name, version, requires, files=files), uploaded=f"{day}T12:00:00Z")


def changed(result):
    assert result.code == 0, result.out
    return [each["message"] for each in result.json["warnings"] if "differs" in each["message"]]


@pytest.fixture(autouse=True)
def torches(index):
    """The wheels are empty, and the shipped facts say which GPUs each release runs on."""
    publish(index, "torch", "2.0.1", "2023-05-08")
    publish(index, "torch", "2.8.0", "2025-08-06")
    write_files({"requirements.txt": "torch\n"})


def test_a_forced_move_names_the_call_and_the_safe_cure_first(cudalock):
    write_files({"train.py": LOADS, "utils/io.py": LOADS, "tests/test_io.py": LOADS})
    (message,) = changed(result := cudalock("resolve", DAY, *RTX, "--json"))
    assert message.startswith(
        "torch 2.8.0 differs from that day's 2.0.1 in torch.load, used at train.py:4 and 1 other"
        " place. Since 2.6,"
    )
    assert message.index("add_safe_globals") < message.index(
        "=False only for a file that you trust"
    )
    assert "api-mismatch" in result.codes("warnings")
    assert not changed(cudalock("resolve", "--allow=api-mismatch:torch", "--json"))


@pytest.mark.parametrize(
    ("code", "count"),
    [
        ("def f():\n    import torch as t\n    t.load('a')", 1),
        ("def f():\n    from torch import load as read\n    read('a')", 1),
        ("import torch\ndef f(): torch.load('a', weights_only=True)", 0),
        ("import torch\nfrom json import load\ndef f(): load('a')", 0),
        ("import torch\ndef f(): torch.stft(1)", 0),
        ("import torch.optim as o\ndef f(): o.lr_scheduler.ReduceLROnPlateau(1)", 0),
        ("import torch.optim as o\ndef f(): o.lr_scheduler.ReduceLROnPlateau(1, verbose=True)", 1),
    ],
)
def test_which_calls_meet_a_change(cudalock, code, count):
    write_files({"train.py": code, "examples/demo.py": LOADS})
    assert len(changed(cudalock("resolve", DAY, *RTX, "--json"))) == count


def test_a_name_that_is_not_called_in_a_notebook(index, cudalock):
    publish(index, "numpy", "1.23.0", "2022-06-01")
    publish(index, "numpy", "1.26.0", "2023-09-01")
    cell = {"cell_type": "code", "source": "import numpy as np\ndef f(): g(dtype=np.float)"}
    write_files({"requirements.txt": "numpy>=1.24", "a.ipynb": json.dumps({"cells": [cell]})})
    (message,) = changed(cudalock("resolve", DAY, "--json"))
    assert "numpy.float, used at a.ipynb. Since 1.24" in message


@pytest.mark.parametrize("flags", [(DAY, *A100), ("--as-of=today", *RTX)])
def test_no_code_is_parsed_again_where_nothing_has_moved(cudalock, monkeypatch, flags):
    monkeypatch.delattr(references, "read_statements")
    write_files({"train.py": LOADS})
    assert not changed(cudalock("resolve", *flags, "--json"))


def test_condas_pytorch_counts_too(channel, cudalock):
    channel.add_cuda("11.2", "12.9")
    for version, cuda, year in ("2.0.0", "11.2", 2023), ("2.8.0", "12.9", 2025):
        built = int(datetime(year, 5, 1, tzinfo=UTC).timestamp()) * 1000
        channel.add_pytorch(version, cuda, timestamp=built)
    write_files({"environment.yml": "dependencies: [pytorch]", "train.py": LOADS})
    Path("requirements.txt").unlink()
    (message,) = changed(cudalock("resolve", DAY, *RTX, "--json"))
    assert message.startswith("conda:pytorch 2.8.0 differs from that day's 2.0.0 in torch.load")


@pytest.mark.parametrize(("name", "version"), [("gdown", "5.1.0"), ("yt-dlp", "6.0.0")])
def test_a_client_moves_to_a_release_that_works(index, cudalock, name, version):
    for each, day in ("4.7.1", "2023-03-25"), ("5.1.0", "2024-02-03"), ("6.0.0", "2026-04-12"):
        publish(index, name, each, day)
    write_files({"requirements.txt": name})
    assert cudalock("resolve", DAY).pins == {name: version}


@pytest.mark.parametrize(("name", "is_read"), [("gdown", True), ("certifi", False)])
def test_the_importers_of_a_moved_client_are_read(index, cudalock, name, is_read):
    publish(index, name, "4.7.1", "2023-03-25", "old = 1")
    publish(index, name, "5.1.0", "2024-02-03")
    publish(index, "app", "1", "2023-04-01", f"from {name} import old", [name])
    write_files({"requirements.txt": "app"})
    assert cudalock("resolve", DAY).pins[name] == ("4.7.1" if is_read else "5.1.0")


@pytest.mark.parametrize(("call", "first"), [("Session", "Python 3.7"), ("ones", "tensorflow 2.2")])
def test_a_fix_that_crosses_a_change_which_the_code_meets_comes_last(index, cudalock, call, first):
    for version, tag, day in ("1.15.0", "cp37-cp37m", 2019), ("2.2.0", "cp38-cp38", 2020):
        file = wheel("tensorflow", version, tag=f"{tag}-manylinux1_x86_64")
        index.publish(file, uploaded=f"{day}-05-01T12:00:00Z")
    code = f"import tensorflow as tf\ndef main(): tf.{call}()"
    write_files({"requirements.txt": "tensorflow==1.15.0\n", "train.py": code})
    flags = ("--cuda=cpu", "--python=3.8", "--platform=linux-x86_64", "--json")
    fixes = [fix["message"] for fix in cudalock("resolve", DAY, *flags).json["fixes"]]
    assert fixes[0].startswith(f"Use {first}")
    assert ("tensorflow.compat.v1" in fixes[1]) == (call == "Session")


def test_a_pin_moves_within_its_major_on_the_oldest_python(index, cudalock):
    for version, tag in ("1.10.0", "cp36-cp36m"), ("1.13.1", "cp37-cp37m"), ("2.2.0", "cp38-cp38"):
        file = wheel("tensorflow", version, tag=f"{tag}-manylinux1_x86_64")
        index.publish(file, uploaded="2020-05-01T12:00:00Z")
    code = "import tensorflow as tf\ndef main(): tf.Session()"
    write_files({"requirements.txt": "tensorflow==1.10\n", "train.py": code})
    flags = ("--cuda=cpu", "--python=3.8", "--platform=linux-x86_64", "--json")
    first = cudalock("resolve", DAY, *flags).json["fixes"][0]
    assert first["message"] == "Use tensorflow 1.13.1 and Python 3.7"


def test_a_fix_says_what_a_move_of_condas_pin_changes(channel, cudalock):
    channel.add_project("numpy", "1.26")
    write_files({"environment.yml": "dependencies:\n- numpy=1.19\n"})
    write_files({"train.py": "import numpy\ndef main(): numpy.float(1)"})
    first = cudalock("resolve", DAY, "--cuda=cpu", "--json").json["fixes"][0]
    assert "differs from that day's 1.19 in numpy.float" in first["message"]
