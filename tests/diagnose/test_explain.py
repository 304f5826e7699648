"""`explain`, and the same refusal from `resolve`. torch's wheels are empty stand-ins on a loopback
index, under real versions, so that the shipped facts apply."""

import math
import shlex
from pathlib import Path
from time import monotonic
from types import SimpleNamespace

import pytest

from cudalock.diagnose.explain import refusal
from support.fakes import publish_torch_family
from support.native import libraries
from support.packages import dynamic_sdist, wheel

LINUX = "cp311-cp311-manylinux1_x86_64"


def host(driver="535.183.01", gpu="A100", distro="ubuntu:22.04", python="3.11"):
    flags = f"--driver {driver} --gpu '{gpu}' --distro {distro} --python {python}"
    return [*shlex.split(flags), "--platform", "linux-x86_64"]


def conflicts(result):
    return {tuple(each) for cause in result.json["causes"] for each in cause.get("conflicts", ())}


def messages(result):
    return [fix["message"] for fix in result.json["fixes"]]


@pytest.fixture(autouse=True)
def family(index, for_linux):
    publish_torch_family(index)


REFUSALS = {
    "driver": (["torch==2.11.0"], host()),
    "new-gpu": (["torch==2.5.1"], host("575.57.08", "RTX 5090")),
    "python": (["torch==2.1.2"], host(python="3.12")),
    "versions": (["torch==2.5.1", "torchvision>=0.23"], host("580.95.05")),
    "numpy": (["torch==2.1.2", "numpy>=2"], host()),
    "family": (["torch==2.11.0", "torchvision==0.26.0", "numpy"], host()),
    "two-causes": (["torch==2.8.0"], host("470.256.02", "V100", "centos:7")),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal(name, cudalock, snapshot):
    requirements, flags = REFUSALS[name]
    result = cudalock("explain", *requirements, *flags)
    assert (result.code, result.err) == (1, "")
    snapshot(result.out, f"explain-{name}")
    rows = sum(math.ceil(len(line) / 80) for line in result.out.splitlines())
    assert rows <= 20

    same = cudalock("resolve", *requirements, *flags)
    assert (same.code, same.out) == (1, "")
    assert same.err.splitlines()[1:] == result.out.splitlines()[1:]
    commands = [line for line in result.out.splitlines() if line.startswith("  cudalock ")]
    assert commands
    assert [cudalock(*shlex.split(line)[1:]).code for line in commands] == [0] * len(commands)


def test_a_combination_that_works(cudalock, snapshot):
    result = cudalock("explain", "torch", "torchvision", *host(gpu="RTX 4090"))
    assert result.code == 0
    snapshot(result.out)
    assert not list(Path().iterdir())
    answer = cudalock("explain", "torch==2.8.0", *host(), "--json").json
    assert (answer["compatible"], answer["causes"], answer["fixes"]) == (True, [], [])
    assert "nvidia-smi shows CUDA 12.2 and torch has 12.8" in answer["notes"][0]


def test_a_suspect_that_was_only_allowed_is_not_cleared(cudalock):
    result = cudalock("explain", "torch==2.11.0", *host(), "--allow=driver-too-old", "--json")
    assert result.codes("warnings") == ["driver-too-old"]
    assert "nvidia-smi" not in str(result.json["notes"])


def test_a_cause_hidden_behind_another_is_found(cudalock):
    flags = host("575.57.08", "RTX 5090", python="3.12")
    result = cudalock("explain", "torch==2.1.2", "numpy>=2", *flags, "--json")
    assert conflicts(result) == {
        ("torch==2.1.2", "Python 3.12"),
        ("torch==2.1.2", "GeForce RTX 5090"),
        ("torch==2.1.2", "numpy>=2"),
    }
    assert set(result.codes()) == {"no-build", "gpu-unsupported", "numpy-abi"}


def test_bystanders_are_left_out_of_a_conflict_and_kept_in_its_fixes(index, cudalock):
    others = [index.add(f"other{n}").name for n in range(30)]
    result = cudalock("explain", *others, "torch==2.11.0", *host(), "--json")
    assert conflicts(result) == {("torch==2.11.0", "driver 535.183.01")}
    assert result.json["fixes"][0]["args"] == [*others, "torch==2.10.0", *host()]


@pytest.mark.parametrize(
    ("requirement", "flags", "step"),
    [
        (
            "torch==2.8.0",
            host("470.256.02", "V100"),
            "Install driver 525.60.13 or newer, up to 580",
        ),
        ("torch", host(gpu="RTX 5090"), "Install driver 570 or newer"),
        ("torch", host(gpu="K80"), "Install driver 470"),
    ],
)
def test_the_lowest_driver_that_knows_the_gpu_is_offered(cudalock, requirement, flags, step):
    assert step in messages(cudalock("explain", requirement, *flags, "--json"))


def test_no_driver_that_has_dropped_the_gpu_is_offered(index, cudalock):
    kernels = libraries("kit/libkit.so: gpu:3.7 libcudart.so.12")
    index.add("kit", tag=LINUX, files=kernels)
    result = cudalock("explain", "kit", *host("470.256.02", "K80"), "--json")
    assert "driver-too-old" in result.codes()
    assert "driver" not in str(messages(result))


def test_another_variant_is_the_smallest_change(index, cudalock, monkeypatch):
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", index.torch_url)
    for variant in ("cu118", "cu124"):
        index.publish(wheel("torch", f"2.5.1+{variant}"), variant=variant)
    result = cudalock("explain", "torch==2.5.1+cu124", *host("470.256.02"), "--json")
    assert result.json["fixes"][0]["args"][0] == "torch==2.5.1+cu118"


def test_a_distro_package_is_an_action_with_its_command(index, cudalock):
    index.add("kit", tag=LINUX, files=libraries("kit/libkit.so: gpu:8.0 libopenblas.so.0"))
    Path("node.toml").write_text('distro = "ubuntu:22.04"\nlibraries = ["libc.so.6"]\n')
    flags = ("--host", "node.toml", "--driver", "580", "--gpu", "A100", "--python", "3.11")
    result = cudalock("explain", "kit", *flags, "--json")
    assert conflicts(result) == {("kit", "the host's libraries")}
    (fix,) = result.json["fixes"]
    assert list(fix) == ["message"]
    assert "apt install libopenblas" in fix["message"]


def test_a_broken_driver_has_an_action(cudalock, fake_driver):
    fake_driver(NVML_ERROR=18, INIT_ERROR=803)
    result = cudalock("explain", "torch", "--python", "3.11", "--json")
    assert result.codes() == ["driver-broken"]
    assert messages(result) == ["Reboot, so that the kernel module of the installed driver loads"]


def test_giving_something_up_is_offered_only_when_nothing_else_helps(index, cudalock):
    both = [*host("575.57.08", "RTX 5090"), "--gpu", "GTX 1080"]
    assert messages(cudalock("explain", "torch", *both, "--json")) == ["Do without the GPU"]
    index.add("left", requires=["numpy<2"])
    index.add("right", requires=["numpy>=2"])
    result = cudalock("explain", "left", "right", *host(), "--json")
    assert messages(result) == ["Leave out left", "Leave out right"]


def test_a_pin_that_would_be_left_behind_moves_too(index, cudalock):
    index.add("models", "2.0", extras=["torch"], requires=["torch>=2.11; extra == 'torch'"])
    index.add("models", "1.0", extras=["torch"], requires=["torch>=2.5; extra == 'torch'"])
    result = cudalock("explain", "torch==2.11.0", "models==2.0", *host(), "--json")
    assert messages(result)[0] == "Use torch 2.10.0 (CUDA 12.8) and models 1.0"


def test_the_nearest_release_is_offered_though_a_newer_one_suits_the_rest_better(cudalock):
    result = cudalock("explain", "torchvision", "torch==2.1.2", *host(python="3.12"), "--json")
    assert messages(result)[0] == "Use torch 2.5.1 (CUDA 12.4)"


def test_a_fix_names_a_doubt_about_the_driver(cudalock):
    result = cudalock("explain", "torch==2.5.1", *host(gpu="B200"), "--json")
    assert "; but B200 (compute capability 10.0) needs driver 570" in messages(result)[0]


def test_many_pins_move_together(index, cudalock):
    plugins = [f"plugin{n}" for n in range(12)]
    for name in plugins:
        index.add(name, "1.0", requires=["torch==2.8.0"])
        index.add(name, "2.0", requires=["torch==2.10.0"])
    pins = [f"{name}==2.0" for name in plugins]
    result = cudalock("explain", "torch==2.8.0", "numpy >= 2", *pins, *host(), "--json")
    moved = [fix["args"][:14] for fix in result.json["fixes"]]
    assert moved[0] == ["torch==2.10.0", "numpy >= 2", *pins]
    assert ["torch==2.8.0", "numpy >= 2", *(f"{name}==1.0" for name in plugins)] in moved
    for name in plugins:
        index.add(name, "3.0", requires=["torch==2.11.0"])
    result = cudalock("explain", *(f"{name}==3.0" for name in plugins), *host(), "--json")
    assert result.json["fixes"][0]["args"][:12] == pins


def test_a_file_of_the_users_is_not_mistaken_for_a_conflict(index, cudalock, tmp_path):
    private = wheel("private", "1.0", ["numpy<2"]).save(tmp_path)
    index.add("app", requires=["private"])
    result = cudalock("explain", "app", private, "numpy>=2", *host(), "--json")
    assert conflicts(result) == {(str(private), "numpy>=2")}


def test_no_fix_compiles_or_builds_what_was_ruled_out(index, cudalock, tmp_path):
    index.add("native", "2.0", tag="cp312-cp312-manylinux1_x86_64")
    index.add("native", "1.0", tag=LINUX)
    prelude = f"open({str(tmp_path / 'ran')!r}, 'w')"
    index.publish(dynamic_sdist("native", "1.9", prelude=prelude))
    for extra in ([], ["--no-build"]):
        result = cudalock("explain", "native==2.0", *host(), *extra, "--json")
        assert messages(result) == ["Use native 1.0", "Use Python 3.12"]
    assert not (tmp_path / "ran").exists()


def test_a_fix_keeps_the_other_flags_and_no_credentials(new_index, cudalock):
    private = new_index()
    private.login = "user:secret"
    private.add("kit", "1.0")
    url = private.url.replace("://", "://user:secret@")
    flags = ("--extra-index-url", url, "--no-build", "-o", "pylock.gpu.toml")
    result = cudalock("resolve", "kit==2", *host(), *flags, "--json")
    assert "secret" not in result.out + result.err
    assert result.json["fixes"][0]["args"][-3:] == ["--no-build", "--extra-index-url", private.url]
    assert result.err.rstrip().endswith("-o pylock.gpu.toml")


def test_running_out_of_time_is_said_and_changes_no_verdict(cudalock, monkeypatch):
    monkeypatch.setattr(refusal, "TIME_LIMIT", -1)
    result = cudalock("explain", "torch==2.11.0", *host(), "--json")
    assert (result.code, result.codes(), result.json["fixes"]) == (1, ["driver-too-old"], [])
    assert "there may be more causes: the search ran out of time" in result.json["hints"]


def test_the_search_goes_on_past_its_limit_until_it_has_one_fix(cudalock, monkeypatch):
    assert len(messages(cudalock("explain", "torch==2.11.0", *host(), "--json"))) > 1
    monkeypatch.setattr(refusal, "time", SimpleNamespace(monotonic=lambda: monotonic() - 100))
    result = cudalock("explain", "torch==2.11.0", *host(), "--json")
    assert len(messages(result)) == 1
    assert "there may be other fixes: the search ran out of time" in result.json["hints"]


def test_the_oldest_python_is_offered_only_where_no_other_will_do(index, cudalock):
    for version, tag in ("1.0", "cp37-cp37m"), ("2.0", "cp37-cp37m"), ("2.0", "cp38-cp38"):
        index.publish(wheel("kit", version, tag=f"{tag}-manylinux1_x86_64"))
    assert messages(cudalock("explain", "kit==1.0", *host(), "--json")) == ["Use Python 3.7"]
    assert messages(cudalock("explain", "kit==2.0", *host(), "--json")) == ["Use Python 3.8"]


def test_text_from_a_package_is_never_markup(index, cudalock, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    index.publish(wheel("kit", "1.0"), yanked="[bold]broken[/] :smile: \x1b[2J")
    result = cudalock("explain", "kit==1.0", *host())
    assert "[bold]broken[/] :smile: ?[2J" in " ".join(result.out.split())


@pytest.mark.parametrize("command", ["explain", "resolve"])
def test_the_verdict_is_printed_before_fixes_are_sought(cudalock, monkeypatch, capsys, command):
    early = []

    def find_fixes(*_):
        early.append("".join(capsys.readouterr()))
        return []

    monkeypatch.setattr(refusal, "find_fixes", find_fixes)
    result = cudalock(command, "torch==2.11.0", *host())
    assert "torch==2.11.0\n" in early[0]
    assert "cannot" not in (result.out + result.err).lower()
