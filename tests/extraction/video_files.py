"""Synthetic videos."""

import av
import numpy as np

from conslt.data.features.clips import FileClip
from conslt.extraction.video import open_video

_BIT_VALUES = 2 ** np.arange(6)


def write_video(path, frames, fps=25, codec="libx264", configure=None, timestamps=None, **container_options):
    """`frames` are RGB arrays. `configure` is called with the stream. `timestamps` are in periods of `fps`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=container_options) as container:
        stream = container.add_stream(codec, rate=fps, options={"qmax": "2", "g": "10", "bf": "2"})
        stream.cctx.height, stream.cctx.width = frames[0].shape[:2]
        if configure:
            configure(stream)
        for timestamp, pixels in zip(timestamps or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = timestamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def generate_counting_frames(count):
    """Each frame shows its index in binary, as six black or white bars, which lossy compression preserves."""
    bars = [np.where(index & _BIT_VALUES, 255, 0).astype(np.uint8).repeat(8) for index in range(count)]
    return [np.broadcast_to(row[:, None], (32, 48, 3)) for row in bars]


def generate_random_frames(count, seed=0, size=(32, 48)):
    blocks = np.random.default_rng(seed).integers(0, 256, (count, size[0] // 16, size[1] // 16, 3), np.uint8)
    return list(blocks.repeat(16, 1).repeat(16, 2))


def read_frames(path, fps=25, span=None, size=None):
    with open_video(FileClip(path, span=span)) as video:
        return list(video.read_frames(fps, size))


def read_frame_indices(path, fps=25, span=None):
    """Of a video of `generate_counting_frames`."""
    return [int((frame[16, 4::8, 0] > 127) @ _BIT_VALUES) for frame in read_frames(path, fps, span)]
