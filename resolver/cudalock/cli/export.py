"""`cudalock export`."""

from argparse import Namespace
from pathlib import Path

from cudalock.cli.choose_lock import chosen_lock
from cudalock.cli.output import Output
from cudalock.environment.libtorch import FOLDER
from cudalock.errors import BadInput
from cudalock.files import write_atomically
from cudalock.lock.export import CONDA_EXPLICIT, exported
from cudalock.lock.recipes import left_for_later


def run(options: Namespace, output: Output) -> int:
    lock = chosen_lock(options.lock, output, by_host=False)
    files = exported(lock, options.format.lower(), options.prefix / FOLDER / "lib")
    if options.format.lower() == CONDA_EXPLICIT and (lock.pylock.packages or lock.variables):
        wheels = f"`uv pip install --no-deps -r {lock.path}` adds the wheels"
        output.note(f"this has no wheels and no variables; {wheels}", "warning", "yellow")
    if options.format.lower() == "requirements" and (
        lock.conda or lock.libtorch or left_for_later(lock)
    ):
        output.note("this has only what pip can install unaided", "warning", "yellow")
    if options.output_dir:
        contents = {name: text.encode() for name, text in files.items()}
        if options.format.lower() == "requirements" and lock.loader:
            if not (data := lock.loader_data()):
                hint = "`cudalock resolve` writes it again"
                raise BadInput(f"{lock.loader.name} is not beside {lock.path}", hints=[hint])
            contents[lock.loader.name] = data
        _write(contents, options.output_dir, output)
    else:
        parts = (f"# {name}\n{text}" if len(files) > 1 else text for name, text in files.items())
        print("\n".join(parts), end="")
    return 0


def _write(files: dict[str, bytes], folder: Path, output: Output) -> None:
    """A project's own file holds more than our pins, so it is never replaced."""
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"--output-dir: {folder} is not a folder")
    wanted = {folder / name: data for name, data in files.items()}
    for path, data in wanted.items():
        if path.exists() and (not path.is_file() or path.read_bytes() != data):
            raise BadInput(
                f"{path} exists and differs, so nothing was written",
                hints=["leave out --output-dir, and merge the lines into it"],
            )
    folder.mkdir(parents=True, exist_ok=True)
    for path, data in wanted.items():
        write_atomically(path, data)
        output.note(f"wrote {path}")
