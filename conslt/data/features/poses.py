"""Poses from `.pose`, OpenPose and `.skels` files, normalized for the signer's position and size."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from conslt.data.features.arrays import report_parse_errors
from conslt.data.features.keypoints import KeypointLayout, build_named_layout, build_openpose_layout
from conslt.errors import InputError
from conslt.storage.text_files import read_text, report_read_errors

OPENPOSE_FRAME_FILE = re.compile(r"(?:(.*)_)?(\d+)_keypoints\.json")  # the clip's name and the frame index
_OPENPOSE_PARTS = ("pose_keypoints_2d", "face_keypoints_2d", "hand_left_keypoints_2d", "hand_right_keypoints_2d")
_OPENPOSE_SHOULDERS = (2, 5)
_SKELETON_JOINT_COUNT = 50


@dataclass(frozen=True)
class PoseSequence:
    points: np.ndarray  # (frame_count, point_count, axis_count)
    detected: np.ndarray  # (frame_count, point_count)
    shoulders: tuple[int, int]  # point indices. Their order affects the rounding, and so the data's fingerprint
    layout: KeypointLayout
    fps: float | None = None


def normalize_pose(points: np.ndarray, detected: np.ndarray, shoulders: tuple[int, int], location: str) -> np.ndarray:
    """(frames, points, axes) to (frames, points × axes), in shoulder widths from mid-shoulder; 0 where undetected."""
    if not len(points):
        return points
    detected = detected & np.isfinite(points).all(-1)
    pair = points[detected[:, shoulders].all(1)][:, shoulders]
    width = np.linalg.norm(pair[:, 0] - pair[:, 1], axis=-1).mean() if len(pair) else 0
    if not width:
        raise InputError(f"{location}: no frame shows both shoulders, by which poses are normalized.")
    return np.where(detected[..., None], (points - pair.mean((0, 1))) / width, 0).reshape(len(points), -1)


def parse_skeletons(line: str, location: str) -> np.ndarray:
    """(frames, 50, 3) from a line of a `.skels` file, in which a progress counter follows each frame's joints."""
    try:
        values = np.array(line.split(), dtype=np.float32)
    except ValueError as error:
        raise InputError(f"{location}: {str(error)[:80]}.") from error
    frame_size = 3 * _SKELETON_JOINT_COUNT + 1
    if len(values) % frame_size:
        raise InputError(f"{location}: {len(values)} numbers do not make whole frames of {frame_size}.")
    joints = values.reshape(-1, frame_size)[:, :-1].reshape(-1, _SKELETON_JOINT_COUNT, 3)
    return normalize_pose(joints, np.abs(joints).sum(-1) > 0, _OPENPOSE_SHOULDERS, location).reshape(joints.shape)


def read_pose_file(path: Path) -> PoseSequence:
    """The first person of a `.pose` file."""
    try:
        from pose_format import Pose
    except ImportError as error:
        raise InputError(f"reading {path} needs the pose extra: pip install pose-format") from error
    with report_parse_errors(path):
        pose = Pose.read(path.read_bytes())
        # World landmarks repeat the body in metres, so the image's shoulders cannot scale them.
        components = [part for part in pose.header.components if "WORLD" not in part.name]
        kept = np.concatenate([np.full(len(part.points), part in components) for part in pose.header.components])
        points, detected = np.ma.getdata(pose.body.data)[:, 0][:, kept], pose.body.confidence[:, 0][:, kept] > 0
    layout = build_named_layout({part.name: part.points for part in components}, points.shape[-1])
    if layout.shoulders:
        return PoseSequence(points, detected, layout.shoulders, layout, pose.body.fps)
    raise InputError(f"{path} names no shoulder points, such as LEFT_SHOULDER, by which poses are normalized.")


def list_openpose_clips(directory: Path) -> dict[str, list[Path]]:
    """The frame files of each clip in `directory`, in frame order."""
    frames = defaultdict(list)
    with report_read_errors(directory):
        for path in directory.iterdir():
            if not path.name.startswith(".") and (match := OPENPOSE_FRAME_FILE.fullmatch(path.name)):
                frames[match[1] or ""].append((int(match[2]), path))
    return {name: [path for _, path in sorted(indexed)] for name, indexed in frames.items()}


def read_openpose(paths: list[Path]) -> PoseSequence:
    """The first person of OpenPose's JSON output. Each file holds one frame, or a list of frames."""
    people: list[dict[str, np.ndarray]] = []
    for path in paths:
        try:
            content = json.loads(read_text(path))
            people += [_parse_openpose_frame(frame) for frame in (content if isinstance(content, list) else [content])]
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise InputError(f"{path} is not OpenPose JSON: expected 'people' with 'pose_keypoints_2d'.") from error
    parts = []
    for part in _OPENPOSE_PARTS:
        point_counts = {len(person[part]) for person in people if part in person}
        if len(point_counts) > 1:
            raise InputError(f"{paths[0]}: the length of '{part}' differs between the frames of the clip.")
        undetected = np.zeros((max(point_counts, default=0), 3), np.float32)
        parts.append(np.array([person.get(part, undetected) for person in people]))
    if not people or parts[0].shape[1] <= max(_OPENPOSE_SHOULDERS):
        raise InputError(f"{paths[0]}: no frame of the clip shows a person's shoulders.")
    values = np.concatenate(parts, axis=1)
    body_count, face_count, *hand_counts = (part.shape[1] for part in parts)
    layout = build_openpose_layout(body_count, face_count, hand_counts)
    return PoseSequence(values[..., :2], values[..., 2] > 0, _OPENPOSE_SHOULDERS, layout)


def _parse_openpose_frame(frame: dict[str, Any]) -> dict[str, np.ndarray]:
    """(point_count, 3) values of x, y and confidence for each detected part."""
    people = frame["people"]
    person = people[0] if people and isinstance(people, list) else people or {}
    return {part: np.array(person[part], np.float32).reshape(-1, 3) for part in _OPENPOSE_PARTS if person.get(part)}
