"""A pretrained model's tokenizer, with the special tokens that surround that model's inputs."""

import hashlib
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

from conslt.config.huggingface import use_transformers
from conslt.config.schema import ModelConfig
from conslt.errors import InputError, suggest_correction
from conslt.storage.atomic_writes import write_atomically
from conslt.storage.text_files import report_read_errors
from conslt.tokenization.base import Tokenizer

_DIRECTORY_NAME = "pretrained"  # in a model's directory


class HuggingFaceTokenizer(Tokenizer):
    """`directory` has the tokenizer's files and the model's config.json, which are saved again byte for byte."""

    splitting = "pretrained"

    def __init__(self, directory: Path, config: ModelConfig) -> None:
        with report_read_errors(directory):
            paths = [path for path in sorted(directory.iterdir()) if not path.name.startswith(".")]
            self._files = {path.name: path.read_bytes() for path in paths}
        with use_transformers(str(directory)):
            from transformers import AutoConfig, AutoTokenizer

            self.model_config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
            # With split_special_tokens, "</s>" in a sentence is ordinary text.
            self._tokenizer: Any = AutoTokenizer.from_pretrained(
                directory, trust_remote_code=False, split_special_tokens=True
            )
        self._set_languages(config)
        tokenizer = self._tokenizer
        self.pad_id, self.eos_id = tokenizer.pad_token_id, tokenizer.eos_token_id
        self.unk_id = self.pad_id if tokenizer.unk_token_id is None else tokenizer.unk_token_id
        self.decoder_prefix = self._find_decoder_prefix()  # what the decoder receives before the first word
        self.bos_id = self.decoder_prefix[-1]
        self._vocabulary_size: int = self.model_config.get_text_config(decoder=True).vocab_size
        unused_ids = range(len(tokenizer), self._vocabulary_size)  # embedding matrices are padded
        special_ids = {*tokenizer.all_special_ids, *self.decoder_prefix, *unused_ids}
        self._special_ids = tuple(sorted(token_id for token_id in special_ids if token_id < self._vocabulary_size))

    @classmethod
    def from_pretrained(cls, config: ModelConfig) -> Self:
        """From the Hub model or directory that `config.pretrained` names."""
        options = {"revision": config.pretrained_revision, "trust_remote_code": False}
        with tempfile.TemporaryDirectory() as directory:
            with use_transformers(f"model.pretrained={config.pretrained}"):
                from transformers import MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING, AutoConfig, AutoTokenizer

                model_config = AutoConfig.from_pretrained(str(config.pretrained), **options)
                if type(model_config) not in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
                    raise InputError(
                        f"model.pretrained={config.pretrained} is a {model_config.model_type} model, "
                        "not a text encoder-decoder such as T5, mBART or NLLB."
                    )
                model_config.save_pretrained(directory)
                AutoTokenizer.from_pretrained(str(config.pretrained), **options).save_pretrained(directory)
            return cls(Path(directory), config)

    @classmethod
    def load(cls, directory: Path, config: ModelConfig) -> Self:
        return cls(directory / _DIRECTORY_NAME, config)

    def save(self, directory: Path, name: str) -> None:
        for file_name, content in self._files.items():
            with write_atomically(directory / _DIRECTORY_NAME / file_name) as partial:
                partial.write_bytes(content)

    def compute_file_digests(self, name: str) -> dict[str, str]:
        return {
            f"{_DIRECTORY_NAME}/{file_name}": hashlib.sha256(content).hexdigest()[:16]
            for file_name, content in self._files.items()
        }

    @property
    def special_ids(self) -> tuple[int, ...]:
        return self._special_ids

    def __len__(self) -> int:
        return self._vocabulary_size

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, HuggingFaceTokenizer)
            and (self.decoder_prefix, self.encode_source("")) == (other.decoder_prefix, other.encode_source(""))
            and self._tokenizer.get_vocab() == other._tokenizer.get_vocab()
        )

    def encode(self, sentence: str) -> list[int]:
        return self._tokenizer(text_target=sentence, add_special_tokens=False, verbose=False).input_ids

    def encode_source(self, sentence: str) -> list[int]:
        return self._tokenizer(sentence, verbose=False).input_ids

    def decode(self, token_ids: Iterable[int]) -> str:
        # Without clean-up, which would attach the " ." of PHOENIX14T's references.
        text = self._tokenizer.decode(list(token_ids), skip_special_tokens=True, clean_up_tokenization_spaces=False)
        return " ".join(text.split())

    def _set_languages(self, config: ModelConfig) -> None:
        tokenizer = self._tokenizer
        if not hasattr(tokenizer, "src_lang"):
            if config.target_language or config.source_language:
                raise InputError(
                    f"{config.pretrained} has no language tokens. Omit model.target_language and source_language."
                )
            return
        codes = list(getattr(tokenizer, "lang_code_to_id", None) or tokenizer.all_special_tokens)
        target = config.target_language or tokenizer.tgt_lang
        for name, code in (("target", target), ("source", config.source_language or target)):
            if code not in codes:
                examples = ", ".join(known for known in codes if known.startswith(("de", "en", "zh")))
                problem = f"has no language '{code}'.{suggest_correction(code, codes)}" if code else "is multilingual."
                raise InputError(
                    f"{config.pretrained} {problem} Set model.{name}_language to a code such as {examples}."
                )
        # Glosses are written in the words of the spoken language.
        tokenizer.src_lang, tokenizer.tgt_lang = config.source_language or target, target

    def _find_decoder_prefix(self) -> list[int]:
        """The start token, then any BOS or language token that the tokenizer adds to a target."""
        added = [token_id for token_id in self._tokenizer(text_target="").input_ids if token_id != self.eos_id]
        start_id: Any = getattr(self.model_config, "decoder_start_token_id", None)
        # The first mBART puts the language token after EOS, and starts from it.
        starts_with_language = self.model_config.model_type == "mbart" and self.encode_source("")[-1] != self.eos_id
        return added if added and (starts_with_language or start_id in (None, added[0])) else [start_id, *added]
