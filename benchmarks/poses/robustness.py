"""Exact match on dev after changing the signer's handedness or speed, as the mean over some models.

python benchmarks/poses/robustness.py lsa64-poses MODEL...
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
from corpora import list_signs

import conslt
from conslt.data.loading import CorpusSource

# In MediaPipe's body, each pair of indices from 7 on is a left and a right point. Each hand follows the body.
MIRROR_ORDER = [0, 4, 5, 6, 1, 2, 3, *(7 + (offset ^ 1) for offset in range(26)), *range(54, 75), *range(33, 54)]


def resample_clip(points: np.ndarray, speed: float) -> np.ndarray:
    return points[np.arange(0, len(points), speed).astype(int)]


CHANGES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "unchanged": lambda points: points,
    "mirrored": lambda points: points[:, MIRROR_ORDER] * [-1, 1, 1],
    "1.25 times as fast": lambda points: resample_clip(points, 1.25),
    "0.8 times as fast": lambda points: resample_clip(points, 0.8),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    arguments = parser.parse_args()
    signs = list_signs(CorpusSource(arguments.data).load(["dev"]).splits["dev"])
    translators = [conslt.load(model) for model in arguments.models]
    for name, change in CHANGES.items():
        clips = [change(sign.points) for sign in signs]
        hypotheses = np.array([translator.translate(clips, beam=1) for translator in translators])
        print(f"{name}: {100 * (hypotheses == [sign.text for sign in signs]).mean():.1f}")


if __name__ == "__main__":
    main()
