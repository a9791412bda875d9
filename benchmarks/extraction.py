"""Feature extraction on the real videos of `$CONSLT_DATA/phoenix14t-videos`.

python benchmarks/extraction.py time      # the command, against the model's bare forward passes on the same cores
python benchmarks/extraction.py memory    # a worker's peak memory on a video, and on one ten times as long
"""

import itertools
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import numpy as np
from measurement import CONSLT, measure_command, print_machine_description

from conslt.data.features.clips import FileClip
from conslt.extraction.base import ExtractorRecord
from conslt.extraction.factory import extract_features, load_extractor
from conslt.runtime.cpu import get_available_cpu_count
from conslt.runtime.process import configure_process

RECORD = ExtractorRecord(name="facebook/dinov2-small", fps=25)
VIDEO_DIRECTORY = Path(os.environ["CONSLT_DATA"]).resolve() / "phoenix14t-videos"
SHORT_FRAME_COUNT = 120
MEMORY_STRIDE = 8  # every frame is still decoded
LARGE_FRAME_SIZE = (1280, 720)


def time_one_core() -> None:
    """Print the seconds to load, then per frame those of bare forward passes and of extraction, which alternate."""
    configure_process()
    start_time = time.perf_counter()
    extractor = load_extractor(RECORD, "cpu", 1)
    load_seconds = time.perf_counter() - start_time
    import torch

    from conslt.extraction.huggingface import CPU_BATCH_SIZE

    torch.set_num_threads(1)
    bare_seconds = extraction_seconds = frame_count = 0.0
    for path in sorted(VIDEO_DIRECTORY.glob("*.mp4"), key=lambda path: path.stat().st_size)[:3]:
        start_time = time.perf_counter()
        features = extract_features(extractor, FileClip(path), RECORD.fps)
        np.save(f"{os.getpid()}.npy", features)
        extraction_seconds += time.perf_counter() - start_time
        batches = torch.randn(len(features), 3, *extractor.frame_size).split(CPU_BATCH_SIZE)
        start_time = time.perf_counter()
        with torch.inference_mode():
            for batch in batches:
                extractor.model(batch)
        bare_seconds += time.perf_counter() - start_time
        frame_count += len(features)
    print(load_seconds, bare_seconds / frame_count, extraction_seconds / frame_count)


def measure_time() -> None:
    core_count = get_available_cpu_count()
    with ThreadPoolExecutor(core_count) as pool:
        results = pool.map(measure_command, [[sys.executable, __file__, "one-core"]] * core_count)
    load, bare, extraction = np.mean([list(map(float, result.stdout.split())) for result in results], axis=0)
    print(
        f"each frame: bare {1000 * bare:.1f} ms, extraction {1000 * extraction:.1f} ms ({extraction / bare - 1:+.1%})"
    )
    Path("videos.yaml").write_text("".join(f"{name}: {VIDEO_DIRECTORY / name}.tsv\n" for name in ("train", "dev")))
    flags = ["--extractor", RECORD.name, "--out", "out", "--gpus-per-trial", 0]
    seconds = measure_command([CONSLT, "data", "extract", "videos.yaml", *flags]).seconds
    frame_count = sum(len(np.load(path)) for path in Path("out/features").glob("*.npy"))
    forward_seconds = frame_count * bare / core_count
    print(f"the command, for {frame_count} frames on {core_count} cores: {seconds:.1f} s")
    for label, baseline in (
        ("forward passes", forward_seconds),
        ("loading and forward passes", load + forward_seconds),
    ):
        print(f"bare {label}: {baseline:.1f} s (the command is {seconds / baseline - 1:+.1%})")


def write_large_video(frame_count: int) -> None:
    """The real videos, enlarged and joined."""
    frames = (frame for path in sorted(VIDEO_DIRECTORY.glob("*.mp4")) for frame in av.open(path).decode(video=0))
    with av.open(f"{frame_count}.mp4", "w") as container:
        stream = container.add_stream("libx264", rate=25, options={"preset": "ultrafast"})
        stream.cctx.width, stream.cctx.height = LARGE_FRAME_SIZE
        for frame in itertools.islice(frames, frame_count):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame.to_ndarray(format="rgb24"), "rgb24")))
        container.mux(stream.encode())


def extract_one_video(path: str) -> None:
    configure_process()
    extractor = load_extractor(RECORD.replace(init_args={"stride": MEMORY_STRIDE}), "cpu", 1)
    extract_features(extractor, FileClip(Path(path)), RECORD.fps)


def measure_memory() -> None:
    for frame_count in (SHORT_FRAME_COUNT, 10 * SHORT_FRAME_COUNT):
        write_large_video(frame_count)
        result = measure_command([sys.executable, __file__, "one-video", f"{frame_count}.mp4"])
        print(f"{frame_count} frames of {LARGE_FRAME_SIZE}: peak {result.peak_gb:.3f} GB")


if __name__ == "__main__":
    step, *arguments = sys.argv[1:] or ["time"]
    if step in ("one-core", "one-video"):
        {"one-core": time_one_core, "one-video": extract_one_video}[step](*arguments)
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            os.chdir(temporary_directory)
            {"time": measure_time, "memory": measure_memory}[step]()
            print_machine_description()
