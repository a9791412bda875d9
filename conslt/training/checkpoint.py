"""A training's complete state in one safetensors file.

Keys are GROUP/NAME. The groups are `network`, `random`, `average` (with an EMA), `best` (unless the last validation
is the best), `losses` (if a plug-in loss has state), and an optimizer's name followed by a parameter index, such as
`adam0`.
"""

from pathlib import Path

import torch
from torch import Tensor

from conslt.inference.tensor_files import read_tensors, write_tensors
from conslt.jobs.records import History, get_best_validation
from conslt.storage.json_records import Record
from conslt.training.step import TrainingStep

type StateDict = dict[str, Tensor]


class CheckpointMetadata(Record):
    history: History


def save_checkpoint(path: Path, training_step: TrainingStep, history: History, best_weights: StateDict) -> None:
    model, ema_model = training_step.model, training_step.ema_model
    groups: dict[str, StateDict] = {"network": model.get_weights(), "random": {"cpu": torch.get_rng_state()}}
    if model.device.type == "cuda":
        groups["random"]["cuda"] = torch.cuda.get_rng_state(model.device)
    groups["losses"] = training_step.objective.modules.state_dict()
    if ema_model is not model:
        groups["average"] = ema_model.get_weights()
    if get_best_validation(history) is not history[-1]:
        groups["best"] = best_weights
    for name, optimizer in training_step.optimizers.items():
        groups |= {f"{name}{index}": state for index, state in optimizer.get_state().items()}
    tensors = {f"{group}/{name}": tensor for group, state in groups.items() for name, tensor in state.items()}
    write_tensors(path, tensors, CheckpointMetadata(history=history))


def restore_checkpoint(path: Path, training_step: TrainingStep) -> tuple[History, StateDict]:
    """Restore the models and optimizers of `training_step`, and the random state. Return history and best weights."""
    tensors, metadata = read_tensors(path, CheckpointMetadata)
    groups: dict[str, StateDict] = {}
    for key, tensor in tensors.items():
        group, name = key.split("/")
        groups.setdefault(group, {})[name] = tensor.clone()  # the next checkpoint replaces the memory-mapped file
    ema_weights = groups.get("average", groups["network"])
    training_step.model.load_weights(groups["network"])
    training_step.ema_model.load_weights(ema_weights)
    training_step.objective.modules.load_state_dict(groups.get("losses", {}))
    for name, optimizer in training_step.optimizers.items():
        states = {int(group.removeprefix(name)): state for group, state in groups.items() if group.startswith(name)}
        optimizer.load_state(states)
    torch.set_rng_state(groups["random"]["cpu"])
    if (device := training_step.model.device).type == "cuda" and "cuda" in groups["random"]:
        torch.cuda.set_rng_state(groups["random"]["cuda"], device)
    return metadata.history, groups.get("best", ema_weights)
