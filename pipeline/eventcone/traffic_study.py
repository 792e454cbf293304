"""`eventcone.study()`: the traffic study of a finished run, as a workbook and a proposed configuration."""

import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import UTC, tzinfo
from os import PathLike
from pathlib import Path

from eventcone.runs.arguments import check_new_file, to_path
from eventcone.runs.results import read_units
from eventcone.web.snippets import format_configuration
from eventcone_stages.core.files import write_atomically
from eventcone_stages.core.units import UnitSystem, get_units
from eventcone_stages.errors import InputError, UsageError
from eventcone_stages.events.options import SiteRules
from eventcone_stages.events.stage import DECLARED_CLASSES_KEY
from eventcone_stages.log import filters
from eventcone_stages.log.reader import Log, Query
from eventcone_stages.study.compute import compute_study
from eventcone_stages.study.content import SiteStudy
from eventcone_stages.study.sites import list_sites
from eventcone_stages.study.workbook import render_workbook


@dataclass(frozen=True)
class Study:
    """The result of `study()`."""

    sites: list[SiteStudy]
    workbook_path: Path | None
    proposal_paths: list[Path]
    """The configuration of each site that has proposed lines or arms."""


def study(
    log: str | PathLike[str],
    *,
    out: str | PathLike[str] | None = None,
    units: UnitSystem | None = None,
    bin_length: str = "15min",
    time_zone: str | None = None,
    cameras: Sequence[str] | str = (),
    since: str | None = None,
    until: str | None = None,
) -> Study:
    """Return the traffic study of the output directory `log`, and write it to the new workbook `out` if that is set.

    The other arguments are the options of `eventcone study`. What was proposed is saved beside `out`, as YAML.
    """
    for name, value in {"bin_length": bin_length, "time_zone": time_zone, "since": since, "until": until}.items():
        if not isinstance(value, str) and (value is not None or name == "bin_length"):
            raise UsageError(f"{name}: expected a string; got {type(value).__name__}")
    workbook_path = None if out is None else check_new_file(to_path("out", out), ".xlsx")
    cameras = [cameras] if isinstance(cameras, str) else cameras
    if not isinstance(cameras, Sequence) or not all(isinstance(name, str) for name in cameras):
        raise UsageError(f"cameras: expected a name or a list of names; got {cameras!r}")
    zone, bin_s = filters.parse_time_zone(time_zone) if time_zone else None, filters.parse_bin_seconds(bin_length)
    with Log(to_path("log", log)) as reader:
        display_units = get_units(units or read_units(reader.directory))
        query = _parse_query(reader, zone, cameras, since, until)
        if not (sites := list(compute_study(reader, display_units, query, bin_s, zone))):
            selection = " that matches --camera, --since and --until" if cameras or since or until else ""
            raise InputError(f"{reader.path}: a study needs a fixed camera's recording, and this log has none{selection}")
    return Study(sites, workbook_path, _write_files(sites, workbook_path) if workbook_path else [])


def _parse_query(log: Log, zone: tzinfo | None, cameras: Sequence[str], since: str | None, until: str | None) -> Query:
    """Read `since` and `until` on the clock that the study shows: that of `zone`, or else of the first site."""
    sites = list_sites(log, filters.parse_query(log, cameras=cameras), zone)
    return filters.parse_query(log, sites[0].time_zone[0] if sites else UTC, cameras=cameras, since=since, until=until)


def _write_files(sites: list[SiteStudy], workbook_path: Path) -> list[Path]:
    """Write the workbook of `sites` and their proposals, all or none, and return the paths of the proposals."""
    proposals = {
        workbook_path.with_name(f"{workbook_path.stem}{f'-{number}' * (len(sites) > 1)}.yaml"): _format_proposal(site)
        for number, site in enumerate(sites, 1)
        if site.proposal
    }
    contents = {path: content for path, content in proposals.items() if not path.is_file() or path.read_bytes() != content}
    contents[workbook_path] = render_workbook(sites)
    if existing := [path for path in contents if path.exists(follow_symlinks=False)]:
        raise UsageError(f"{existing[0]} exists with other content; choose another --out, or move it")
    with ExitStack() as stack:
        for path, content in contents.items():
            stack.enter_context(write_atomically(path)).write_bytes(content)
    return list(proposals)


def _format_proposal(site: SiteStudy) -> bytes:
    """Return a configuration with the rules of `site` and what was proposed for it."""
    rules = {name: value for name, value in site.rules.items() if name in SiteRules.model_fields}
    rules["own_classes"] = [*rules.get("own_classes", ()), *site.rules.get(DECLARED_CLASSES_KEY, ())]
    rules["lines"], rules["zones"] = rules.get("lines", {}) | site.proposal.lines, rules.get("zones", {}) | site.proposal.arms
    header = f"# Proposed for {json.dumps(site.name)}. Edit it, then: eventcone replay OUT --config THIS_FILE\n"
    return (header + format_configuration(SiteRules(**rules), site.is_blurred)).encode()
