"""A depth-buffered rasteriser that tests each pixel's own ray against each triangle, so that any lens is exact."""

import math
from dataclasses import dataclass

import numpy as np

from eventcone_stages.core.jit import jit
from eventcone_stages.geometry.camera import Lens
from eventcone_stages.synthetic.meshes import Colour, Mesh

SOLID, CUTOUT, GLOWING = MATERIALS = range(3)
NEAR_M = 0.05
MAX_PROBES = 3
"""Anisotropic filter taps along a pixel's footprint: with only one, the road would blur at grazing angles."""
HAZE_M = 900.0
"""The distance at which a surface is blended 50% with the sky colour."""


@dataclass(frozen=True)
class Lighting:
    """The sun and the sky."""

    sun: np.ndarray
    """(3,) world unit vector towards the sun."""
    direct: float
    ambient: float
    sky: Colour


class FrameBuffers:
    """The buffers of one image, with `samples` rays along each side of a pixel."""

    def __init__(self, lens: Lens, samples: int) -> None:
        width, height = (side * samples for side in lens.image_size)
        pixels = (np.dstack(np.meshgrid(np.arange(width + 1), np.arange(height + 1))) + 0.5) / samples - 0.5
        rays = np.nan_to_num(lens.unproject(pixels)[:, :2]).clip(-50, 50).reshape(height + 1, width + 1, 2)
        self._rays = rays.astype(np.float32)
        self._ray_bounds = (*_compute_ray_bounds(rays[:-1, :-1, 0].T), *_compute_ray_bounds(rays[:-1, :-1, 1]))
        self.bgr = np.zeros((height, width, 3), np.uint8)
        self.ids = np.zeros((height, width), np.int32)
        self.inverse_depth = np.zeros((height, width), np.float32)
        """1 / depth in metres; 0 where nothing is drawn."""

    def clear_buffers(self) -> None:
        """Reset the depth and id buffers for a new image."""
        self.inverse_depth[:] = self.ids[:] = 0

    def draw_mesh(self, mesh: Mesh, object_id: int, world_from_cam: np.ndarray, light: Lighting) -> None:
        """Draw `mesh` (world axes) and write `object_id` to `ids`. Of coplanar surfaces, the first drawn is kept."""
        rotation = world_from_cam[:3, :3].T
        in_camera = mesh.apply_transform(rotation, -rotation @ world_from_cam[:3, 3])
        lighting = np.array([rotation @ light.sun, -rotation[:, 1], light.sky, (light.direct, light.ambient, 0)])
        material = ("solid", "cutout", "glowing").index(mesh.texture.kind)
        surface = (mesh.texture.pyramid, len(mesh.texture.bgra), material)
        buffers = (self.bgr, self.inverse_depth, self.ids)
        _draw_triangles(
            in_camera.points,
            in_camera.normals,
            in_camera.uv,
            *surface,
            lighting,
            self._rays,
            self._ray_bounds,
            *buffers,
            object_id,
        )


def _compute_ray_bounds(coordinate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return monotonic upper and lower bounds of a ray `coordinate` per row, to find a triangle's row range."""
    return np.maximum.accumulate(coordinate.max(axis=1)), np.minimum.accumulate(coordinate.min(axis=1)[::-1])[::-1].copy()


@jit(fastmath=True, error_model="numpy")
def _draw_triangles(
    points: np.ndarray,
    normals: np.ndarray,
    uv: np.ndarray,
    texels: np.ndarray,
    side: int,
    material: int,
    lighting: np.ndarray,
    rays: np.ndarray,
    ray_bounds: tuple[np.ndarray, ...],
    bgr: np.ndarray,
    inverse_depth: np.ndarray,
    ids: np.ndarray,
    object_id: int,
) -> None:
    planes = np.empty((9, 3))
    for t in range(len(points)):
        if not _compute_planes(points[t], normals[t], uv[t], material, planes):
            continue
        left, right = _find_span(points[t], 0, ray_bounds[0], ray_bounds[1])
        top, bottom = _find_span(points[t], 1, ray_bounds[2], ray_bounds[3])
        for row in range(top, bottom):
            for column in range(left, right):
                x, y = rays[row, column, 0], rays[row, column, 1]
                if _eval_plane(planes, 0, x, y) < 0 or _eval_plane(planes, 1, x, y) < 0 or _eval_plane(planes, 2, x, y) < 0:
                    continue
                inv_z = _eval_plane(planes, 3, x, y)
                if inv_z <= inverse_depth[row, column] * 1.00001:
                    continue
                texel = _sample_texture(texels, side, planes, rays, row, column, inv_z)
                if material == CUTOUT and texel[3] < 128:
                    continue
                inverse_depth[row, column], ids[row, column] = inv_z, object_id
                gain, sky_weight, specular = _shade_pixel(planes, x, y, inv_z, texel[3] / 255, material, lighting)
                for k in range(3):
                    bgr[row, column, k] = min(texel[k] * gain + lighting[2, k] * sky_weight + specular, 255.0)


@jit(fastmath=True, error_model="numpy")
def _compute_planes(points: np.ndarray, normals: np.ndarray, uv: np.ndarray, material: int, planes: np.ndarray) -> bool:
    """Fill `planes` with the terms linear in the ray: three barycentric weights, 1, u, v and the normal, over depth.

    Returns False for a degenerate or back-facing triangle.
    """
    facing = False
    for i in range(3):
        a, b = points[(i + 1) % 3], points[(i + 2) % 3]
        facing |= normals[i, 0] * points[i, 0] + normals[i, 1] * points[i, 1] + normals[i, 2] * points[i, 2] < 0
        for k in range(3):
            planes[i, k] = a[(k + 1) % 3] * b[(k + 2) % 3] - a[(k + 2) % 3] * b[(k + 1) % 3]
    volume = planes[0, 0] * points[0, 0] + planes[0, 1] * points[0, 1] + planes[0, 2] * points[0, 2]
    if abs(volume) < 1e-12 or (material == SOLID and not facing):
        return False
    for k in range(3):
        for i in range(3):
            planes[i, k] /= volume
        for j in range(6):
            planes[3 + j, k] = 0.0
            for i in range(3):
                planes[3 + j, k] += planes[i, k] * (1.0 if j == 0 else uv[i, j - 1] if j < 3 else normals[i, j - 3])
    return True


@jit(fastmath=True, error_model="numpy")
def _find_span(points: np.ndarray, axis: int, upper_bounds: np.ndarray, lower_bounds: np.ndarray) -> tuple[int, int]:
    """Return the range of columns (`axis` 0) or rows that a triangle, clipped at the near plane, may cover."""
    low, high = 1e9, -1e9
    for i in range(3):
        a, b = points[i], points[(i + 1) % 3]
        if a[2] > NEAR_M:
            low, high = min(low, a[axis] / a[2]), max(high, a[axis] / a[2])
        if (a[2] > NEAR_M) != (b[2] > NEAR_M):
            clipped = (a[axis] + (b[axis] - a[axis]) * (NEAR_M - a[2]) / (b[2] - a[2])) / NEAR_M
            low, high = min(low, clipped), max(high, clipped)
    return _search_sorted(upper_bounds, low), _search_sorted(lower_bounds, high)


@jit()
def _search_sorted(sorted_values: np.ndarray, value: float) -> int:
    """As `np.searchsorted`, which takes numba seconds to compile."""
    low, high = 0, len(sorted_values)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if sorted_values[middle] < value else (low, middle)
    return low


@jit(fastmath=True, forceinline=True)
def _eval_plane(planes: np.ndarray, k: int, x: float, y: float) -> float:
    return planes[k, 0] * x + planes[k, 1] * y + planes[k, 2]


@jit(fastmath=True, forceinline=True, error_model="numpy")
def _sample_texture(
    texels: np.ndarray, side: int, planes: np.ndarray, rays: np.ndarray, row: int, column: int, inv_z: float
) -> tuple[float, float, float, float]:
    """Return the texture's mean over a pixel's footprint: taps along the major axis, at the minor axis's mip level."""
    x, y, depth = rays[row, column, 0], rays[row, column, 1], 1 / inv_z
    u, v = _eval_plane(planes, 4, x, y) * depth, _eval_plane(planes, 5, x, y) * depth
    du = dv = major = minor = 0.0
    for k in range(2):
        dx, dy = rays[row + k, column + 1 - k, 0] - x, rays[row + k, column + 1 - k, 1] - y
        change = planes[3, 0] * dx + planes[3, 1] * dy
        su = (planes[4, 0] * dx + planes[4, 1] * dy - u * change) * depth
        sv = (planes[5, 0] * dx + planes[5, 1] * dy - v * change) * depth
        length = max(abs(su), abs(sv)) * side
        du, dv, major, minor = (su, sv, length, major) if length > major else (du, dv, major, length)
    probes = 1 if major < 1.5 * max(minor, 1.0) else MAX_PROBES
    footprint, start = max(minor, major / probes), 0
    while footprint > 1.4 and side > 1:
        footprint, start, side = footprint * 0.5, start + side * side, side >> 1
    blue = green = red = alpha = 0.0
    for probe in range(probes):
        offset = (probe - (probes - 1) * 0.5) * (1 / MAX_PROBES)
        s, t = (u + offset * du) * side - 0.5, (v + offset * dv) * side - 0.5
        i, j = math.floor(s), math.floor(t)
        for k in range(4):
            weight = (s - i if k & 1 else 1 - s + i) * (t - j if k >> 1 else 1 - t + j)
            index = np.uint64(start + ((j + (k >> 1)) & (side - 1)) * side + ((i + (k & 1)) & (side - 1)))
            blue, green = blue + weight * texels[index, 0], green + weight * texels[index, 1]
            red, alpha = red + weight * texels[index, 2], alpha + weight * texels[index, 3]
    inverse_count = 1 / probes
    return blue * inverse_count, green * inverse_count, red * inverse_count, alpha * inverse_count


@jit(fastmath=True, forceinline=True, error_model="numpy")
def _shade_pixel(
    planes: np.ndarray, x: float, y: float, inv_z: float, gloss: float, material: int, lighting: np.ndarray
) -> tuple[float, float, float]:
    """Return a pixel's weights of surface colour and sky colour, and its white specular highlight."""
    if material == GLOWING:
        return 1.0, 0.0, 0.0
    haze = 1 / (1 + HAZE_M * inv_z)
    if material == CUTOUT:
        return (lighting[3, 1] + 0.5 * lighting[3, 0]) * (1 - haze), haze, 0.0
    nx, ny, nz = _eval_plane(planes, 6, x, y), _eval_plane(planes, 7, x, y), _eval_plane(planes, 8, x, y)
    scale = 1 / math.sqrt(nx * nx + ny * ny + nz * nz + 1e-30)
    nx, ny, nz = nx * scale, ny * scale, nz * scale
    sunward, upward = _dot_row(lighting, 0, nx, ny, nz), _dot_row(lighting, 1, nx, ny, nz)
    gain = (lighting[3, 1] * (0.8 + 0.25 * upward) + lighting[3, 0] * max(sunward, 0.0)) * (1 - haze)
    if gloss < 0.02:
        return gain, haze, 0.0
    scale = 1 / math.sqrt(x * x + y * y + 1)
    facing = -(x * nx + y * ny + nz) * scale
    rx, ry, rz = x * scale + 2 * facing * nx, y * scale + 2 * facing * ny, scale + 2 * facing * nz
    reflectance = gloss * (0.2 + 0.6 * (1 - min(abs(facing), 1.0)) ** 3)
    # Paint and glass reflect an irregular skyline: dark below it, sky colour above.
    skyline = 0.22 + 0.12 * math.sin(6 * rx + 2 * rz) + 0.06 * math.sin(17 * rx)
    sky = min(max(0.6 + 5 * (_dot_row(lighting, 1, rx, ry, rz) - skyline), 0.22), 1.0)
    specular = 300 * gloss * lighting[3, 0] * max(_dot_row(lighting, 0, rx, ry, rz), 0.0) ** 64
    return gain * (1 - 0.6 * reflectance), haze + reflectance * sky, specular


@jit(fastmath=True, forceinline=True)
def _dot_row(rows: np.ndarray, k: int, x: float, y: float, z: float) -> float:
    return rows[k, 0] * x + rows[k, 1] * y + rows[k, 2] * z
