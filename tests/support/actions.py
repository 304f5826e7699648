"""What a user does on reading a fix of `doctor`'s, on the tests' own fakes.

Each action has a pattern for the words that ask for it. One that finds nothing to act on returns
False. A folder at the end of `LD_LIBRARY_PATH` stands for the system's libraries.
"""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from uv import find_uv_bin

from support.fakes import write_driver
from support.native import described

ACTIONS = []
BEYOND_TESTS = ("Reboot",)
"""These are the words of the fixes that tests see printed and cannot carry out."""


def asked_by(pattern):
    def register(action):
        ACTIONS.append((pattern, action))
        return action

    return register


def uv(*arguments):
    """Runs uv's pip interface in `.venv`."""
    index = ("-i", os.environ["PIP_INDEX_URL"]) if arguments[0] == "install" else ()
    command = [find_uv_bin(), "-q", "--no-config", "--no-cache", "pip", *arguments, *index]
    subprocess.run([*command, "-p", ".venv"], check=True)


def _path():
    return [*filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":"))]


def _set_path(folders):
    os.environ["LD_LIBRARY_PATH"] = ":".join(map(str, folders))


def _drop(is_meant):
    before = _path()
    _set_path(each for each in before if not is_meant(Path(each).absolute()))
    return _path() != before


def _folder_with(patient, name):
    """Returns a folder that has such a file, and that the loader is not told of."""
    told = [Path(each).absolute() for each in _path()]
    places = (path.parent for path in sorted(patient.root.rglob(name)))
    return next((p for p in places if p not in told and "cache" not in p.parts), None)


def _soname(patient):
    said = (
        c["needed"] or c["message"]
        for c in patient.report["causes"]
        if c["code"] == "missing-library"
    )
    return re.findall(r"lib[\w+-]+\.so[.\d]*(?<!\.)", next(said))[-1]


# The loader's path


@asked_by(r"take (/\S+) (?:out of LD_LIBRARY_PATH|off the loader's path)")
def drop_folder(_patient, folder):
    return _drop(lambda each: each == Path(folder))


@asked_by(r"take the folder with the (?:other|stub) (\S+) out of LD_LIBRARY_PATH")
@asked_by(r"remove the other (libtorch),")
def drop_the_first_with(_patient, name):
    pattern = "libc10.so" if name == "libtorch" else f"{name}*"
    first = next((Path(each).absolute() for each in _path() if any(Path(each).glob(pattern))), None)
    return _drop(lambda each: each == first)


@asked_by(r"take CUDA's folders out of LD_LIBRARY_PATH")
def drop_cuda(_patient):
    return _drop(lambda each: any(each.glob("libcu[!d]*")) or any(each.glob("libcudart*")))


@asked_by(r"unset (LD_\w+)(?: and (LD_\w+))?")
def unset(_patient, *names):
    for name in filter(None, names):
        del os.environ[name]


@asked_by(r"put (\S*/\S+) first in LD_LIBRARY_PATH")
def put_first(_patient, folder):
    _set_path([folder, *_path()])


@asked_by(r"put the folder of the newer (libstdc\+\+) first")
@asked_by(r"put (libtorch)'s lib folder in LD_LIBRARY_PATH")
@asked_by(r"remove the other (libtorch),.* or put this one's folder first")
@asked_by(r"put its folder in LD_LIBRARY_PATH()")
def put_own_first(patient, name):
    folder = _folder_with(patient, f"{name}*.so*" if name else _soname(patient))
    return bool(folder) and put_first(patient, folder)


# The host


@asked_by(r"^install (lib\S+\.so\S*) on the host")
@asked_by(r"^install it\b()")
def install_library(patient, soname):
    soname = soname or _soname(patient)
    if "--host" in patient.arguments:
        node = Path(patient.arguments[patient.arguments.index("--host") + 1])
        node.write_text(node.read_text().replace("libraries = [", f'libraries = ["{soname}", '))
        return
    (system := patient.root / "system").mkdir(exist_ok=True)
    (system / soname).write_bytes(described(soname, ""))
    _set_path([*_path(), system])


@asked_by(r"^update (libstdc\+\+)")
def update_library(patient, name):
    shutil.copytree(_folder_with(patient, f"{name}.so*"), patient.root / "system")
    _set_path([*_path(), patient.root / "system"])


@asked_by(r"install the NVIDIA driver's libraries")
def install_driver(patient):
    _set_path([*_path(), write_driver(patient.root / "system")])


@asked_by(r"check CUDA_VISIBLE_DEVICES")
def show_the_gpus(_patient):
    del os.environ["CUDA_VISIBLE_DEVICES"]


@asked_by(r"put a folder with libcuda\.so in (LIBRARY_PATH) and (\w+)")
def lead_the_linker_to_the_driver(patient, *names):
    folder = write_driver(patient.root / "system", ["libcuda.so"])
    os.environ.update(dict.fromkeys(names, str(folder)))


@asked_by(r"install gcc, or set CC")
def set_cc(_patient):
    os.environ["CC"] = subprocess.check_output("command -v cc", shell=True, text=True).strip()


# The program


@asked_by(r"import torch before the extension")
def import_torch_first(patient):
    job = patient.root / "job.py"
    return "import torch" not in job.read_text() and job.write_text(
        f"import torch\n{job.read_text()}"
    )


@asked_by(r"allow (\S+) and any class .* with (torch\S+)\. ")
def allow_a_class(patient, name, function):
    _edit_job(patient, "torch.load(", f"{function}([{name}]); torch.load(")


@asked_by(r"pass (weights_only=False)")
def pass_a_keyword(patient, keyword):
    _edit_job(patient, ".pt')", f".pt', {keyword})")


@asked_by(r"or set (TORCH_\w+)=(\w+)")
def set_variable(_patient, name, value):
    os.environ[name] = value


def _edit_job(patient, old, new):
    job = patient.root / "job.py"
    job.write_text(job.read_text().replace(old, new))


@asked_by(r"compile it with (-D\S+)")
def compile_with(patient, flag):
    patient.program = patient.program.replace("c++ ", f"c++ {flag} ")


@asked_by(r"install torch first and build with (--\S+)")
def build_beside_torch(patient, flag):
    uv("install", "torch")
    patient.program += f" {flag}"


# The packages


@asked_by(r"last resort, install '(\S+)';")
@asked_by(r"^install '?([\w.-]+[<>=][^\s']+)'?$")
def install_range(patient, requirement):
    prefix = re.search(r"\S*env(?=/bin/)", patient.program or "")
    if prefix and prefix[0] != ".venv":
        Path(".venv").symlink_to(prefix[0])
    uv("install", requirement)


@asked_by(r"install the (torch) that it was built for")
@asked_by(r"rebuild (it) against this one")
@asked_by(r"install the (extension)'s build for this torch")
def install_the_matching_build(patient, which):
    wanted = patient.matching.get("torch" if which == "torch" else "extension")
    return bool(wanted) and uv("install", "--no-deps", wanted)


@asked_by(r"^reinstall torch$")
def reinstall_torch(patient):
    return not patient.matching and uv("install", "--reinstall", "torch")


@asked_by(r"uninstall both, and install (\S+-gpu) alone")
def install_alone(_patient, name):
    uv("uninstall", name, name.removesuffix("-gpu"))
    uv("install", name)


@asked_by(r"reinstall NVIDIA's wheels at the versions that the framework requires")
@asked_by(r"reinstall the one that torch requires")
def reinstall_what_torch_requires(_patient):
    if _path():  # The wheels are not what loads.
        return False
    return uv("install", "--reinstall", "torch")


@asked_by(r"`(cudalock [^`]*)`")
def run_cudalock(patient, line):
    if line.split()[1] in ("doctor", "explain"):  # It only asks another question.
        return False
    for command in line.split(" && "):
        words = shlex.split(command)[1:]
        patient.succeeds(*(_in_the_venv(patient) if word == "CMD" else word for word in words))
    if words[0] == "resolve":
        patient.succeeds("install")
    if patient.program:
        patient.program = re.sub(r"\S*env/bin/", ".venv/bin/", patient.program)
    return True


def _in_the_venv(patient):
    return re.sub(r"\S*env/bin/", "", patient.program)
