"""Finds a fixed camera's view on each frame, relative to its first, by matching landmarks with a map of keyframes.

At rest it only checks that the edges of the last located image are unchanged, which takes microseconds. Otherwise it
tracks corners from a keyframe, and if that fails, searches the keyframes by descriptors.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from eventcone_stages.calibration.first_view import FirstView
from eventcone_stages.calibration.landmarks import MIN_DISPLACEMENT, ReferenceImage, get_comparison_size
from eventcone_stages.core.sample_rate import get_sample_index
from eventcone_stages.geometry.homography import compute_overlap, compute_shift
from eventcone_stages.messages import Frame

SETTLE_S = 1.0
"""A camera that stays within `MIN_DISPLACEMENT` for this duration is at rest."""
REFRESH_S = 10.0
"""The interval at which a view at rest is measured, which follows slow drift and slow changes of the light."""
STABLE_S, NEW_VIEW_S = 0.3, 10.0
"""An image that matches no keyframe is lost once it is stable for the first duration, and a new view after the second."""
MAX_RETRY_INTERVAL_S = 1.0
MIN_KEYFRAME_OVERLAP = 0.6
"""A view that has less in common with every keyframe becomes one."""
MAX_KEYFRAMES, KEYFRAMES_PER_SEARCH = 32, 3
BLANK_LEVELS, DARK_LEVEL = 8, 32
"""An image is blank if all pixels, except an area the size of an overlay clock, lie within this range of grey levels.
Until there is a reference image it must also be dark, since a textureless floor is not an error."""
IDENTITY = np.eye(3)
IDENTITY.flags.writeable = False


class Keyframe(NamedTuple):
    """An image, with the homography from its pixels to those of its map's first keyframe."""

    image: ReferenceImage
    map_from_image: np.ndarray


class KeyframeMap:
    """Overlapping views of one camera, oldest first."""

    def __init__(self, first: ReferenceImage, map_from_image: np.ndarray = IDENTITY) -> None:
        self._keyframes, self._search_index = [Keyframe(first, map_from_image)], 0
        self.size = first.grey.shape[1], first.grey.shape[0]

    def find_neighbours(self, map_from_image: np.ndarray) -> list[Keyframe]:
        """Return the oldest keyframe that overlaps a view, which has the least drift, and the newest, whose light is
        the most similar."""
        overlaps = self._compute_overlaps(map_from_image)
        indices = np.flatnonzero(overlaps >= min(MIN_KEYFRAME_OVERLAP, overlaps.max()))
        return [self._keyframes[index] for index in sorted({indices[0], indices[-1]})]

    def get_search_batch(self) -> list[Keyframe]:
        """Return the first keyframe, and the next few of the others in rotation."""
        first, *others = self._keyframes
        batch = [others[(self._search_index + k) % len(others)] for k in range(min(KEYFRAMES_PER_SEARCH, len(others)))]
        self._search_index += len(batch)
        return [first, *batch]

    def add_keyframe(self, keyframe: Keyframe, is_required: bool) -> None:
        """Add `keyframe` if it `is_required` or shows a new area. A full map drops its most similar, except the first."""
        overlaps = self._compute_overlaps(keyframe.map_from_image)
        if is_required or overlaps.max() < MIN_KEYFRAME_OVERLAP:
            if len(self._keyframes) >= MAX_KEYFRAMES:
                del self._keyframes[1 + overlaps[1:].argmax()]
            self._keyframes.append(keyframe)

    def _compute_overlaps(self, map_from_image: np.ndarray) -> np.ndarray:
        return np.array(
            [compute_overlap(np.linalg.solve(k.map_from_image, map_from_image), self.size) for k in self._keyframes]
        )


class Relocalizer:
    """Call `update` with every frame, then read the attributes. The first view is `stored`, or else the first frame's."""

    def __init__(self, stored: FirstView | None = None) -> None:
        self._stored = stored
        self.map_from_image = _snap_to_identity(stored.latest.map_from_image) if stored else IDENTITY
        """The view, on pixels of the comparison size. It is a new array only when it changes."""
        self.moving = False
        self.blank = False
        """The image is blank: no signal, no light, or a covered lens."""
        self.lost = False
        """The image matches no keyframe, so `map_from_image` may be wrong."""
        self.cut = False
        """The view changed on this frame, and was not followed continuously."""
        self.is_new_map = False
        """The view on this frame matches no earlier one, and `map_from_image` is relative to it from now on."""
        self.displacement_count = 0
        self._map: KeyframeMap | None = None
        self._first_map: KeyframeMap | None = None
        self._first: Keyframe | None = None
        self._last: Keyframe | None = None
        """The first and the last image that was located."""
        self._candidate: ReferenceImage | None = None
        """An image that matches no keyframe, for as long as it is stable."""
        self._step, self._settled, self._settled_s = IDENTITY, IDENTITY, -math.inf
        self._sample_index: int | None = None
        self._unmatched_s, self._retry_s, self._return_search_s = math.inf, -math.inf, -math.inf

    @property
    def is_in_first_map(self) -> bool:
        """Whether `map_from_image` is relative to the camera's first view."""
        return self._map is self._first_map

    def get_located_keyframes(self) -> tuple[Keyframe, Keyframe] | None:
        """Return the first and the last located image, while the camera is at rest in the map of its first view."""
        if self._first is None or self._last is None or self.moving or self.lost or not self.is_in_first_map:
            return None
        return self._first, self._last._replace(map_from_image=self.map_from_image)

    def update(self, frame: Frame) -> None:
        """Locate `frame`. At rest, only the frames that the event rules sample are checked."""
        time_s, self.cut, self.is_new_map = frame.stamp.time_s, False, False
        if frame.picture is None or (not self.moving and get_sample_index(time_s) == self._sample_index):
            return
        self._sample_index, grey, last = (
            get_sample_index(time_s),
            frame.picture.grey(get_comparison_size(frame.size)),
            self._last,
        )
        is_unchanged = last is not None and not self.moving and last.image.has_same_edges(grey)
        self.blank = not is_unchanged and _is_blank(grey, dark_only=last is None)
        if is_unchanged and last is not None and time_s - last.image.time_s < REFRESH_S:
            self._clear_failure()
        elif self.blank:
            self.moving, self._candidate, self._unmatched_s = False, None, min(self._unmatched_s, time_s)
        elif last is not None:
            self._locate_image(ReferenceImage(grey, time_s), last, is_unchanged)
        elif (image := ReferenceImage(grey, time_s)).textured:
            self._begin_map(image)

    def _begin_map(self, image: ReferenceImage) -> None:
        if self._stored and (view := self._stored.locate_image(image)) is not self._stored.latest.map_from_image:
            self.map_from_image, self.cut = _snap_to_identity(view), True
        self._map = self._first_map = KeyframeMap(image, self.map_from_image)
        self._first = self._last = Keyframe(image, self.map_from_image)
        self._settled, self._unmatched_s = self.map_from_image, math.inf

    def _locate_image(self, image: ReferenceImage, last: Keyframe, is_unchanged: bool) -> None:
        if self._candidate is None or not self._candidate.has_same_edges(image.grey):
            self._candidate = image
        time_s, stable_s = image.time_s, image.time_s - self._candidate.time_s
        is_newly_stable = stable_s >= 0.99 * STABLE_S and not self.lost
        if not (time_s >= self._retry_s or is_newly_stable or is_unchanged):
            return
        if self._return_to_first_map(image):
            return
        for keyframe, image_from_keyframe in self._match_keyframes(image, last, is_unchanged):
            if image_from_keyframe is not None:
                located = Keyframe(image, keyframe.map_from_image @ np.linalg.inv(image_from_keyframe))
                self._accept_view(located, is_new_appearance=keyframe is last)
                return
        self._unmatched_s = min(self._unmatched_s, time_s)
        self._retry_s = time_s + min(0.99 * (time_s - self._unmatched_s), MAX_RETRY_INTERVAL_S)
        self.lost, self.moving = self.lost or self.moving or is_newly_stable, False
        if stable_s >= NEW_VIEW_S:
            self._switch_map(KeyframeMap(image), Keyframe(image, IDENTITY))

    def _match_keyframes(
        self, image: ReferenceImage, last: Keyframe, is_unchanged: bool
    ) -> Iterator[tuple[Keyframe, np.ndarray | None]]:
        """Yield keyframes with their homography to `image`, or None, with the cheapest and most precise method first."""
        assert self._map is not None
        neighbours = self._map.find_neighbours(self.map_from_image)
        keyframes = neighbours if any(k.image is last.image for k in neighbours) else [*neighbours, last]
        for guess in (self.map_from_image @ self._step, self.map_from_image) if self.moving else (self.map_from_image,):
            for keyframe in keyframes:
                yield keyframe, keyframe.image.track_landmarks(image, np.linalg.solve(guess, keyframe.map_from_image))
        if is_unchanged or last.image.is_aligned_with(image):
            yield last, IDENTITY
        for keyframe in {k.image: k for k in (*keyframes, *self._map.get_search_batch())}.values():
            yield keyframe, keyframe.image.search_landmarks(image)

    def _accept_view(self, located: Keyframe, is_new_appearance: bool) -> None:
        assert self._map is not None
        time_s, view, size = located.image.time_s, located.map_from_image, self._map.size
        step = np.linalg.solve(self.map_from_image, view)
        is_displaced = compute_shift(step, size) >= MIN_DISPLACEMENT
        if is_displaced or self.moving:
            unmatched_s = time_s - self._unmatched_s
            self.cut = unmatched_s > (STABLE_S if self.lost else 0)
            self.displacement_count += not self.moving and time_s - self._settled_s > 2 * SETTLE_S
            self._step = step if self.moving else IDENTITY
            if not self.moving or compute_shift(np.linalg.solve(self._settled, view), size) >= MIN_DISPLACEMENT:
                self._settled, self._settled_s = view, time_s
            self.moving = time_s - self._settled_s < 0.99 * SETTLE_S
            has_returned = not self.moving and compute_shift(view, size) < MIN_DISPLACEMENT / 2
            self.map_from_image = IDENTITY if has_returned else view
        self._map.add_keyframe(located, is_required=is_new_appearance)
        self._last = located
        self._clear_failure()

    def _return_to_first_map(self, image: ReferenceImage) -> bool:
        if self._first_map is None or self.is_in_first_map or image.time_s < self._return_search_s:
            return False
        self._return_search_s = image.time_s + MAX_RETRY_INTERVAL_S
        for keyframe in self._first_map.get_search_batch():
            if (image_from_keyframe := keyframe.image.search_landmarks(image)) is not None:
                self._switch_map(self._first_map, Keyframe(image, keyframe.map_from_image @ np.linalg.inv(image_from_keyframe)))
                return True
        return False

    def _switch_map(self, keyframe_map: KeyframeMap, located: Keyframe) -> None:
        self._map, self._last, self._step = keyframe_map, located, IDENTITY
        self.map_from_image = self._settled = located.map_from_image.copy()
        self.cut, self.moving, self.is_new_map = True, True, not self.is_in_first_map
        self._settled_s = located.image.time_s
        self.displacement_count += 1
        self._clear_failure()

    def _clear_failure(self) -> None:
        self.lost, self._candidate, self._unmatched_s, self._retry_s = False, None, math.inf, -math.inf


def _snap_to_identity(view: np.ndarray) -> np.ndarray:
    return IDENTITY if np.array_equal(view, IDENTITY) else view


def _is_blank(grey: np.ndarray, dark_only: bool) -> bool:
    low, high = np.percentile(grey[::4, ::4], (2, 98))
    return bool(high - low < BLANK_LEVELS and (high < DARK_LEVEL or not dark_only))
