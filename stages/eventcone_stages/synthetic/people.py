"""Walking pedestrian meshes. A pedestrian faces along z with its feet around the origin."""

import numpy as np

from eventcone_stages.synthetic.meshes import (
    Colour,
    Mesh,
    Texture,
    TexturePainter,
    make_noise,
    make_tube,
    merge_meshes,
    modulate_colour,
)

STATURE_M = 1.75
"""The mesh is built at this height and then scaled."""
STRIDE_M = 1.45
"""The distance covered by two steps."""
SKIN_COLOURS = ((150, 175, 225), (125, 155, 205), (95, 130, 180), (60, 85, 125), (45, 60, 90))
HAIR_COLOURS = ((22, 22, 25), (28, 36, 52), (40, 62, 95), (85, 135, 170), (160, 160, 160))
TROUSER_COLOURS = ((32, 30, 30), (85, 55, 38), (125, 90, 62), (70, 70, 72), (125, 150, 170), (48, 36, 30))
HEAD, TORSO, ARM, LEG, SHOE = (
    (0.02, 0.02, 0.48, 0.48),
    (0.52, 0.02, 0.98, 0.48),
    (0.02, 0.52, 0.3, 0.98),
    (0.35, 0.52, 0.63, 0.98),
    (0.68, 0.52, 0.98, 0.98),
)
"""Each part's region of the texture. A region wraps around its part from the back, from the top down."""
TORSO_RINGS = np.array(
    [
        (1.5, 0.05, 0.05),
        (1.46, 0.14, 0.08),
        (1.41, 0.2, 0.105),
        (1.28, 0.185, 0.125),
        (1.08, 0.17, 0.115),
        (0.92, 0.185, 0.125),
        (0.82, 0.17, 0.1),
        (0.8, 0, 0),
    ]
)
HEAD_RINGS = np.array(
    [
        (1.75, 0, 0),
        (1.735, 0.05, 0.06),
        (1.69, 0.08, 0.098),
        (1.63, 0.08, 0.1),
        (1.56, 0.065, 0.085),
        (1.52, 0.05, 0.06),
        (1.46, 0.05, 0.05),
    ]
)
"""Height, half width and half depth."""
LEG_RADII = np.array([0.09, 0.088, 0.064, 0.062, 0.046])
ARM_RADII = np.array([0.02, 0.058, 0.047, 0.036, 0.036, 0.012])


class PedestrianModel:
    """One pedestrian's proportions and texture."""

    def __init__(self, height_m: float, colour: Colour | None, rng: np.random.Generator) -> None:
        self._height_m, self._width_scale, self._phase = height_m, rng.uniform(0.92, 1.2), rng.uniform(0, 2 * np.pi)
        shirt = rng.uniform(25, 200) * (1 + rng.uniform(-1, 1, 3) * rng.choice([0.1, 0.3, 0.7]))
        self._texture = _make_texture(colour or tuple(shirt.clip(0, 255)), rng)

    def make_posed_mesh(self, travelled_m: float, speed_mps: float) -> Mesh:
        """Return the mesh after `travelled_m` at `speed_mps`; the gait phase follows the distance travelled."""
        phase, swing = self._phase + 2 * np.pi * travelled_m / STRIDE_M, min(abs(speed_mps) / 1.3, 1.2)
        parts = [self._make_trunk(TORSO_RINGS, self._width_scale, TORSO), self._make_trunk(HEAD_RINGS, 1.0, HEAD)]
        for side in (-1, 1):
            forward, lift = side * swing * np.sin(phase), swing * max(side * np.cos(phase + 0.5), 0)
            parts += [
                *self._make_leg(side, 0.38 * forward + 0.1 * lift, 0.04 + 0.85 * lift**2),
                self._make_arm(side, -0.35 * forward),
            ]
        body = merge_meshes(parts)
        scale = self._height_m / STATURE_M
        return body.apply_transform(scale * np.eye(3), np.array([0, -scale * body.points[..., 1].max(), 0]))

    def _make_trunk(self, rings: np.ndarray, width_scale: float, patch: tuple[float, ...]) -> Mesh:
        return make_tube(rings[:, :1] * (0, -1, 0), rings[:, 1:] * width_scale, self._texture, patch, sides=10)

    def _make_limb(self, joints: list[np.ndarray], radii: np.ndarray, patch: tuple[float, ...]) -> Mesh:
        return make_tube(np.array(joints), np.c_[radii, radii] * self._width_scale, self._texture, patch, sides=6)

    def _make_leg(self, side: int, thigh_rad: float, bend_rad: float) -> list[Mesh]:
        hip = np.array([side * 0.088 * self._width_scale, -0.93, 0])
        knee = hip + _make_limb_vector(0.43, thigh_rad)
        ankle = knee + _make_limb_vector(0.43, thigh_rad - bend_rad)
        leg = self._make_limb([hip, 0.7 * hip + 0.3 * knee, knee, 0.65 * knee + 0.35 * ankle, ankle], LEG_RADII, LEG)
        toes = _make_limb_vector(1.0, np.pi / 2 + 0.6 * (thigh_rad - bend_rad))
        shoe = [ankle + (0, 0.025, 0) + offset_m * toes for offset_m in (-0.07, -0.05, 0.05, 0.16, 0.19)]
        return [leg, self._make_limb(shoe, np.array([0.005, 0.042, 0.047, 0.035, 0.005]), SHOE)]

    def _make_arm(self, side: int, swing_rad: float) -> Mesh:
        shoulder = np.array([side * 0.19 * self._width_scale, -1.39, 0])
        elbow = shoulder + _make_limb_vector(0.28, swing_rad - 0.05) + (side * 0.04, 0, 0)
        forearm = [elbow + _make_limb_vector(length, 1.3 * swing_rad + 0.35) for length in (0.24, 0.31, 0.38)]
        return self._make_limb([shoulder - (side * 0.02, 0.05, 0), shoulder, elbow, *forearm], ARM_RADII, ARM)


def _make_limb_vector(length_m: float, forward_rad: float) -> np.ndarray:
    return length_m * np.array([0, np.cos(forward_rad), np.sin(forward_rad)])


def _make_texture(shirt: tuple[float, ...], rng: np.random.Generator) -> Texture:
    skin, hair, trousers = (choices[rng.integers(len(choices))] for choices in (SKIN_COLOURS, HAIR_COLOURS, TROUSER_COLOURS))
    bgr = np.full((128, 128, 3), shirt, np.uint8)
    head, torso, arm, leg, shoe = (TexturePainter(bgr, patch, (-1, 0, 1, 1)) for patch in (HEAD, TORSO, ARM, LEG, SHOE))
    bgr[:64, :64], bgr[64:, 42:84] = hair, trousers
    head.fill_rectangle(-1, float(rng.choice([0.62, 0.62, 1.0])), 1, 1, skin)
    head.fill_ellipse((0, 0.7), (0.45, 0.38), skin, 0.6)
    for x in (-0.13, 0.13):
        head.fill_ellipse((x, 0.48), (0.06, 0.018), np.multiply(skin, 0.45))
    torso.fill_rectangle(-1, rng.uniform(0.6, 0.78), 1, 1, trousers)
    if rng.random() < 0.4:
        torso.fill_rectangle(-0.1, 0.05, 0.1, 0.62, rng.uniform(30, 230) * np.ones(3))
    arm.fill_rectangle(-1, float(rng.choice([0.32, 0.62, 0.62])), 1, 1, skin)
    if rng.random() < 0.15:
        leg.fill_rectangle(-1, 0.48, 1, 1, skin)
    shoe.fill_rectangle(-1, 0, 1, 1, rng.choice([25, 40, 200]) * np.ones(3))
    return Texture(modulate_colour(bgr, make_noise(rng, 128, 0.95), 0.08))
