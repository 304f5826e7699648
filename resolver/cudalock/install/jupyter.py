"""Registering an environment as a Jupyter kernel of the user's."""

import hashlib
import json
import os
import re
import subprocess
from pathlib import Path

from cudalock.errors import BadInput
from cudalock.files import write_atomically
from cudalock.install.prefix.activation import inside
from cudalock.sources.uv import python_in

_ASK = "import ipykernel, jupyter_core.paths as paths; print(paths.jupyter_data_dir())"
_TIME_LIMIT = 120


def register_kernel(prefix: Path) -> Path:
    """Return the folder of its kernel spec. Raises `BadInput` or `NoAnswer`."""
    prefix = prefix.resolve()
    python = python_in(prefix)
    try:
        asked = subprocess.run(
            [python, "-I", "-Xutf8", "-c", _ASK],
            capture_output=True,
            timeout=_TIME_LIMIT,
            check=True,
        )
    except subprocess.SubprocessError as error:
        hint = "add it with `cudalock add ipykernel`, and run this again"
        raise BadInput(f"--kernel needs ipykernel to import in {prefix}", hints=[hint]) from error
    # Jupyter fills in `${PATH}` as it starts the kernel. It leaves alone one that is unset.
    given = {name: os.environ[name] for name in ("SYSTEMROOT", "COMSPEC") if name in os.environ}
    variables = inside(prefix, {"PATH": os.defpath, **given})
    own = {name: text.replace("$", "$$") for name, text in variables.items() if name not in given}
    own["PATH"] = own["PATH"].replace(os.defpath, "${PATH}")
    spec = {
        "argv": [str(python), "-m", "ipykernel_launcher", "-f", "{connection_file}"],
        "display_name": f"{prefix.parent.name} ({prefix.name})",
        "language": "python",
        "env": own,
    }
    # Two projects' folders may have one name.
    mark = hashlib.sha256(os.fsencode(prefix)).hexdigest()[:6]
    name = re.sub(r"[^a-z0-9._-]", "_", f"{prefix.parent.name.lower()}-{mark}")
    folder = Path(os.fsdecode(asked.stdout.splitlines()[-1]), "kernels", name)
    folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / "kernel.json", json.dumps(spec, indent=1).encode())
    return folder
