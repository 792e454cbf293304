"""Track id life cycle: assignment at first output, retention during occlusion, and termination."""

import math
from collections import deque

import numpy as np

from eventcone_stages.geometry.boxes import compute_iou_matrix
from eventcone_stages.messages import Objects
from eventcone_stages.tracking.dead_reckoning import compute_path_error, has_direction
from eventcone_stages.tracking.kalman import project_state
from eventcone_stages.tracking.records import (
    ANCHOR_DTYPE,
    HEIGHT,
    IDENTITY_DTYPE,
    NONE,
    SLOTS,
    TRACK_OUTPUT_DTYPE,
    Record,
    ensure_capacity,
)
from eventcone_stages.tracking.standing_vehicles import MIN_STANDING_S, hold_standing_vehicles, is_at_anchor, turn_anchors
from eventcone_stages.tracking.subspace import compute_distances
from eventcone_stages.tracking.vehicle_sections import MIN_LENGTH_M, is_section
from eventcone_stages.tracking.window import Window

SAMPLE_INTERVAL_S, GALLERY_SIZE, MIN_SAMPLES = 0.3, 12, 3
"""An identity's appearance gallery covers its last few unoccluded seconds."""
MAX_GALLERIES = 12
"""The subspace uses only the nearest objects, so that its cost is independent of the object count."""
MAX_DISTANCE = 2.0
"""The maximum subspace distance for re-identification."""
MIN_PARKED_IOU = 0.5
"""The minimum box IoU that re-identifies a parked vehicle."""
DRIFT_MPS, DRIFT_M = 1.0, 1.0
"""How far from its linear path an occluded person may reappear."""
MAX_ABSENCE_S, MAX_PATH_ERROR = 2.5, 2.0
"""A vehicle that was absent for longer than this keeps its id only within this many sigmas of its extrapolated path."""
MAX_SHORT_PATH_ERROR, MIN_COLOUR_COEFFICIENT = 3.0, 0.88
"""After a shorter absence, a new track within this many sigmas, and with similar colours, continues it."""
TRAVEL_MEMORY_S = 2.0
"""The time constant of the velocity of that path. The last velocity of a track, from its weakest boxes, is unreliable."""
_EVIDENCE_COLUMNS = ("votes", "subclass_votes", "shape_weights", "shape_information", "travel")


class IdentityTable:
    """The table of identities, and their appearance galleries."""

    def __init__(self, memory_s: float, appearance: bool, first_id: int = 1) -> None:
        self.table = np.zeros(16, IDENTITY_DTYPE)
        self._anchors, self._parked_outputs = np.zeros(16, ANCHOR_DTYPE), np.zeros(16, TRACK_OUTPUT_DTYPE)
        self._memory_s, self._appearance = memory_s, appearance
        self._galleries: dict[int, deque[np.ndarray]] = {}
        self._sampled_s = -np.inf
        self._last_id = first_id - 1
        self._ended: list[int] = []

    def reserve_rows(self, row_count: int) -> None:
        """Ensure that the table has `row_count` free rows."""
        self.table = ensure_capacity(self.table, int(np.count_nonzero(self.table["used"])) + row_count)
        if len(self._anchors) < len(self.table):
            self._anchors = ensure_capacity(self._anchors, len(self.table))
            self._parked_outputs = ensure_capacity(self._parked_outputs, len(self.table))

    def join_sections(self, outputs: np.ndarray, window: Window, final: bool) -> np.ndarray:
        """Return `outputs` without the new tracks that are sections of another vehicle, whose box then includes them.

        A section remains unreported, and inherits the id if it outlasts its host.
        """
        table, candidates = (
            self.table,
            np.flatnonzero((outputs["prior"][:, 0] >= MIN_LENGTH_M) | outputs["undersized"]).tolist(),
        )
        is_kept = np.ones(len(outputs), bool)
        for n in candidates:
            section, row = outputs[n], outputs["identity_index"][n]
            if table["reported"][row] and not section["is_first_frame"]:
                continue
            host_id = table["host_id"][row]
            for m in candidates:
                host = outputs[m]
                is_older = m < n or (table["reported"][host["identity_index"]] and not host["is_first_frame"])
                standing_s = self._anchors["standing_s"][host["identity_index"]]
                if is_kept[m] and is_older and is_section(section, host, standing_s, 0 < host_id == host["id"]):
                    host["box"][:2] = np.minimum(host["box"][:2], section["box"][:2])
                    host["box"][2:] = np.maximum(host["box"][2:], section["box"][2:])
                    is_kept[n] = False
                    if final:
                        table["reported"][row], table["host_id"][row] = False, host["id"]
                    break
            if final and is_kept[n] and host_id and host_id not in outputs["id"]:
                for lost in np.flatnonzero(table["used"] & (table["id"] == host_id)).tolist():
                    self._merge_identity(row, lost, window)
                    section["id"], section["is_first_frame"] = host_id, False
        return outputs if is_kept.all() else outputs[is_kept]

    def assign_ids(self, outputs: np.ndarray, pool: np.ndarray, window: Window, tick: int, final: bool) -> None:
        """Assign an id to each of `outputs` that has none. On its first `final` frame, it may get a lost track's."""
        if final:
            self._restart_off_path_vehicles(outputs, window.frames[tick % SLOTS])
        for output in outputs[outputs["is_first_frame"] | (outputs["id"] == 0)]:
            row = output["identity_index"]
            track = pool[self.table["pool_index"][row]]
            if output["is_first_frame"] and (lost := self._reidentify_track(output, outputs, track, window, tick)) != NONE:
                self._merge_identity(row, lost, window)
            elif not output["id"]:
                self.table["id"][row] = self._last_id = self._last_id + 1
        outputs["id"] = self.table["id"][outputs["identity_index"]]

    def hold_standing_vehicles(self, outputs: np.ndarray, window: Window, tick: int, final: bool) -> np.ndarray:
        """Return `outputs` of a fixed camera with its standing vehicles at their anchors, detected at `tick` or not."""
        if not final and any(message.pose.turning for message in window.messages):
            return outputs  # The anchors are in the view of the last committed frame.
        if final and window.get_message(tick).pose.turning:
            turn_anchors(self._anchors, window.frames[(tick - 1) % SLOTS], window.frames[tick % SLOTS])
        extended, slot = np.empty(len(self.table), TRACK_OUTPUT_DTYPE), tick % SLOTS
        extended[: len(outputs)] = outputs
        count = hold_standing_vehicles(
            *(extended, len(outputs), self.table, self._anchors, self._parked_outputs),
            *(window.frames[slot], window.table[slot], float(self._memory_s), final),
        )
        return extended[:count]

    def commit_frame(self, outputs: np.ndarray, window: Window, tick: int) -> tuple[int, ...]:
        """Update the galleries from `outputs` of the committed `tick`, and return the ids that end on it."""
        objects, table = window.get_message(tick), self.table
        time_s = objects.stamp.time_s
        rows = outputs["identity_index"]
        table["output_s"][rows], table["position_m"][rows] = time_s, outputs["position_m"]
        if time_s - self._sampled_s >= SAMPLE_INTERVAL_S:
            table["creep_mps"][rows], table["side"][rows] = outputs["creep_mps"], outputs["side"]
            is_known = np.isfinite(outputs["speed_mps"])
            table["travel"][rows[is_known]] *= math.exp((self._sampled_s - time_s) / TRAVEL_MEMORY_S)
            table["travel"][rows[is_known], :3] += outputs["velocity_mps"][is_known]
            table["travel"][rows[is_known], 3] += 1
            self._sampled_s = time_s
            self._update_galleries(outputs[outputs["source_index"] != NONE], objects)
            idle = table["used"] & (table["pool_index"] == NONE) & (table["last_seen_s"] < window.messages[0].stamp.time_s)
            for row in np.flatnonzero(idle).tolist():
                if not self._can_reidentify(row, window.frames[tick % SLOTS]):
                    self._end_identity(row)
        ended, self._ended = tuple(self._ended), []
        return ended

    def end_all(self) -> None:
        """End every identity, on the next frame to be committed."""
        for row in np.flatnonzero(self.table["used"]).tolist():
            self._end_identity(row)

    def _end_identity(self, row: int) -> None:
        if self.table["reported"][row]:
            self._ended.append(int(self.table["id"][row]))
        self.table["used"][row], self._anchors["standing_s"][row] = False, 0.0
        self._galleries.pop(row, None)

    def _restart_off_path_vehicles(self, outputs: np.ndarray, frame: Record) -> None:
        """End the id of each vehicle in `outputs` that returns after a long absence away from its path."""
        table, rows = self.table, outputs["identity_index"]
        was_absent = (table["output_s"][rows] < frame["time_s"] - MAX_ABSENCE_S) & ~outputs["is_first_frame"]
        for n in np.flatnonzero(was_absent).tolist():
            output, row = outputs[n], rows[n]
            identity = table[row]
            is_standing = self._anchors["standing_s"][row] >= MIN_STANDING_S
            if identity["class_group"] or is_standing or not compute_path_error(identity, output, frame) > MAX_PATH_ERROR:
                continue
            self._end_identity(row)
            identity["used"], identity["id"], output["id"], output["is_first_frame"] = True, 0, 0, True
            for column in (*_EVIDENCE_COLUMNS, "ground_cues"):
                table[column][row] = 0

    def _update_galleries(self, outputs: np.ndarray, objects: Objects) -> None:
        if self._appearance and (features := _get_embeddings(objects)) is not None:
            for row, source in zip(outputs["identity_index"].tolist(), outputs["source_index"].tolist(), strict=True):
                self._galleries.setdefault(row, deque(maxlen=GALLERY_SIZE)).append(features[source].copy())

    def _can_reidentify(self, row: int, frame: Record) -> bool:
        """Return whether the lost identity at `row` can be re-identified, and its position is in view on `frame`."""
        identity, anchor = self.table[row], self._anchors[row]
        if anchor["standing_s"] >= MIN_STANDING_S and frame["time_s"] - anchor["seen_s"] <= self._memory_s:
            return True
        is_parked = identity["parked"] and not frame["fixed"]
        identifiable = is_parked or len(self._galleries.get(row, ())) >= MIN_SAMPLES
        if not (identity["reported"] and identifiable) or frame["time_s"] - identity["last_seen_s"] > self._memory_s:
            return False
        box = _project_box(identity["state"], frame)
        if is_parked:
            return bool((box[2:] > 0).all() and (box[:2] < frame["image_size"]).all())
        return _is_clear_of_border(identity, frame)

    def _compare_colours(self, row: int, track: Record) -> float:
        """Return the Bhattacharyya coefficient of the colours of `track` and the gallery of `row`; 0 if either has none."""
        if not (track["has_colours"] and self._galleries.get(row)):
            return 0.0
        colours = np.mean(self._galleries[row], axis=0)[: len(track["colours"])]
        return float(colours @ track["colours"] / (np.linalg.norm(colours) * np.linalg.norm(track["colours"]) + 1e-9))

    def _reidentify_track(self, output: Record, outputs: np.ndarray, track: Record, window: Window, tick: int) -> int:
        """Return the row of the lost identity that the new `track` continues, or NONE. `output` is its row of `outputs`."""
        table, frame, row = self.table, window.frames[tick % SLOTS], output["identity_index"]
        eligible = table["used"] & table["reported"] & (table["class_group"] == track["class_group"])
        eligible[row] = False
        first_s, is_vehicle = window.frames["time_s"][track["first"] % SLOTS], track["class_group"] == 0
        absent = np.setdiff1d(np.flatnonzero(eligible), outputs["identity_index"])
        if is_vehicle and (match := self._find_vehicle(absent, output, track, frame, first_s)) != NONE:
            return match
        lost = [n for n in absent[table["state_s"][absent] < first_s].tolist() if self._can_reidentify(n, frame)]
        if not frame["fixed"] and (parked := [other for other in lost if table["parked"][other]]):
            newest = window.frames[window.now % SLOTS]
            boxes = np.array([_project_box(table["state"][other], newest) for other in parked])
            ious = np.nan_to_num(compute_iou_matrix(_project_box(track["state"], newest)[None], boxes)[0])
            if ious.max() > MIN_PARKED_IOU:
                return parked[ious.argmax()]
        lost = [other for other in lost if other in self._galleries]
        if is_vehicle:
            lost = [n for n in lost if has_direction(output) and compute_path_error(table[n], output, frame) < MAX_PATH_ERROR]
        else:
            lost = [other for other in lost if _is_in_cone(table[other], table[row])]
        samples = _get_samples(track, window) if lost else []
        if not samples:
            return NONE
        rows = [other for other, gallery in self._galleries.items() if eligible[other] and len(gallery) >= MIN_SAMPLES]
        distances_m = np.linalg.norm(table["state"][rows, :3] - track["state"][:3], axis=1)
        rows = [rows[n] for n in np.lexsort((distances_m, ~np.isin(rows, lost)))[:MAX_GALLERIES]]
        if not rows:
            return NONE
        distances = compute_distances([np.array(self._galleries[other]) for other in rows], np.array(samples))
        return rows[distances.argmin()] if distances.min() < MAX_DISTANCE and rows[distances.argmin()] in lost else NONE

    def _find_vehicle(self, absent: np.ndarray, output: Record, track: Record, frame: Record, first_s: float) -> int:
        """Return the row in `absent` that stood at `output`, or that was lost just before `first_s` on its path, or NONE."""
        errors = []
        for row in absent.tolist():
            identity, anchor = self.table[row], self._anchors[row]
            if anchor["standing_s"] >= MIN_STANDING_S and not has_direction(output) and is_at_anchor(output["box"], anchor):
                return row
            if (
                frame["time_s"] - MAX_ABSENCE_S < identity["output_s"] < first_s
                and self._compare_colours(row, track) > MIN_COLOUR_COEFFICIENT
                and _is_clear_of_border(identity, frame)
                and (error := compute_path_error(identity, output, frame)) < MAX_SHORT_PATH_ERROR
            ):
                errors.append((error, row))
        return min(errors)[1] if errors else NONE

    def _merge_identity(self, row: int, lost: int, window: Window) -> None:
        """Transfer the id, votes, shape, anchor and gallery of the identity `lost` to the new identity at `row`."""
        table, indices = self.table, window.table["identity_index"]
        table["id"][row], table["output_s"][row] = table["id"][lost], table["output_s"][lost]
        for column in _EVIDENCE_COLUMNS:
            table[column][row] += table[column][lost]
        self._anchors[row], self._parked_outputs[row] = self._anchors[lost], self._parked_outputs[lost]
        table["used"][lost], self._anchors["standing_s"][lost] = False, 0.0
        indices[indices == lost] = NONE
        if lost in self._galleries:
            self._galleries[row] = self._galleries.pop(lost)


def _project_box(state: np.ndarray, frame: Record) -> np.ndarray:
    """Return the box of `state` on `frame`; NaN behind the camera."""
    box = np.empty(4)
    return box if project_state(state.copy(), frame, box) > 0 else np.full(4, np.nan)


def _is_clear_of_border(identity: Record, frame: Record) -> bool:
    """Return whether the last state of `identity` is well inside `frame`, so that it was lost without leaving the view."""
    box = _project_box(identity["state"], frame)
    margin = (box[2] - box[0]) / 4
    return bool(box[0] > margin and box[2] < frame["image_size"][0] - margin and box[1] < frame["image_size"][1])


def _is_in_cone(lost: Record, candidate: Record) -> bool:
    """Return whether `candidate` is in the event cone of `lost`: near its path, at zero up to its last speed."""
    gap_s = candidate["state_s"] - lost["state_s"]
    offset_m, path_m = candidate["state"][:3] - lost["state"][:3], lost["state"][3:6] * gap_s
    fraction = np.clip(offset_m @ path_m / (path_m @ path_m + 1e-9), 0, 1)
    return bool(np.linalg.norm(offset_m - fraction * path_m) < DRIFT_M * lost["state"][HEIGHT] + DRIFT_MPS * gap_s)


def _get_embeddings(objects: Objects) -> np.ndarray | None:
    """Return the (N, D) concatenation of the available colours and unit descriptors, or None without either."""
    parts = [] if objects.colours is None else [objects.colours]
    if objects.descriptors is not None:
        parts.append(objects.descriptors / (np.linalg.norm(objects.descriptors, axis=1, keepdims=True) + 1e-9))
    return np.hstack(parts) if parts else None


def _get_samples(track: Record, window: Window) -> list[np.ndarray]:
    """Return the embeddings of the most confident observations of `track`."""
    ticks = [tick for tick in range(track["first"], track["last"] + 1) if track["rows"][tick % SLOTS] != NONE]
    observations = {tick: window.table[tick % SLOTS, track["rows"][tick % SLOTS]] for tick in ticks}
    ticks.sort(key=lambda tick: -observations[tick]["confidence"])
    return [
        features[observations[t]["source_index"]]
        for t in ticks[:5]
        if (features := _get_embeddings(window.get_message(t))) is not None
    ]
