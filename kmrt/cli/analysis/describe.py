"""`kmrt describe` explains the clusters of a result."""

import json as json_text
from pathlib import Path
from typing import Annotated

from typer import Argument

from kmrt.cli.options import Json

EXAMPLES = ["kmrt describe result", "kmrt describe result --json"]


def describe(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder that `kmrt fit` or `kmrt predict` wrote.")],
    json: Json = False,
) -> None:
    """Tell each cluster's size, spread, traits and most typical rows."""
    from kmrt.cli.analysis import diagnosis, report
    from kmrt.data.model import load_model
    from kmrt.data.results.traits import Clusters

    clusters = Clusters(load_model(folder))
    warnings = diagnosis.warnings_of(clusters)
    print(json_text.dumps(report.report_fields(clusters, warnings)) if json else report.full_report(clusters, warnings))
