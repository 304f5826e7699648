"""`export`: a lock for other tools."""

from pathlib import Path

from cudalock.errors import BadInput
from cudalock.files import write_together
from cudalock.install.libtorch import FOLDER
from cudalock.lock.export import CONDA_EXPLICIT, exported
from cudalock.lock.lockfile import Lock
from cudalock.lock.recipes import left_for_later, local_paths, needs_cudalock
from cudalock.lock.wheels import OWN_WHEEL, own_wheel
from cudalock.workflow.install import chosen_lock
from cudalock.workflow.listener import Listener
from cudalock.workflow.settings import Settings

_DOCKERFILE = "dockerfile"


def export(
    settings: Settings, listener: Listener, form: str, folder: Path | None = None
) -> dict[str, str]:
    """Returns the text of each file by its name, and with a `folder` writes them there too."""
    lock = chosen_lock(settings.lock, listener, by_host=False)
    files = exported(lock, form, settings.environment / FOLDER / "lib")
    if form == CONDA_EXPLICIT and (lock.pylock.packages or lock.variables):
        wheels = f"`uv pip install --no-deps -r {lock.path}` adds the wheels"
        listener.warn(f"this has no wheels and no variables; {wheels}")
    if form == "requirements" and (
        lock.conda or lock.libtorch or lock.base or left_for_later(lock)
    ):
        listener.warn("this has only what pip can install unaided")
    if folder:
        contents = {name: text.encode() for name, text in files.items()}
        _write(contents | _beside(lock, form, folder), folder, listener)
    elif form == _DOCKERFILE and needs_cudalock(lock):
        _write({OWN_WHEEL: own_wheel().data}, lock.path.parent, listener)
    return files


def _beside(lock: Lock, form: str, folder: Path) -> dict[str, bytes]:
    """Returns the files that the exported one names."""
    found = {}
    if form in ("requirements", _DOCKERFILE) and lock.loader:
        if not (data := lock.loader_data()):
            hint = "`cudalock resolve` writes it again"
            raise BadInput(f"{lock.loader.name} is not beside {lock.path}", hints=[hint])
        found[lock.loader.name] = data
    if form == _DOCKERFILE:
        if (paths := local_paths(lock)) and folder.resolve() != lock.path.parent.resolve():
            hint = f"give --output-dir {lock.path.parent}"
            raise BadInput(f"the image needs {paths[0]}, in the lock's folder", hints=[hint])
        found[lock.path.name] = lock.path.read_bytes()
        found |= {OWN_WHEEL: own_wheel().data} if needs_cudalock(lock) else {}
    return found


def _write(files: dict[str, bytes], folder: Path, listener: Listener) -> None:
    """A project's own file holds more than our pins, so it is never replaced."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"--output-dir: {folder} is not a folder")
    wanted = {folder / name: data for name, data in files.items()}
    for path, data in wanted.items():
        if path.exists() and (not path.is_file() or path.read_bytes() != data):
            is_ours = path.suffix == ".whl" or path.name.startswith("pylock.")
            hint = "delete it" if is_ours else "leave out --output-dir, and merge the lines into it"
            raise BadInput(f"{path} exists and differs, so nothing was written", hints=[hint])
    folder.mkdir(parents=True, exist_ok=True)
    write_together(new := {path: data for path, data in wanted.items() if not path.exists()})
    for path in new:
        listener.status(f"wrote {path}")
