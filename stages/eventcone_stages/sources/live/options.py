"""The user-facing options of a live source."""

from pathlib import Path

from pydantic import BaseModel, Field, PositiveInt, field_validator

from eventcone_stages.contract import Stage
from eventcone_stages.parsing.url import CAMERA_SCHEMES, Url, is_device, is_url


class StreamOptions(BaseModel):
    """The options of `live_video`."""

    model_config = Stage.model_config | {"hide_input_in_errors": True}

    input: str | None = Field(None, repr=False)
    """An rtsp:// or http:// URL, a device such as /dev/video0, or a file. INPUT or a site's `source` sets it."""
    max_fps: float = Field(10.0, ge=0.5, le=240)
    """Frames above this rate are decoded and skipped; they do not count as dropped."""
    stall_s: float = Field(3.0, ge=0.5, le=600)
    """The time without a frame after which an outage begins."""
    loop: bool = False
    """Play a file in a loop."""
    camera_clock: bool = True
    """Time frames by the stream's timestamps, if it has any. Otherwise, by their arrival."""
    threads: PositiveInt = Field(1, le=16)
    """Decoder threads. Each additional thread adds one frame of latency."""
    driver: str | None = None
    """FFmpeg's input device, for a camera that is not /dev/video*: avfoundation on macOS, dshow on Windows."""
    ffmpeg: dict[str, str] = Field(default_factory=dict, repr=False)
    """Options for FFmpeg's input, such as {rtsp_transport: udp} or {video_size: 1280x720, input_format: mjpeg}."""

    @field_validator("input")
    @classmethod
    def _validate_input(cls, text: str | None) -> str | None:
        if text and is_url(text):
            Url.parse(text, CAMERA_SCHEMES)
        elif text and "@" in text and ":" in text.rpartition("@")[0] and not Path(text).exists():
            raise ValueError("input looks like a URL, so it must start with rtsp:// or http://")
        return text

    @property
    def url(self) -> Url | None:
        return Url.parse(self.input, CAMERA_SCHEMES) if self.input and is_url(self.input) else None

    @property
    def file(self) -> Path | None:
        """The input, if it is neither a stream nor a device."""
        return None if self.driver or self.url or is_device(self.input) else Path(self.input or "")

    @property
    def display_name(self) -> str:
        """The input without credentials, for messages and the log."""
        return str(self.url or self.input)
