import numpy as np
import pytest

from conslt.config.schema import AugmentConfig
from conslt.data.features.augmentation import Augmentation
from conslt.data.features.keypoints import resolve_keypoint_entry
from conslt.data.features.pose_features import PoseEncoder

ENCODER = PoseEncoder(resolve_keypoint_entry("mediapipe_holistic", 543 * 3, ""))
LEFT_HAND, RIGHT_HAND = slice(501, 522), slice(522, 543)


def generate_pose(frame_count=8, seed=0):
    """(frame_count, 543, 3), with shoulders about 1 apart and each hand at its wrist."""
    points = np.random.default_rng(seed).normal(0, 0.1, (frame_count, 543, 3)).astype(np.float32)
    points[:, [11, 15], 0] += 0.5
    points[:, [12, 16], 0] -= 0.5
    points[:, LEFT_HAND] += points[:, [15]]
    points[:, RIGHT_HAND] += points[:, [16]]
    return points


def encode_clips(*clips, encoder=ENCODER, min_length=0, seed=0, **settings):
    points = encoder.normalize_points([clip.reshape(len(clip), -1) for clip in clips])
    lengths = np.array([len(clip) for clip in clips])
    augmentation = Augmentation(AugmentConfig(**settings), np.random.default_rng(seed), [min_length] * len(clips))
    return encoder.compute_features(
        *(augmentation.transform_poses(encoder, points, lengths) if settings else (points, lengths))
    )


def find_changed_columns(first, second):
    return ~np.isclose(encode_clips(first), encode_clips(second), atol=1e-4).all(0)


def test_features_ignore_position_size_and_camera_motion():
    pose = generate_pose()
    assert not find_changed_columns(pose, 3 * pose + 7 + np.arange(8, dtype=np.float32)[:, None, None]).any()


def test_features_ignore_legs_depth_and_most_of_the_face():
    pose, changed = generate_pose(), generate_pose()
    changed[:, 23:33] = changed[:, 33 + 340 : 501] = changed[..., 2] = 9
    assert not find_changed_columns(pose, changed).any()
    assert encode_clips(pose).shape == (8, ENCODER.width)


def test_hand_moved_and_scaled_changes_only_its_center_and_radius():
    pose, changed = generate_pose(), generate_pose()
    changed[:, LEFT_HAND] = 1.2 * changed[:, LEFT_HAND] + 0.05
    assert find_changed_columns(pose, changed).sum() == 5  # x, y, their differences and the radius


def test_hands_with_exchanged_labels_are_matched_to_the_wrists():
    pose = generate_pose()
    pose[::2, LEFT_HAND] = 0
    exchanged = pose.copy()
    exchanged[:5, LEFT_HAND], exchanged[:5, RIGHT_HAND] = pose[:5, RIGHT_HAND], pose[:5, LEFT_HAND]
    assert not find_changed_columns(pose, exchanged).any()


def test_missing_hand_is_masked_and_has_no_differences():
    pose = generate_pose()
    pose[3, RIGHT_HAND] = 0
    zero_counts = (encode_clips(pose) == 0).sum(1)
    assert zero_counts[2:6].tolist() == [0, 5 * 22 + 1, 2 * 22, 0]  # 21 points and their center


def test_low_confidence_point_is_missing():
    encoder = PoseEncoder(resolve_keypoint_entry("coco_wholebody", 133 * 3, ""))
    pose = np.abs(generate_pose()[:, :133])
    pose[..., 2] = 0.9
    pose[2, 7, 2] = 0.01
    assert np.argwhere(np.isnan(encoder.normalize_points([pose]))).tolist() == [
        [2, list(encoder.layout.body).index("left_elbow")]
    ]


def test_clip_without_any_detection_has_zero_features():
    assert not encode_clips(np.zeros((1, 543, 3), np.float32)).any()


def test_features_of_a_batch_equal_those_of_each_clip():
    clips = [generate_pose(5), 4 * generate_pose(1, seed=1), 2 * generate_pose(3, seed=2)]
    assert encode_clips(*clips) == pytest.approx(np.concatenate([encode_clips(clip) for clip in clips]), abs=1e-5)


def test_mirror_equals_the_mirrored_signer():
    pose, layout = generate_pose(), ENCODER.layout
    mirrored = pose * np.array([-1, 1, 1], np.float32)  # the hands are then matched to the exchanged wrists
    for points in (layout.body, layout.face):
        for name in (name for name in points if name.startswith("left")):
            pair = [points[name], points[name.replace("left", "right")]]
            mirrored[:, pair] = mirrored[:, pair[::-1]]
    assert encode_clips(pose, mirror=1) == pytest.approx(encode_clips(mirrored), abs=1e-4)


def test_augmentation_of_zero_strength_changes_nothing():
    clips = [generate_pose(5), generate_pose(1), generate_pose(3)]
    assert np.array_equal(encode_clips(*clips, speed=0), encode_clips(*clips))


@pytest.mark.parametrize("name", AugmentConfig.model_fields)
def test_augmentation_setting_changes_features_by_seed(name):
    first, same, other = (encode_clips(*[generate_pose()] * 8, seed=seed, **{name: 0.5}) for seed in (1, 1, 2))
    assert np.array_equal(first, same) and not np.array_equal(first, other)


def test_resampled_frames_keep_order_and_minimum_length():
    augmentation = Augmentation(AugmentConfig(speed=1, frame_dropout=0.5), np.random.default_rng(0), [6] * 100)
    clips = augmentation.resample_frames([np.arange(10)] * 100)
    assert min(map(len, clips)) == 6 and max(map(len, clips)) > 10
    assert all((np.diff(clip) >= 0).all() for clip in clips)
