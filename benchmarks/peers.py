"""The peers of the benchmarks, and the conversion of a ConSLT config or model for JoeyNMT and CTranslate2.

python benchmarks/peers.py    # installs them into .peers, or $CONSLT_PEERS
"""

import importlib.metadata
import logging
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from conslt.config.schema import Config
from conslt.data.datasets.phoenix14t import fetch_split
from conslt.inference.model_io import TrainedModel
from conslt.models.transformer.embeddings import compute_position_encodings
from conslt.tokenization.word import WordTokenizer

INSTALL_DIRECTORY = Path(os.environ.get("CONSLT_PEERS", Path(__file__).parent.parent / ".peers"))
UV = shutil.which("uv") or Path(__file__).parent.parent / ".uv/bin/uv"  # as in the Makefile
PACKAGES = [
    "joeynmt==2.3.0",
    "ctranslate2==4.9.6",
    "eole==0.6.4",
    "syne-tune==0.16.0",
    "tensorboard",
    "absl-py",
    "plotly",
    "narwhals",
    "sentencepiece",
    "subword-nmt",
    "pyonmttok",
    "pyahocorasick",
    "torch-optimi",
    "xgboost-cpu",
    "statsmodels",
    "patsy",
    "dill",
]
CTRANSLATE2_SPECIAL_TOKENS = ["<blank>", "<unk>", "<s>", "</s>"]  # in the order of WordTokenizer's ids
MAX_POSITION_COUNT = 200

sys.path.append(str(INSTALL_DIRECTORY))
sys.modules.setdefault("importlib_metadata", importlib.metadata)  # JoeyNMT imports the backport


def build_joeynmt(
    config: Config, directory: Path, beam_size: int = 5, output_length: int = 50
) -> tuple[Any, Any, Any, Any]:
    """JoeyNMT's arguments, model, and train and dev datasets, built by its own code."""
    from joeynmt.config import parse_global_args
    from joeynmt.prediction import prepare

    logging.disable(logging.WARNING)
    for split in ("train", "dev"):
        for role, path in fetch_split("phoenix14t", split).items():
            (directory / f"{split}.{role}").write_bytes(path.read_bytes())
    model_config = config.model
    stack_options = {
        "type": "transformer",
        "num_heads": model_config.heads,
        "hidden_size": model_config.width,
        "ff_size": model_config.feed_forward,
        "dropout": model_config.dropout,
        "layer_norm": "pre",
        "embeddings": {"embedding_dim": model_config.width, "scale": True},
    }
    vocabulary_options = {"level": "word", "voc_min_freq": 1}
    settings = {
        "name": "peer",
        "model_dir": str(directory),
        "use_cuda": False,
        "data": {
            "dataset_type": "plain",
            **{split: str(directory / split) for split in ("train", "dev")},
            "src": {"lang": "glosses", **vocabulary_options},
            "trg": {"lang": "text", **vocabulary_options},
        },
        "training": {
            "optimizer": "adam",
            "adam_betas": [0.9, 0.998],
            "scheduling": "noam",
            "learning_rate_factor": 0.6,
            "learning_rate_warmup": 3000,
            "label_smoothing": config.train.label_smoothing,
            "batch_size": config.train.batch_size,
            "batch_type": "token",
            "normalization": "tokens",
            "validation_freq": 10**6,
            "logging_freq": 10**6,
        },
        "testing": {
            "batch_size": 32,
            "beam_size": beam_size,
            "min_output_length": output_length,
            "max_output_length": output_length,
            "eval_metrics": [],
        },
        "model": {
            "initializer": "xavier_uniform",
            "tied_softmax": True,
            "encoder": {"num_layers": model_config.encoder_layers, **stack_options},
            "decoder": {"num_layers": model_config.decoder_layers, **stack_options},
        },
    }
    arguments = parse_global_args(settings)
    model, train_dataset, dev_dataset, _ = prepare(arguments, rank=0, mode="train")
    for module in model.modules():
        if type(module).__name__ == "MultiHeadedAttention":
            module.dropout.p = 0  # ConSLT has no attention dropout, which would only slow JoeyNMT
    return arguments, model, train_dataset, dev_dataset


def convert_to_ctranslate2(model: TrainedModel, directory: Path) -> Any:
    """A `ctranslate2.Translator` with the weights of `model`."""
    import ctranslate2

    model_config, network = model.config.model, model.network
    layer_counts = (model_config.encoder_layers, model_config.decoder_layers)
    spec = ctranslate2.specs.TransformerSpec.from_config(layer_counts, model_config.heads)
    weights = {name: weight.numpy() for name, weight in network.state_dict().items()}

    def copy_layer_norm(norm_spec: Any, prefix: str) -> None:
        norm_spec.gamma, norm_spec.beta = weights[f"{prefix}.weight"], weights[f"{prefix}.bias"]

    def copy_linear_layers(linear_specs: Sequence[Any], prefixes: Sequence[str]) -> None:
        for linear_spec, prefix in zip(linear_specs, prefixes, strict=True):
            linear_spec.weight, linear_spec.bias = weights[f"{prefix}.weight"], weights[f"{prefix}.bias"]

    position_encodings = compute_position_encodings(MAX_POSITION_COUNT, model_config.width, torch.device("cpu"))
    for stack_name, stack_spec in (("encoder", spec.encoder), ("decoder", spec.decoder)):
        copy_layer_norm(stack_spec.layer_norm, f"{stack_name}_norm")
        stack_spec.position_encodings.encodings = position_encodings.numpy()
        for index, layer_spec in enumerate(stack_spec.layer):
            layer = f"{stack_name}.{index}"
            block, block_spec = f"{layer}.self_attention", layer_spec.self_attention
            copy_layer_norm(block_spec.layer_norm, f"{block}.norm")
            copy_linear_layers(block_spec.linear, [f"{block}.project", f"{block}.output"])
            block, block_spec = f"{layer}.feed_forward", layer_spec.ffn
            copy_layer_norm(block_spec.layer_norm, f"{block}.norm")
            copy_linear_layers([block_spec.linear_0, block_spec.linear_1], [f"{block}.expand", f"{block}.output"])
            if stack_name == "decoder":
                block, block_spec = f"{layer}.source_attention", layer_spec.attention
                copy_layer_norm(block_spec.layer_norm, f"{block}.norm")
                copy_linear_layers(
                    block_spec.linear, [f"{block}.project", f"{layer}.source_projection", f"{block}.output"]
                )
    spec.encoder.embeddings[0].weight = weights["source_embedding.weight"]
    spec.decoder.embeddings.weight = spec.decoder.projection.weight = weights["target_embedding.weight"]
    gloss_tokenizer, text_tokenizer = model.processor.gloss_tokenizer, model.processor.text_tokenizer
    assert isinstance(gloss_tokenizer, WordTokenizer) and isinstance(text_tokenizer, WordTokenizer)
    spec.register_source_vocabulary(CTRANSLATE2_SPECIAL_TOKENS + gloss_tokenizer.tokens)
    spec.register_target_vocabulary(CTRANSLATE2_SPECIAL_TOKENS + text_tokenizer.tokens)
    spec.config.add_source_eos = True
    spec.validate()
    spec.optimize()
    spec.save(str(directory))
    return ctranslate2.Translator(str(directory), compute_type="float32", intra_threads=torch.get_num_threads())


if __name__ == "__main__":
    subprocess.run(
        [UV, "pip", "install", "--python", sys.executable, "--no-deps", "--target", INSTALL_DIRECTORY, *PACKAGES],
        check=True,
    )
