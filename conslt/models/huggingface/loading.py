"""Construction of a transformers model, and of its LoRA adapters."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from conslt.config.huggingface import use_transformers
from conslt.config.schema import ModelConfig
from conslt.errors import InputError
from conslt.models.huggingface.padding import PaddingFreeLinear
from conslt.models.transformer.dropout import Dropout

_DROPOUT_NAMES = ("dropout", "dropout_rate")  # in BART's family and in T5's
_LORA_SCALE = 2  # α / rank


def load_network(config: ModelConfig, network_config: Any, weights: dict[str, Tensor] | None) -> Any:
    """A float32 model with `weights`, or else with those of `config.pretrained`."""
    network_config = copy.deepcopy(network_config)
    for part in (network_config, *(getattr(network_config, name) for name in network_config.sub_configs)):
        for name in _DROPOUT_NAMES:
            if hasattr(part, name):
                setattr(part, name, config.dropout)
        # A config.json may name kernels on the Hub, which transformers would download and run.
        part._attn_implementation = part._experts_implementation = None
    with use_transformers(f"model.pretrained={config.pretrained}"):
        from transformers import MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING

        network_class: Any = MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING[type(network_config)]
        network, loading_info = network_class.from_pretrained(
            None if weights else config.pretrained,
            config=network_config,
            state_dict=weights,
            revision=config.pretrained_revision,
            dtype=torch.float32,
            output_loading_info=True,
        )
    for key in sorted(loading_info["missing_keys"]):
        raise InputError(f"the weights of {config.pretrained} lack {key}, which {type(network).__name__} needs.")
    for name, module in list(network.named_modules()):
        if type(module) is nn.Dropout:
            network.set_submodule(name, Dropout(module.p))
        elif type(module) is nn.Linear:
            module.__class__ = PaddingFreeLinear
    return network


def add_adapters(network: Any, rank: int) -> None:
    """Freeze `network`, and add a trainable low-rank update to each linear layer but the output projection."""
    with use_transformers("model.lora_rank"):
        from peft import LoraConfig, inject_adapter_in_model

        inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=_LORA_SCALE * rank, target_modules="all-linear"), network)


def merge_adapters(network: nn.Module) -> None:
    """Add each update to its layer's weights, and remove it."""
    for name, module in list(network.named_modules()):
        if hasattr(module, "base_layer"):
            adapted: Any = module
            adapted.merge()
            network.set_submodule(name, adapted.base_layer)
