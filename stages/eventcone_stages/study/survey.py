"""Everything that a study measures at one site, before it is tabulated."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import attrgetter

import numpy as np

from eventcone_stages.events.options import Line, Zone
from eventcone_stages.events.rule_geometry import RulePlane
from eventcone_stages.events.samples import MAX_GAP_S
from eventcone_stages.log.bins import Interval, intersect_intervals, merge_intervals
from eventcone_stages.study.arms import U_TURN, ArmLayout, measure_layout
from eventcone_stages.study.movements import read_movements
from eventcone_stages.study.passages import Passage, find_crossings, find_movements, read_passages
from eventcone_stages.study.paths import PathSample, sample_paths
from eventcone_stages.study.proposal import Proposal, propose_geometry
from eventcone_stages.study.queues import QueueMeter
from eventcone_stages.study.sites import Site
from eventcone_stages.study.trajectories import TrajectoryReader

DEFAULT_IMAGE_SIZE = (1280, 720)
"""For a log whose tracks were deleted."""


@dataclass
class Flow:
    """The passages over the line `name` in `direction`, or from the arm `name` to the arm `direction`, in time order."""

    name: str
    direction: str
    passages: list[Passage]
    observed: list[Interval]
    turn: str = ""
    """For a movement."""

    def __post_init__(self) -> None:
        self.passages = sorted(self.passages, key=attrgetter("clock_s"))

    @cached_property
    def clock_s(self) -> np.ndarray:
        return np.array([passage.clock_s for passage in self.passages])


@dataclass
class Survey:
    site: Site
    image_size: tuple[int, int]
    sample: PathSample
    proposal: Proposal
    arms: dict[str, Zone]
    """Drawn or proposed, like `lines`."""
    layout: ArmLayout | None
    queue_meter: QueueMeter | None = None
    vehicle_flows: list[Flow] = field(default_factory=list)
    pedestrian_flows: list[Flow] = field(default_factory=list)
    movements: list[Flow] = field(default_factory=list)
    visible: dict[str, list[Interval]] = field(default_factory=dict)
    """The time in which each proposed line and arm was in view."""

    @property
    def lines(self) -> dict[str, Line]:
        return self.site.lines | self.proposal.lines

    @cached_property
    def whole_view(self) -> Flow:
        """Each vehicle once, when it left the view."""
        passages = [passage for passage in read_passages(self.site, "left") if not self.site.is_walking(passage.label)]
        return Flow("", "", passages, self.site.list_observed_intervals(""))

    def list_observed_intervals(self, *names: str) -> list[Interval]:
        """Like that of `Site`. A proposed line or arm is observed whenever it is in an observed view."""
        observed = self.site.list_observed_intervals(*("" if name in self.visible else name for name in names))
        return intersect_intervals([observed, *(self.visible[name] for name in names if name in self.visible)])


def survey_layout(site: Site) -> Survey:
    """Return the paths, proposal and arms of `site`, and the movements between drawn arms, from a bounded sample of tracks."""
    reader = TrajectoryReader(site)
    image_size, sample = reader.image_size or DEFAULT_IMAGE_SIZE, sample_paths(site, reader)
    drawn_arms, movements = read_movements(site)
    proposal = propose_geometry(site, sample, image_size, needs_arms=not drawn_arms)
    layout = measure_layout(drawn_arms, sample, image_size) if drawn_arms else proposal.layout
    survey = Survey(site, image_size, sample, proposal, drawn_arms or proposal.arms, layout)
    if drawn_arms:
        _add_movements(survey, movements)
    return survey


def survey_site(site: Site) -> Survey:
    """Measure the flows, movements and queues of `site`, at its drawn lines and arms or else at proposed ones."""
    survey, reader = survey_layout(site), TrajectoryReader(site)
    image_size, proposal, layout = survey.image_size, survey.proposal, survey.layout
    survey.queue_meter = QueueMeter(site, layout) if layout and layout.centre_m is not None else None
    crossings, movements = list[Passage](), list[Passage]()
    for batch in reader.iterate_all() if proposal or survey.queue_meter else ():
        for name, line in proposal.lines.items():
            crossings += find_crossings(batch, name, line, image_size)
        if proposal.arms:
            movements += find_movements(batch, proposal.arms, image_size)
        if survey.queue_meter:
            survey.queue_meter.update(batch)
    for name, geometry in (proposal.lines | proposal.arms).items():
        plane = RulePlane(geometry, image_size)
        hidden = merge_intervals((span for span, view in reader.turned_views.items() if not plane.is_visible(view)), MAX_GAP_S)
        edges = [-math.inf, *chain.from_iterable(hidden), math.inf]
        survey.visible[name] = list(zip(edges[::2], edges[1::2], strict=True))
    observed = site.list_observed_intervals("")
    _add_line_flows(survey, read_passages(site, "crossed") + _select_observed(crossings, observed))
    if proposal.arms:
        _add_movements(survey, _select_observed(movements, observed))
    return survey


def locate_times(clock_s: np.ndarray, intervals: Sequence[Interval]) -> np.ndarray:
    """Return the index into the sorted, disjoint `intervals` that contains each of `clock_s`; -1 where none does.

    >>> locate_times(np.array([0, 1, 2.5, 4]), [(1, 2), (3, 5)]).tolist()
    [-1, 0, -1, 1]
    """
    positions = np.searchsorted(np.ravel(intervals), clock_s, side="right")
    return np.where(positions % 2, positions // 2, -1)


def _select_observed(passages: list[Passage], observed: list[Interval]) -> list[Passage]:
    indices = locate_times(np.array([passage.clock_s for passage in passages]), observed)
    return [passage for passage, index in zip(passages, indices.tolist(), strict=True) if index >= 0]


def _group_passages(site: Site, passages: Iterable[Passage]) -> dict[tuple[str, str, bool], list[Passage]]:
    """Group `passages` by name, direction, and whether they are on foot."""
    groups = defaultdict(list)
    for passage in passages:
        groups[passage.name, passage.direction, site.is_walking(passage.label)].append(passage)
    return groups


def _add_line_flows(survey: Survey, crossings: list[Passage]) -> None:
    site, groups = survey.site, _group_passages(survey.site, crossings)
    for name, line in survey.lines.items():
        observed = survey.list_observed_intervals(name)
        directions = dict.fromkeys([*line.direction_names, *(key[1] for key in groups if key[0] == name)])
        vehicles, pedestrians = (
            [Flow(name, direction, groups.get((name, direction, is_walking), []), observed) for direction in directions]
            for is_walking in (False, True)
        )
        # A correction can put an object on a line whose filter excludes its class.
        if not site.is_for_pedestrians(line) or any(flow.passages for flow in vehicles):
            survey.vehicle_flows += vehicles
        if not site.is_for_vehicles(line) or any(flow.passages for flow in pedestrians):
            survey.pedestrian_flows += pedestrians
    if crosswalks := [name for name, zone in site.zones.items() if site.is_for_pedestrians(zone)]:
        entries = _group_passages(site, read_passages(site, "entered"))
        for name in crosswalks:
            survey.pedestrian_flows.append(Flow(name, "entered", entries[name, "", True], survey.list_observed_intervals(name)))


def _add_movements(survey: Survey, movements: list[Passage]) -> None:
    groups = _group_passages(survey.site, movements)
    for origin, zone in survey.arms.items():
        for destination, turn in survey.layout.classify_turns(origin).items() if survey.layout else ():
            # The rules report no U-turn for a zone that is not declared as an arm.
            observed = survey.list_observed_intervals(origin, destination) if zone.arm or turn != U_TURN else []
            survey.movements.append(Flow(origin, destination, groups[origin, destination, False], observed, turn))
