"""`cudalock validate --binary`."""

from argparse import Namespace
from pathlib import Path

from cudalock.cli.output import Output
from cudalock.errors import BadInput, Incompatible
from cudalock.install.libtorch import FOLDER
from cudalock.install.prefix.layout import read_receipt
from cudalock.lock.lockfile import read_lock
from cudalock.validate.built_program import check_program


def run(options: Namespace, output: Output) -> int:
    prefix = options.prefix or Path(".venv")
    receipt = read_receipt(prefix)
    folder = prefix.absolute() / FOLDER / "lib" if receipt and receipt.libtorch else None
    if options.lock:
        libtorch = read_lock(options.lock).libtorch
        if not (libtorch and receipt and receipt.libtorch.get("version") == str(libtorch.version)):
            raise BadInput(
                f"the libtorch of {options.lock} is not installed in {prefix}",
                hints=["give the environment with --prefix in place of the lock"],
            )
    if options.prefix and not folder:
        raise BadInput(f"{prefix} is not an environment with a libtorch from `cudalock install`")
    use_gpu = not (folder and receipt) or receipt.use_gpu
    found = check_program(options.binary, folder, use_gpu=use_gpu, limit=options.time_limit)
    if output.as_json:
        findings = output.findings(found.causes, found.warnings, found.fixes)
        output.json({"compatible": not found.causes, **findings, "libraries": found.libraries})
    elif found.causes:
        output.prose(f"Faulty: {options.binary}", "bold red")
        verdict = Incompatible("", found.causes, warnings=found.warnings, fixes=found.fixes)
        output.refusal(verdict)
    else:
        output.prose(f"Linked correctly, and not run: {options.binary}", "bold green")
        for path in found.libraries.values():
            output.line(f"  {path}")
        output.warnings(found.warnings)
    return Incompatible.exit_code if found.causes else 0
