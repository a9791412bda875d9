"""Keypoint layouts: which point of a frame is which part of the body."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from conslt.errors import InputError, suggest_correction
from conslt.storage.json_records import Record

HAND_POINT_COUNT = 21  # in the same order in MediaPipe, OpenPose and COCO-WholeBody


class KeypointLayout(Record):
    """The points that pose preprocessing uses. A name's mirror image has `left` and `right` exchanged."""

    name: str
    point_count: int
    axis_count: int
    body: dict[str, int]  # point indices by name
    face: dict[str, int]
    hands: list[int]  # the index of each hand's first point
    min_confidence: float | None = None  # if the third axis is a confidence, the value that a detected point exceeds

    @property
    def shoulders(self) -> tuple[int, int] | None:
        left, right = self.body.get("left_shoulder"), self.body.get("right_shoulder")
        return None if left is None or right is None else (left, right)


@dataclass(frozen=True)
class _Part:
    point_count: int
    body: dict[str, int] = field(default_factory=dict)
    face: dict[str, int] = field(default_factory=dict)
    is_hand: bool = False
    min_confidence: float | None = None


def _name_points(**indices: int | tuple[int, int]) -> dict[str, int]:
    """A pair of indices is the signer's left and right point."""
    named: dict[str, int] = {}
    for name, index in indices.items():
        named |= {name: index} if isinstance(index, int) else {f"left_{name}": index[0], f"right_{name}": index[1]}
    return named


_MEDIAPIPE_BODY = _name_points(
    nose=0,
    eye=(2, 5),
    shoulder=(11, 12),
    elbow=(13, 14),
    wrist=(15, 16),
    pinky=(17, 18),
    index=(19, 20),
    thumb=(21, 22),
)
_OPENPOSE_BODY = _name_points(nose=0, shoulder=(5, 2), elbow=(6, 3), wrist=(7, 4))
_COCO_BODY = _name_points(nose=0, eye=(1, 2), shoulder=(5, 6), elbow=(7, 8), wrist=(9, 10))
# The points that show mouthing and the eyebrows' grammatical marking.
_MEDIAPIPE_FACE = _name_points(
    chin=152, upper_lip=13, lower_lip=14, mouth=(291, 61), inner_brow=(336, 107), outer_brow=(300, 70), eye=(263, 33)
)
_IBUG_FACE = _name_points(
    chin=8, upper_lip=62, lower_lip=66, mouth=(54, 48), inner_brow=(22, 21), outer_brow=(26, 17), eye=(45, 36)
)
_PARTS = {
    "mediapipe_body": _Part(33, _MEDIAPIPE_BODY),
    "mediapipe_face": _Part(468, face=_MEDIAPIPE_FACE),
    "openpose_body": _Part(25, _OPENPOSE_BODY, min_confidence=0),
    "openpose_upper_body": _Part(8, _OPENPOSE_BODY),
    "openpose_face": _Part(70, face=_IBUG_FACE),
    "coco_body": _Part(17, _COCO_BODY, min_confidence=0.3),  # these estimators score an invisible point above 0
    "coco_face": _Part(68, face=_IBUG_FACE),
    "hand": _Part(HAND_POINT_COUNT, is_hand=True),
}
# A number is a count of unused points.
_LAYOUTS: dict[str, tuple[str | int, ...]] = {
    "mediapipe_hands": ("mediapipe_body", "hand", "hand"),
    "mediapipe_holistic": ("mediapipe_body", "mediapipe_face", "hand", "hand"),
    "mediapipe_holistic_iris": ("mediapipe_body", "mediapipe_face", 10, "hand", "hand"),
    "openpose": ("openpose_body", "openpose_face", "hand", "hand"),
    "openpose_hands": ("openpose_body", "hand", "hand"),
    "coco_wholebody": ("coco_body", 6, "coco_face", "hand", "hand"),
    "skels": ("openpose_upper_body", "hand", "hand"),
}
# Arrays of these sizes circulate with their parts in several orders, so a size alone does not identify the layout.
_AMBIGUOUS_LAYOUTS = ("mediapipe_holistic", "mediapipe_holistic_iris", "openpose")

type KeypointEntry = str | list[str | int]  # `keypoints` in corpus.yaml: a layout, a part, "none", or a list of parts


def resolve_keypoint_entry(entry: KeypointEntry, width: int, location: str) -> KeypointLayout | None:
    """The layout that `entry` declares for frames of `width` numbers. Errors start with `location`."""
    if entry == "none":
        return None
    names = _LAYOUTS.get(entry, (entry,)) if isinstance(entry, str) else entry
    for name in names:
        if isinstance(name, str) and name not in _PARTS:
            known = [*(_LAYOUTS if isinstance(entry, str) else ()), *_PARTS]
            hint = suggest_correction(name, known) or f" Give one of: {', '.join(known)}."
            raise InputError(f"{location}: 'keypoints' has the unknown name '{name:.60}'.{hint}")
    parts = _get_parts(names)
    point_count = sum(part.point_count for part in parts)
    axis_count, remainder = divmod(width, point_count)
    if remainder or not 2 <= axis_count <= 4:
        raise InputError(
            f"{location}: 'keypoints' describes {point_count} points of 2 to 4 numbers, but a frame has {width}."
        )
    layout = _join_parts(entry if isinstance(entry, str) else ", ".join(map(str, entry)), parts, axis_count)
    if not layout.shoulders:
        raise InputError(f"{location}: 'keypoints' must include a body, by whose shoulders poses are normalized.")
    return layout


@cache
def infer_array_layout(shape: tuple[int, ...]) -> KeypointLayout | None:
    """The layout of an array whose last two axes have `shape`, if only one common layout has that point count."""
    for name, part_names in _LAYOUTS.items():
        for axis_count in (2, 3):
            layout = _join_parts(name, _get_parts(part_names), axis_count)
            if shape == (layout.point_count, axis_count) and name not in _AMBIGUOUS_LAYOUTS:
                return layout
    return None


def describe_keypoints(layout: KeypointLayout | None, width: int) -> list[str]:
    """A line that states the layout, or that suggests one for frames of its `width`. Otherwise no line."""
    if layout:
        hands = f"{len(layout.hands)} hand{'s' * (len(layout.hands) != 1)}"
        used = f"{len(layout.body)} body points, {hands} and {len(layout.face)} face points"
        return [f"keypoints: {layout.name}, {layout.point_count} points; data.pose_features uses {used}"]
    return [
        f"keypoints: no layout, so no pose preprocessing. The frames have the width of {name}: "
        f"if that is their layout, add keypoints: {name} to corpus.yaml"
        for name, part_names in _LAYOUTS.items()
        if width / sum(part.point_count for part in _get_parts(part_names)) in (2, 3)
    ][:1]


def build_openpose_layout(body_count: int, face_count: int, hand_counts: Sequence[int]) -> KeypointLayout:
    """The layout of OpenPose JSON with these point counts, once its confidences are removed."""
    parts = [
        _Part(body_count, {name: index for name, index in _OPENPOSE_BODY.items() if index < body_count}),
        _Part(face_count, face=_IBUG_FACE if face_count == 70 else {}),
        *(_Part(count, is_hand=count == HAND_POINT_COUNT) for count in hand_counts),
    ]
    return _join_parts("OpenPose JSON", parts, 2)


def build_named_layout(point_names: Mapping[str, Sequence[str]], axis_count: int) -> KeypointLayout:
    """The layout of a `.pose` file, from the names of each component's points."""
    body_names = {
        spelling: name
        for name in _MEDIAPIPE_BODY
        for side, _, joint in [name.rpartition("_")]
        for spelling in (side + joint, side[:1] + joint, joint + side)  # as in LEFT_WRIST, LWrist and WristLeft
    }
    parts = []
    for component, names in point_names.items():
        if "hand" in component.lower() and len(names) == HAND_POINT_COUNT:
            parts.append(_PARTS["hand"])
        elif "face" in component.lower():
            # MediaPipe's points are named by their index in the mesh, also in a file that keeps only some of them.
            mesh = {name: names.index(str(index)) for name, index in _MEDIAPIPE_FACE.items() if str(index) in names}
            face = mesh if len(mesh) == len(_MEDIAPIPE_FACE) else _IBUG_FACE if len(names) in (68, 70) else {}
            parts.append(_Part(len(names), face=face))
        else:
            spellings = [re.sub(r"[\W_]", "", name.lower()) for name in names]
            body = {body_names[name]: index for index, name in enumerate(spellings) if name in body_names}
            parts.append(_Part(len(names), body))
    return _join_parts(".pose header", parts, axis_count)


def _get_parts(names: Sequence[str | int]) -> list[_Part]:
    return [_Part(name) if isinstance(name, int) else _PARTS[name] for name in names]


def _join_parts(name: str, parts: Sequence[_Part], axis_count: int) -> KeypointLayout:
    offset, hands = 0, []
    body: dict[str, int] = {}
    face: dict[str, int] = {}
    for part in parts:
        body = {point: offset + index for point, index in part.body.items()} | body
        face = {point: offset + index for point, index in part.face.items()} | face
        hands += [offset] * part.is_hand
        offset += part.point_count
    thresholds = [part.min_confidence for part in parts if part.min_confidence is not None and axis_count == 3]
    return KeypointLayout(
        name=name,
        point_count=offset,
        axis_count=axis_count,
        body=body,
        face=face,
        hands=hands[:2],
        min_confidence=max(thresholds, default=None),
    )
