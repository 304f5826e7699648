"""`cudalock doctor --log`."""

from argparse import Namespace

from cudalock.cli.options import target_host
from cudalock.cli.output import Output
from cudalock.errors import Incompatible
from cudalock.files import read_paste
from cudalock.host.pasted import pasted_facts
from cudalock.host.target import only
from cudalock.logs.recognise import recognise
from cudalock.report.findings import cause_lines


def run(options: Namespace, output: Output) -> int:
    text = read_paste(options.log)
    # The log may come from any machine, so nothing about this one counts.
    output.host = host = target_host(options, only(pasted_facts(text), "log"))
    found = recognise(text, host)
    if output.as_json:
        verdict = output.findings(found.causes, (), found.fixes)
        output.json(
            {"compatible": False if found.causes else None, **verdict, "notes": found.notes}
        )
    else:
        heading = "The log shows" if found.causes else "No verdict: no known fault is in this log"
        output.line(heading, "bold")
        for line in (*cause_lines(found.causes), *output.fix_lines(found.fixes)):
            output.line(line)
        for note in found.notes:
            output.prose(f"note: {note}")
    return Incompatible.exit_code if found.causes else 0
