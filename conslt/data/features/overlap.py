"""Which rows share a clip."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from conslt.data.features.clips import Clip, FileClip

# Consecutive sentences of one recording often overlap by a few frames, which is no leak.
_MIN_SHARED_SPAN_FRACTION = 0.5


def compute_clip_keys(clips: Sequence[Clip | None], digests: Sequence[str | None]) -> list[list[Hashable]]:
    """Keys of each row. Two rows have a key in common if their frames are equal or their spans mostly overlap."""
    keys: list[list[Hashable]] = [[("frames", digest)] if digest else [] for digest in digests]
    spans_by_file = defaultdict(list)
    for index, clip in enumerate(clips):
        if isinstance(clip, FileClip) and clip.span:
            spans_by_file[clip.path, clip.key, clip.span.unit].append((clip.span.start, clip.span.end, index))
    for spans in spans_by_file.values():
        previous = furthest = (0.0, -math.inf, -1)
        for start, end, index in sorted(spans):
            for other_start, other_end, other_index in (previous, furthest):
                shorter_length = min(end - start, other_end - other_start)
                if min(end, other_end) - start > _MIN_SHARED_SPAN_FRACTION * shorter_length:
                    keys[index].append(("span", other_index))
            keys[index].append(("span", index))
            previous = (start, end, index)
            furthest = max(furthest, previous, key=lambda span: span[1])
    return keys


def group_by_shared_keys(keys_by_row: Iterable[Iterable[Hashable]]) -> list[list[int]]:
    """Connected components of the rows that have a key in common, in the order of their first rows."""
    parents: list[int] = []
    first_row_by_key: dict[Hashable, int] = {}

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for index, keys in enumerate(keys_by_row):
        parents.append(index)
        for key in keys:
            parents[find_root(index)] = find_root(first_row_by_key.setdefault(key, index))
    groups = defaultdict(list)
    for index in range(len(parents)):
        groups[find_root(index)].append(index)
    return list(groups.values())
