"""`eventcone study`: writes the traffic study of a log as a workbook."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from eventcone.cli.events import Cameras, LogPath, Since, Until, find_latest_run
from eventcone.cli.options import UnitsOption


def study(
    log: LogPath = None,
    out: Annotated[Path, Option(metavar="FILE.xlsx", help="Write to this new file.")] = Path("study.xlsx"),
    bin_length: Annotated[str, Option("--bin", metavar="LENGTH", help="Of the rows of the tables.")] = "15min",
    since: Since = None,
    until: Until = None,
    time_zone: Annotated[str | None, Option(metavar="ZONE", help="For input and output times. [default: the run's]")] = None,
    cameras: Cameras = None,
    units: UnitsOption = None,
) -> None:
    """Write a fixed camera's counts, turning movements, speeds, headways and queues as a workbook."""
    from eventcone import traffic_study

    options: dict[str, Any] = {"bin_length": bin_length, "since": since, "until": until, "time_zone": time_zone, "units": units}
    result = traffic_study.study(log or find_latest_run(), out=out, cameras=cameras or (), **options)
    print(f"The study is in {out}")
    for site, path in zip((site for site in result.sites if site.proposal), result.proposal_paths, strict=True):
        print(f"Proposed for {site.name}: {', '.join([*site.proposal.lines, *site.proposal.arms])}")
        print(f"  Check them on the Summary sheet. To change them, edit {path} and pass it to `eventcone replay --config`.")
