"""The training steps of JoeyNMT, Eole and Hugging Face's Marian on PHOENIX14T, at the size of a ConSLT preset.

Each function yields a step's count of real target tokens. All use Adam, label smoothing, tied output embeddings and no
attention dropout, on one pass without the contrastive loss.
"""

import logging
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import peers
import torch
from torch.nn.utils.rnn import pad_sequence

from conslt.config.presets import load_preset
from conslt.data.batch_sampler import batch_by_length
from conslt.data.datasets.phoenix14t import fetch_split
from conslt.data.loading import CorpusSource
from conslt.training.dataset import encode_corpus


def run_joeynmt_steps(preset: str) -> Iterator[float]:
    """The body of JoeyNMT's training loop, without its logging."""
    from joeynmt.training import TrainManager

    with tempfile.TemporaryDirectory() as directory:
        arguments, model, train_dataset, _ = peers.build_joeynmt(load_preset(preset), Path(directory))
        manager = TrainManager(
            0, model, Path(directory), arguments.device, autocast=arguments.autocast, train_args=arguments.train
        )
        special_ids = {"eos_index": model.eos_index, "pad_index": model.pad_index}
        batches = train_dataset.make_iter(
            arguments.train.batch_size, "token", shuffle=True, device=arguments.device, **special_ids
        )
        for step, batch in enumerate(batches):
            manager._train_step(batch)
            manager.optimizer.step()
            manager.scheduler.step(step)
            model.zero_grad()
            yield batch.ntokens


def run_eole_steps(preset: str) -> Iterator[float]:
    """The body of Eole's training loop, with its own batches, which are sorted by length."""
    # Eole requires a torch below 2.15, for this decorator on an activation function that these models do not use.
    torch.jit.script = getattr(torch.jit, "script", lambda function: function)
    from eole.config.run import TrainConfig
    from eole.train_single import main
    from eole.utils import Statistics

    logging.disable(logging.WARNING)
    config, paths = load_preset(preset), fetch_split("phoenix14t", "train")
    with tempfile.TemporaryDirectory() as directory:
        vocabularies = {role: Path(directory, role) for role in paths}
        for role, path in paths.items():
            vocabularies[role].write_text("".join(f"{word}\t1\n" for word in set(path.read_text().split())))
        settings = TrainConfig(
            data={"train": {"path_src": str(paths["glosses"]), "path_tgt": str(paths["text"])}},
            src_vocab=str(vocabularies["glosses"]),
            tgt_vocab=str(vocabularies["text"]),
            model={
                "architecture": "transformer",
                "hidden_size": config.model.width,
                "transformer_ff": config.model.feed_forward,
                "heads": config.model.heads,
                "encoder": {"layers": config.model.encoder_layers},
                "decoder": {"layers": config.model.decoder_layers},
                "share_decoder_embeddings": True,
                "embeddings": {"word_vec_size": config.model.width, "position_encoding_type": "SinusoidalInterleaved"},
            },
            training={
                "model_path": str(Path(directory, "model")),
                "compute_dtype": "fp32",
                "optim": "adam",
                "learning_rate": 1e-4,
                "label_smoothing": config.train.label_smoothing,
                "dropout": [config.model.dropout],
                "attention_dropout": [0.0],
                "batch_type": "tokens",
                "batch_size": config.train.batch_size,
                "normalization": "tokens",
                "max_grad_norm": 0,
                "bucket_size": 7096,
                "num_workers": 0,
            },
        )
        with patch("eole.trainer.Trainer.train", autospec=True) as train:
            main(settings, device_id=-1)
        trainer, batches = train.call_args.args[:2]
        trainer.model.train()
        for group, normalization in trainer._accum_batches(batches):
            trainer._train_step(group, normalization, Statistics(), Statistics())
            yield int((group[0]["tgt"][:, 1:] != trainer.train_loss.padding_idx).sum())


def run_marian_steps(preset: str) -> Iterator[float]:
    """A plain loop without `Trainer`, with fused Adam, and batches sorted by length for the least padding."""
    from transformers import MarianConfig, MarianMTModel

    config = load_preset(preset)
    dataset, _ = encode_corpus(CorpusSource("phoenix14t").load(["train", "dev"]), config)
    sizes = {"layers": config.model.encoder_layers, "attention_heads": config.model.heads}
    sizes["ffn_dim"] = config.model.feed_forward
    model = MarianMTModel(
        MarianConfig(
            vocab_size=len(dataset.processor.require_gloss_tokenizer()),
            decoder_vocab_size=len(dataset.processor.text_tokenizer),
            share_encoder_decoder_embeddings=False,
            d_model=config.model.width,
            dropout=config.model.dropout,
            activation_function="relu",
            pad_token_id=0,
            decoder_start_token_id=0,
            **{f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in sizes.items()},
        )
    ).train()
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], fused=True)
    batches = batch_by_length(dataset.lengths, config.train.batch_size)
    random.Random(0).shuffle(batches)
    for indices in batches:
        source, inputs, targets = (
            pad_sequence([side[index] for index in indices], batch_first=True)
            for side in (dataset.source_ids, dataset.decoder_input_ids, dataset.target_ids)
        )
        logits = model(source, source != 0, inputs, use_cache=False).logits
        torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), ignore_index=0, label_smoothing=config.train.label_smoothing
        ).backward()
        optimizer.step()
        optimizer.zero_grad()
        yield int((targets != 0).sum())


PEERS = {"JoeyNMT": run_joeynmt_steps, "Eole": run_eole_steps, "Marian": run_marian_steps}
