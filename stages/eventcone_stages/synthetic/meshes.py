"""Textured triangle meshes and geometric primitives. Axes: x right, y down, z forward."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import cv2
import numpy as np

Colour = tuple[float, float, float]
Numbers = Sequence[float] | np.ndarray


@dataclass(frozen=True, eq=False)
class Texture:
    """A repeating square image whose side is a power of two."""

    bgra: np.ndarray
    """(S, S, 4) uint8. The last channel is gloss on a solid and opacity on a cutout."""
    kind: Literal["solid", "cutout", "glowing"] = "solid"

    @cached_property
    def pyramid(self) -> np.ndarray:
        """(N, 4) texels of all mipmap levels in order, down to one texel."""
        levels = [self.bgra]
        while len(levels[-1]) > 1:
            levels.append(cv2.resize(levels[-1], None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA))
        return np.concatenate([level.reshape(-1, 4) for level in levels])


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles, each with its own three corners."""

    points: np.ndarray
    """(T, 3, 3) metres."""
    normals: np.ndarray
    """(T, 3, 3) outwards, of any length."""
    uv: np.ndarray
    """(T, 3, 2) texture coordinates, from 0 to 1."""
    texture: Texture

    def apply_transform(self, rotation: np.ndarray, translation: np.ndarray) -> Mesh:
        """Return the mesh transformed by the (3, 3) `rotation`, then by the (3,) `translation` in metres."""
        points, normals = ((a.reshape(-1, 3) @ rotation.T).reshape(a.shape) for a in (self.points, self.normals))
        return replace(self, points=points + translation, normals=normals)


def merge_meshes(meshes: Sequence[Mesh]) -> Mesh:
    """Concatenate `meshes`, which must have the same texture."""
    points, normals, uv = (np.concatenate([getattr(m, name) for m in meshes]) for name in ("points", "normals", "uv"))
    return Mesh(points, normals, uv, meshes[0].texture)


def to_triangles(grid: np.ndarray) -> np.ndarray:
    """Convert (R, K, D) `grid` values to (2 (R - 1) (K - 1), 3, D) vertex values, with two triangles per cell."""
    a, b, c, d = grid[:-1, :-1], grid[:-1, 1:], grid[1:, 1:], grid[1:, :-1]
    return np.stack([a, b, c, a, c, d], axis=2).reshape(-1, 3, grid.shape[2]).astype(float)


def make_loft(rings: np.ndarray, texture: Texture, patch: Numbers = (0, 0, 1, 1)) -> Mesh:
    """Return a smooth, roughly convex surface over (R, K, 3) closed `rings`.

    The region `patch` (u1, v1, u2, v2) of `texture` wraps around it once.
    """
    normals = np.cross(np.gradient(rings, axis=0), np.gradient(rings, axis=1))
    outwards = rings - rings.mean(axis=(0, 1))
    normals = normals * np.sign((normals * outwards).sum()) + 1e-6 * outwards
    normals /= np.linalg.norm(normals, axis=2, keepdims=True) + 1e-12
    u, v = np.linspace(patch[0], patch[2], rings.shape[1]), np.linspace(patch[1], patch[3], len(rings))
    return Mesh(to_triangles(rings), to_triangles(normals), to_triangles(np.dstack(np.meshgrid(u, v))), texture)


def make_tube(centres: np.ndarray, radii: np.ndarray, texture: Texture, patch: Numbers, sides: int = 8) -> Mesh:
    """Return a tube through (R, 3) `centres`, with (R, 2) `radii`: along x, and from front to back."""
    tangents = np.gradient(centres, axis=0)
    forward = np.cross((1.0, 0, 0), tangents)
    forward /= np.linalg.norm(forward, axis=1, keepdims=True) + 1e-9
    angles = np.linspace(-np.pi, np.pi, sides + 1)[:, None]
    rings = radii[:, None, :1] * np.sin(angles) * (1, 0, 0) + radii[:, None, 1:] * np.cos(angles) * forward[:, None]
    return make_loft(centres[:, None] + rings, texture, patch)


def make_quad(corner: Numbers, u_edge: Numbers, v_edge: Numbers, texture: Texture, patch: Numbers) -> Mesh:
    """Return a parallelogram with top left `corner`, viewed from its front, and edges `u_edge` and `v_edge`."""
    steps = np.array([[(0, 0), (1, 0)], [(0, 1), (1, 1)]])
    points = np.add(corner, steps @ np.array([u_edge, v_edge], float))
    uv = np.add(patch[:2], steps * np.subtract(patch[2:], patch[:2]))
    return Mesh(to_triangles(points), np.tile(np.cross(v_edge, u_edge), (2, 3, 1)).astype(float), to_triangles(uv), texture)


def make_cuboid(low: Numbers, high: Numbers, texture: Texture, patches: Sequence[Numbers]) -> Mesh:
    """Return a cuboid from `low` to `high` with no bottom face. `patches` map its ends (z), sides (x) and top."""
    (x1, top, z1), (x2, bottom, z2) = low, high
    width, length, v_edge = x2 - x1, z2 - z1, (0, bottom - top, 0)
    return merge_meshes(
        [
            make_quad((x1, top, z1), (width, 0, 0), v_edge, texture, patches[0]),
            make_quad((x2, top, z2), (-width, 0, 0), v_edge, texture, patches[0]),
            make_quad((x2, top, z1), (0, 0, length), v_edge, texture, patches[1]),
            make_quad((x1, top, z2), (0, 0, -length), v_edge, texture, patches[1]),
            make_quad((x1, top, z2), (width, 0, 0), (0, 0, -length), texture, patches[2]),
        ]
    )


def make_noise(rng: np.random.Generator, side: int, roughness: float = 1.0) -> np.ndarray:
    """Return (side, side) float32 tileable noise with unit variance. Low `roughness` keeps only low frequencies."""
    total, cells = np.zeros((2, 2), np.float32), 4
    while cells <= side:
        upsampled = cv2.pyrUp(np.pad(total, 2, "wrap"))[4:-4, 4:-4]
        total = upsampled + (rng.random((cells, cells), np.float32) - 0.5) * roughness ** cells.bit_length()
        cells *= 2
    return (total - total.mean()) / total.std()


def modulate_colour(colour: Numbers, pattern: np.ndarray, contrast: float) -> np.ndarray:
    """Return (S, S, 4) matt uint8 texels: `colour`, or an image, scaled by 1 + `contrast` * (S, S) `pattern`."""
    bgra = np.zeros((*pattern.shape, 4), np.uint8)
    bgra[..., :3] = (np.asarray(colour, np.float32) * (1 + contrast * pattern)[..., None]).clip(0, 255)
    return bgra


class TexturePainter:
    """Draws in metres on one patch of a texture."""

    def __init__(self, bgra: np.ndarray, patch: Numbers, window_m: Numbers) -> None:
        """`window_m` is the (left, top, right, bottom) extent that `patch` of `bgra` maps, in the caller's axes."""
        self._bgra, self._patch, self._window = bgra, np.reshape(patch, (2, 2)), np.reshape(window_m, (2, 2))

    def to_uv(self, points_m: np.ndarray) -> np.ndarray:
        """Convert (..., 2) `points_m` in metres to texture coordinates."""
        fractions = (np.asarray(points_m) - self._window[0]) / (self._window[1] - self._window[0])
        return self._patch[0] + fractions.clip(0, 1) * (self._patch[1] - self._patch[0])

    def fill_polygon(self, points_m: np.ndarray | Sequence[Numbers], bgra: Numbers) -> None:
        """Fill the polygon with vertices `points_m` with the colour `bgra`."""
        texels = np.rint((self.to_uv(np.array(points_m)) * len(self._bgra) - 0.5) * 16).astype(np.int32)
        cv2.fillPoly(self._bgra, [texels], tuple(float(c) for c in bgra), cv2.LINE_AA, shift=4)

    def fill_rectangle(self, x1: float, y1: float, x2: float, y2: float, bgra: Numbers) -> None:
        """Fill the rectangle from (`x1`, `y1`) to (`x2`, `y2`), in metres, with the colour `bgra`."""
        self.fill_polygon([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], bgra)

    def fill_ellipse(self, centre: Numbers, radii: Numbers, bgra: Numbers, power: float = 1.0) -> None:
        """Fill the ellipse at `centre` with `radii`, in metres; a `power` below 1 gives a superellipse."""
        angles = np.linspace(0, 2 * np.pi, 28, endpoint=False)
        circle = np.c_[np.cos(angles), np.sin(angles)]
        self.fill_polygon(np.add(centre, np.sign(circle) * np.abs(circle) ** power * radii), bgra)
