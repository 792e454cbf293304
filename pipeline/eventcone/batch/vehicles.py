"""Derives from a clip's path which vehicle recorded it.

A dashcam spreads one vehicle's clips over directories such as DCIM/Movie and DCIM/Movie/RO. Any other difference
between two directories is taken to mean two vehicles: splitting a trip is harmless, and joining two vehicles is not.
"""

import re
from pathlib import PurePath

from eventcone_stages.media.names import get_prefix_before_time
from eventcone_stages.media.naming_schemes import parse_clip_name

LAYOUT_WORD = re.compile(
    r"dcim|cardv|mp4record|blackvue|teslacam|(recent|saved|sentry)?clips?|movies?|videos?|rec|record(ing)?s?|norm?|normal|cont"
    r"|continuous|driving|(un)?saved|favorites|ro|evt|events?|emr|emer|emergency|protected|lock(ed)?|sos|manual|park(ing)?"
    r"|motion|(time)?lapse|front|rear|back|(in)?cabin|interior|inside|file|vid|mov|part|seg(ment)?|[fri]"
    r"|main|sub|extra|recm|recs|dst"
)
"""Words by which cameras name a recording mode or a channel."""
_DCF_DIRECTORY = re.compile(r"[1-9]\d\d\w{5}")
"""100MEDIA, 101GOPRO: the numbered directories inside DCIM."""
_DATE_DIRECTORY = re.compile(r"/20\d\d[-_./]?[01]\d[-_./]?[0-3]\d([-_ T]?\d\d[-_.]?\d\d([-_.]?\d\d)?)?(?=/|$)")
_NAME_LABEL = re.compile(r"([a-z]{3,}|ch)[-_ ]?(\d\d?(?!\d)|[1-9]\d\d(?!\d))?")


def get_vehicle(directory: PurePath) -> str:
    """Return the absolute `directory` of a clip without its date components and the card's own trailing directories.

    >>> get_vehicle(PurePath("/fleet/2030-01-31/van1/DCIM/Movie/RO"))
    '/fleet/van1'
    """
    path = PurePath(_DATE_DIRECTORY.sub("", directory.as_posix()))
    while path.name and is_layout_directory(path):
        path = path.parent
    return path.as_posix()


def get_name_labels(path: PurePath) -> list[tuple[str, str]]:
    """Return the (word, number) labels before the time in a clip's name, which distinguish vehicles in a directory.

    >>> get_name_labels(PurePath("van_2_20300131_080000.mp4")), get_name_labels(PurePath("EVT_20300131_080000.mp4"))
    ([('van', '2')], [])
    """
    name = parse_clip_name(path)
    prefix = get_prefix_before_time(path).lower()
    labels = _NAME_LABEL.findall(prefix.removeprefix(f"{name.mode_code}_") if name.mode_code else prefix)
    return [label for label in labels if not LAYOUT_WORD.fullmatch(label[0])]


def is_layout_directory(path: PurePath) -> bool:
    """Whether the last name in `path` is one that cameras create."""
    name = path.name.lower()
    if path.parent.name.lower() == "dcim" and _DCF_DIRECTORY.fullmatch(name):
        return True
    first_word, *other_words = re.split(r"[-_ ]", name)
    is_layout_word = LAYOUT_WORD.fullmatch
    return bool(is_layout_word(first_word)) and all(is_layout_word(word) or word in ("e", "p") for word in other_words)
