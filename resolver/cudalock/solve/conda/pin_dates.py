"""When the releases that a request's match specs name came out. It needs the conda extra."""

import math
import re
from collections.abc import Iterator
from datetime import datetime

from cudalock.model.ecosystems import CONDA
from cudalock.model.host import Host
from cudalock.model.request import Request
from cudalock.solve.conda.judge import Judge
from cudalock.solve.conda.problem import CondaProblem
from cudalock.solve.conda.search import series_of
from cudalock.sources.conda.packages import CondaPackages
from cudalock.sources.conda.records import published
from cudalock.sources.repository import Repository

_FLOOR = re.compile(r"(?:^|[,|])(?:[>~=]?=)?(\d[^,|]*)")


def pin_dates(
    request: Request, host: Host, repository: Repository
) -> Iterator[tuple[datetime, str]]:
    """Yields when the first build that meets each lower bound came out, and its release."""
    judge = Judge(request, host, CondaPackages(repository))
    problem = CondaProblem(request, host, repository.channels, judge, math.inf)
    for requirement in request.conda:
        if not (floor := _FLOOR.search(requirement.version)):
            continue
        named = problem.matching(requirement, problem.records(requirement.package))
        # A later release stands in for none that is gone, since it may be years later.
        wanted = series_of(floor[1])
        alike = (record for record in named if series_of(str(record.version)) == wanted)
        dated = [(date, str(r.version)) for r in alike if (date := published(r))]
        if dated:
            date, version = min(dated)
            yield date, f"{CONDA}{requirement.package} {version}"
