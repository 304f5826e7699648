import json
import os
import re
import shutil
import tomllib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from cudalock.cli.main import main
from cudalock.host import nvidia, target
from support.channel import Channel
from support.cures import Patient
from support.fakes import fake_nvcc, write_driver
from support.index import Index
from support.systems import IS_WINDOWS, lock_for_linux

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    def codes(self, kind="causes"):
        return [entry["code"] for entry in self.json[kind]]

    @property
    def pins(self):
        assert self.code == 0, self.err
        return self.locked

    @property
    def locked(self):
        """The pins, whatever the exit status."""
        lock = tomllib.loads(Path("pylock.toml").read_text(encoding="utf-8"))
        packages = (each for each in lock["packages"] if each["name"] != "cudalock-loader")
        return {package["name"]: package["version"] for package in packages}

    @property
    def conda(self):
        """Each package's version and build."""
        assert self.code == 0, self.err
        tool = tomllib.loads(Path("pylock.toml").read_text(encoding="utf-8"))["tool"]["cudalock"]
        return {each["name"]: f"{each['version']} {each['build']}" for each in tool["conda"]}


@pytest.fixture(autouse=True)
def isolated(request, tmp_path, monkeypatch):
    """An empty folder and cache, and a machine with no GPU whatever this one has."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    for source in ("TORCH_INDEX", "NUGET_INDEX", "PUBLISHERS", "CRATES_INDEX", "MAVEN_REPOSITORY"):
        monkeypatch.setenv(f"CUDALOCK_{source}", "off")
    monkeypatch.setenv("JULIA_PKG_SERVER", "")
    monkeypatch.setattr("cudalock.net.progress.SILENCE", 3600)
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    if request.node.get_closest_marker("real_index"):
        monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path.parent / "real-index-cache"))
        monkeypatch.delenv("PIP_CONSTRAINT", raising=False)
        return
    unwanted = ("PIP_", "UV_", "CUDA_", "PYTHONPATH", "LD_", "NETRC", "FORCE_COLOR")
    unwanted += ("SSL_CERT_", "REQUESTS_CA_", "CURL_CA_", "VIRTUAL_ENV", "CONDA")
    unwanted += ("POETRY_", "PDM_", "XDG_CONFIG_", "SLURM_", "PYENV_ROOT")
    for name in set(os.environ) - {"UV_PYTHON_DOWNLOADS"}:
        if name.startswith(unwanted) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", (tmp_path / "no-channels").as_uri())
    monkeypatch.setenv("CONDA_DEFAULT_CHANNELS", (tmp_path / "no-channels/main").as_uri())
    for name in ("HOME", "USERPROFILE", "APPDATA"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    monkeypatch.setenv("UV_NO_SYSTEM_CONFIG", "1")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_RETRIES", "1")
    monkeypatch.setenv("PIP_NO_INDEX", "1")  # So that a test which forgets an index stays local.
    monkeypatch.setenv("CUDALOCK_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("NUGET_PACKAGES", str(tmp_path / "nuget"))
    monkeypatch.setattr(target, "detect_nvidia", lambda: {"gpus": ()})
    monkeypatch.setattr(target, "detect_other_gpus", tuple)


@pytest.fixture
def new_index():
    started = []

    def start(**options):
        started.append(Index(**options))
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture
def index(new_index, monkeypatch):
    """The loopback index, made the default one."""
    server = new_index()
    monkeypatch.delenv("PIP_NO_INDEX")
    monkeypatch.setenv("PIP_INDEX_URL", server.url)
    return server


@pytest.fixture
def for_linux(monkeypatch):
    lock_for_linux(monkeypatch)


@pytest.fixture
def channel(index, monkeypatch, for_linux):
    """A loopback channel in conda-forge's place, with a stand-in for this Python in it."""
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", index.base)
    forge = Channel(index, "conda-forge")
    forge.add_python()
    return forge


@pytest.fixture
def patient(capsys, tmp_path, tmp_path_factory):
    def run(*arguments):
        try:
            code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            code = stop.code
        return Result(code, *capsys.readouterr())

    return Patient(tmp_path, partial(tmp_path_factory.mktemp, "visit"), run)


@pytest.fixture
def cudalock(request, patient):
    """Runs a command in this process. Whatever `doctor` advises is tried after the test."""
    # A real environment is too large to copy, and Windows cannot replace the current folder.
    is_followed_up = not (IS_WINDOWS or request.node.get_closest_marker("real_index"))

    def run(*arguments):
        result = patient.cudalock(*arguments)
        if is_followed_up and arguments[:1] == ("doctor",):
            patient.note(list(map(str, arguments)), result.out)
        return result

    return run


@pytest.hookimpl(wrapper=True)
def pytest_pyfunc_call(pyfuncitem):
    """The fixes are tried while the test's indexes and fakes are still there."""
    result = yield
    if patient := pyfuncitem.funcargs.get("patient"):
        patient.cure_all()
    return result


@pytest.fixture
def snapshot(request, tmp_path):
    """Compare a whole message with its file. UPDATE_SNAPSHOTS=1 rewrites that."""

    def compare(text, name=""):
        test = request.node.originalname.removeprefix("test_")
        path = Path(__file__).with_name("snapshots") / f"{name or test}.txt"
        if IS_WINDOWS:
            text = re.sub(r"\\+(?=[\w.])", "/", text).replace(tmp_path.as_posix(), "/TMP")
            text = re.sub(r"(?m)^  (cudalock|with) .*", lambda m: m[0].replace('"', "'"), text)
        text = text.replace(str(tmp_path), "/TMP")
        if os.environ.get("UPDATE_SNAPSHOTS"):
            path.write_text(text, encoding="utf-8")
        assert text == path.read_text(encoding="utf-8")

    return compare


@pytest.fixture
def machine_root(tmp_path):
    """Where detection looks for /proc, /sys and container markers."""
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def fake_driver(tmp_path, machine_root, monkeypatch):
    """Install a fake driver, which the real detection code then finds."""

    def install(**options):
        if IS_WINDOWS and not options and "WINE_DLLS" in os.environ:
            (system := tmp_path / "driver/System32").mkdir(parents=True)
            for name in ("nvcuda.dll", "nvml.dll"):
                shutil.copy(Path(os.environ["WINE_DLLS"], "fake_driver.dll"), system / name)
            monkeypatch.setenv("WINDIR", str(system.parent))
        else:
            monkeypatch.setenv("LD_LIBRARY_PATH", str(write_driver(tmp_path / "driver", **options)))
        monkeypatch.setattr(target, "detect_nvidia", partial(nvidia.detect_nvidia, machine_root))

    return install


@pytest.fixture
def nvcc_channel(channel, monkeypatch, tmp_path):
    """A loopback conda-forge with fakes of nvcc, on a host with gcc 13."""
    for version, gcc in ("12.1", 15), ("12.2", 13), ("12.6", 14), ("12.8", 15), ("13.0", 16):
        bound, files = [f"gcc_impl_linux-64 >=6,<{gcc}"], {"bin/nvcc": fake_nvcc(version)}
        channel.add("cuda-nvcc-impl", f"{version}.1", ["libstdcxx"], constrains=bound, files=files)
    channel.add("libstdcxx", files={"lib/libstdc++.so": ""})
    monkeypatch.setattr("cudalock.install.wheels.toolkit.gcc_version", lambda _: "13")
    monkeypatch.setattr("cudalock.host.compilers._USUAL_TOOLKIT", tmp_path / "usr/local/cuda")
    return channel
