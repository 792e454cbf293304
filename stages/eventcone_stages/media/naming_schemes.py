"""The table of makers' naming schemes, and the parser that applies it to a path."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Literal

Mode = Literal["", "parking", "time-lapse"]
"""The recording mode. A parking clip may be a time-lapse too; the empty string is any recording of a drive."""


@dataclass(frozen=True)
class NamingScheme:
    """How some makers name their clips."""

    makers: str
    example: str
    pattern: str
    """Matches the end of the lower-case path without its suffix. Its optional groups:

    `camera`, `mode`: keys of `cameras` and `modes`. `channel`: a recorder's name or number for the camera.
    `copy`: marks a low-resolution copy. `date`, `hour`, `time`: the digits of a start time that the directories complete.
    """
    cameras: Mapping[str, str] = field(default_factory=dict)
    modes: Mapping[str, Mode] = field(default_factory=dict)
    is_recorder: bool = False
    """Whether it is a surveillance recorder, for which words such as "back" and "parking" name a location."""
    is_utc: bool = False


_DATE, _TIME = r"20\d\d[-_./]?[01]\d[-_./]?[0-3]\d", r"[0-2]\d[-_.]?[0-5]\d[-_.]?[0-5]\d"
_DATE_TIME = rf"{_DATE}[-_ t]?{_TIME}"
_CHANNEL = r"(?<![a-z])(?:ch|channel|cam|camera)[-_ ]?(?P<channel>\d{1,3})(?!\d)"
_LETTERS = {"f": "front", "a": "front", "r": "rear", "b": "rear", "c": "rear", "i": "cabin"}
_SIDES = dict.fromkeys(("left_repeater", "right_repeater", "left_pillar", "right_pillar"), "side")

# fmt: off
NAMING_SCHEMES = (
    NamingScheme("Frigate", "2030-01-31/14/porch/25.30.mp4",
                 rf"/(?P<date>{_DATE})/(?P<hour>\d\d)/(?P<channel>[^/]+)/(?P<time>\d\d\.\d\d)", is_recorder=True, is_utc=True),
    NamingScheme("Dahua and Amcrest cards", "2030-01-31/001/dav/14/14.25.30-14.30.00[M][0@0][0].dav",
                 rf"/(?P<date>{_DATE})/(?P<channel>\d{{3}})/dav/\d\d/(?P<time>{_TIME})-[^/]*", is_recorder=True),
    NamingScheme("Yi", "2030Y01M31D14H/25M30S60.mp4",
                 r"/(?P<date>20\d\dy\d\dm\d\dd\d\dh)/(?:e\d)?(?P<time>\d\dm\d\ds)\d*", is_recorder=True),
    NamingScheme("motionEye", "Camera1/2030-01-31/14-25-30.mp4",
                 rf"(?:{_CHANNEL})?/(?P<date>{_DATE})/(?P<time>\d\d[-_.]\d\d[-_.]\d\d)(?:\D[^/]*)?", is_recorder=True),
    NamingScheme("Reolink cards", "RecM02_20300131_142530_142600_6D28808_1A468F9.mp4",
                 rf"/rec(?:m|(?P<copy>s))\w\w_(?:dst)?{_DATE_TIME}_[^/]*", is_recorder=True),
    NamingScheme("Tesla", "2030-01-31_14-25-30-back.mp4",
                 rf"/(?:{_DATE_TIME}-(?P<camera>front|back|{'|'.join(_SIDES)})|(?P<copy>event))",
                 {"front": "front", "back": "rear"} | _SIDES),
    NamingScheme("BlackVue", "20300131_142530_NF.mp4", r"\d{8}_\d{6}_(?P<mode>[a-z])(?P<camera>[frio])(?:l|(?P<copy>s))?",
                 _LETTERS | {"o": "optional"}, {"p": "parking", "i": "parking"}),
    NamingScheme("Thinkware", "REC_2030_01_31_14_25_30_F.MP4",
                 rf"/(?P<mode>rec|evt|man|sos|mot|pak|tim)_{_DATE_TIME}(?:_(?P<camera>[fri]))?",
                 _LETTERS, {"mot": "parking", "pak": "parking", "tim": "time-lapse"}),
    NamingScheme("70mai", "NO20300131-142530-000012F.MP4",
                 r"/(?P<mode>no|ev|pa|la)\d{8}-\d{6}-\d+(?P<camera>[fbri])?", _LETTERS, {"pa": "parking", "la": "time-lapse"}),
    NamingScheme("Vantrue", "20300131_142530_00012_N_A.MP4", r"\d{6}_\d{4,5}_(?P<mode>[nept])(?:_(?P<camera>[abcd]))?",
                 _LETTERS | {"d": "cabin"}, {"p": "parking", "t": "time-lapse"}),
    NamingScheme("Viofo", "2030_0131_142530_012PF.MP4",
                 rf"{_DATE_TIME}_\d{{3,6}}(?=[pefrit])(?P<mode>[pe])?(?P<camera>[frit])?",
                 _LETTERS | {"t": "telephoto"}, {"p": "parking"}),
    NamingScheme("Nextbase", "300131_142530_012_FH.MP4",
                 r"(?:\d{3}|\d\d[-_]\d\d)[-_ ]?(?:[nepmt][-_]?)?(?P<camera>[frabci])(?:h|(?P<copy>l))", _LETTERS),
    NamingScheme("Garmin", "DCIM/105UNSVD/GRMN0012.MP4", r"/grmn\d{4}"),
    NamingScheme("Other dashcams", "FILE300131-142530F.MOV",
                 r"(?:\d{3}|\d\d[-_]\d\d)[-_ ]?(?:(?P<mode>[nepmt])[-_]?)?(?P<camera>[frabci])", _LETTERS, {"p": "parking"}),
    NamingScheme("Dahua and other recorders' exports", "NVR_ch1_main_20300131142530_20300131143000.dav",
                 rf"{_CHANNEL}(?P<copy>_(?:sub|extra))?[^/]*{_DATE_TIME}[^/]*", is_recorder=True),
    NamingScheme("Recorders with the channel last", "20300131_142530_ch01.mp4",
                 rf"{_DATE_TIME}[^/]*{_CHANNEL}[^/]*", is_recorder=True),
    NamingScheme("Hikvision and Reolink exports", "192.168.1.64_01_20300131142530123.mp4",
                 r"(?:/[ad]|_)(?P<channel>\d\d)_20\d{12}[^/]*", is_recorder=True),
)
"""The first scheme that matches applies."""
# fmt: on
_PATTERNS = [re.compile(f"(?:{scheme.pattern})$") for scheme in NAMING_SCHEMES]


@dataclass(frozen=True)
class ClipName:
    """The parts of a clip's path. All are empty if it follows no scheme."""

    scheme: NamingScheme | None = None
    camera_code: str = ""
    mode_code: str = ""
    channel: str = ""
    """A recorder's camera: its name, or "ch" and its number."""
    is_copy: bool = False
    time_digits: str = ""
    """YYYYMMDDHHMMSS, if the start time is divided between the directories and the name."""
    root: PurePath | None = None
    """With `time_digits`: the directory that contains the date directories."""

    @property
    def camera(self) -> str:
        """The dashcam's camera that `camera_code` stands for."""
        return self.scheme.cameras.get(self.camera_code, "") if self.scheme else ""

    @property
    def mode(self) -> Mode:
        """The recording mode that `mode_code` stands for."""
        return self.scheme.modes.get(self.mode_code, "") if self.scheme else ""

    @property
    def is_recorder(self) -> bool:
        """Whether the name is that of a surveillance recorder."""
        return self.scheme is not None and self.scheme.is_recorder


def parse_clip_name(path: PurePath) -> ClipName:
    """Split `path` by the first of `NAMING_SCHEMES` that matches it.

    >>> name = parse_clip_name(PurePath("20300131_142530_PR.mp4"))
    >>> name.camera, name.mode
    ('rear', 'parking')
    """
    path = Path(path).absolute()
    text = path.as_posix().removesuffix(path.suffix).lower()
    for scheme, pattern in zip(NAMING_SCHEMES, _PATTERNS, strict=True):
        if match := pattern.search(text):
            groups = match.groupdict("")
            channel = groups.get("channel", "")
            time_digits = re.sub(r"\D", "", "".join(groups.get(name, "") for name in ("date", "hour", "time")))
            return ClipName(
                scheme,
                groups.get("camera", ""),
                groups.get("mode", ""),
                f"ch{int(channel)}" if channel.isdecimal() else channel,
                bool(groups.get("copy")),
                time_digits,
                path.parents[text.count("/", match.start("date"))] if time_digits else None,
            )
    return ClipName()
