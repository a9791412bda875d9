"""Text normalization, script detection, and reversible splitting into tokens."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Literal

# Stored with each model. `characters` splits Chinese and keeps other scripts' words; `code_points` splits everything.
Splitting = Literal["spaces", "words", "characters", "code_points", "subwords", "pretrained"]
Script = Literal["spaced", "chinese", "japanese", "southeast_asian"]

MAX_TOKENS = 1000
_JOINER = "￭"  # marks the side on which a punctuation token was attached to its word
_HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
_CHINESE = _HAN + "\u3001-\u303f\uff01-\uff0f\uff1a-\uff20“”‘’…"
_KANA = "\u3041-\u30fa\u30fc-\u30ff\u31f0-\u31ff\uff66-\uff9f"
_SOUTHEAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer
_UNSPACED = _HAN + _KANA + _SOUTHEAST_ASIAN
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_UNSPACED_CHARACTER_OR_WORD = re.compile(f"[{_UNSPACED}{_CHINESE}]|[^\\s{_UNSPACED}{_CHINESE}]+")
_MIN_JAPANESE_KANA_FRACTION = 0.1
# The longest mean word of segmented text, in code points. A space between clauses or phrases leaves longer runs.
_MAX_SEGMENTED_WORD_LENGTH = {"chinese": 2.5, "japanese": 2.5, "southeast_asian": 6.0}
_SPACE_TOKEN = "▁"
_CHARACTER_OR_FOREIGN_WORD = re.compile(f"[{_CHINESE}]|[^\\s{_CHINESE}]+")
_SPACE_BESIDE_CHINESE = re.compile(f"(?<=[{_CHINESE}]) | (?=[{_CHINESE}])")
_OPENING_PUNCTUATION, _CLOSING_PUNCTUATION = '"([„“«¿¡', '".,;:!?)]”“»…'
_INVISIBLE = re.compile("[\0\ufeff]")
_GLOSS_MARKER = re.compile(r"^(?:loc|cl)-|-PLUSPLUS$")


def normalize_text(line: str) -> str:
    """Normalize to NFC with single spaces and no invisible characters. A zero-width space is a word boundary."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE.sub("", line)).replace("\u200b", " ").split())


def is_too_long(sentence: str, limit: int = MAX_TOKENS) -> bool:
    return len(sentence) > limit and len(_UNSPACED_CHARACTER_OR_WORD.findall(sentence)) > limit


def detect_script(sentences: Sequence[str]) -> Script:
    """`spaced`, unless the characters of scripts without word spaces outnumber the words of other scripts."""
    text = " ".join(sentences)
    characters = "".join(_UNSPACED_RUN.findall(text))
    if not characters or 2 * len(characters) <= len(_UNSPACED_CHARACTER_OR_WORD.findall(text)):
        return "spaced"
    if 2 * len(re.findall(f"[{_SOUTHEAST_ASIAN}]", characters)) > len(characters):
        return "southeast_asian"
    kana_fraction = len(re.findall(f"[{_KANA}]", characters)) / len(characters)
    return "japanese" if kana_fraction > _MIN_JAPANESE_KANA_FRACTION else "chinese"


def choose_bleu_tokenizer(sentences: Sequence[str]) -> str:
    """sacreBLEU's name of the tokenizer for this script. Segmentation is ignored, so scores do not depend on it."""
    return {"spaced": "13a", "chinese": "zh"}.get(detect_script(sentences), "char")


def choose_splitting(sentences: Sequence[str], tokenizer: str = "auto") -> Splitting:
    """The splitting for `data.tokenizer`. `auto` splits unsegmented text by character, and other text by word."""
    if tokenizer == "subword":
        return "subwords"
    script = detect_script(sentences)
    if tokenizer == "auto" and script != "spaced":
        lengths = [sum(map(len, _UNSPACED_RUN.findall(word))) for sentence in sentences for word in sentence.split()]
        is_segmented = sum(lengths) <= _MAX_SEGMENTED_WORD_LENGTH[script] * sum(map(bool, lengths))
        tokenizer = "word" if is_segmented else "character"
    if tokenizer == "character":
        return "characters" if script == "chinese" else "code_points"
    return "words" if script == "spaced" else "spaces"


def split_tokens(sentence: str, splitting: Splitting) -> list[str]:
    """Subwords need a fitted tokenizer, so they give words here."""
    if splitting == "code_points":
        return list(_SPACE_TOKEN.join(sentence.split()))
    if splitting == "characters":
        return _CHARACTER_OR_FOREIGN_WORD.findall(sentence)
    if splitting == "spaces":
        return sentence.split()
    tokens = []
    for chunk in sentence.split():
        word = chunk.lstrip(_OPENING_PUNCTUATION).rstrip(_CLOSING_PUNCTUATION)
        if not word or word == chunk:
            tokens.append(chunk)
            continue
        start = len(chunk) - len(chunk.lstrip(_OPENING_PUNCTUATION))
        prefix, suffix = chunk[:start], chunk[start + len(word) :]
        tokens += [*(mark + _JOINER for mark in prefix), word, *(_JOINER + mark for mark in suffix)]
    return tokens


def join_tokens(tokens: Sequence[str], splitting: Splitting) -> str:
    if splitting == "code_points":
        return " ".join("".join(tokens).replace(_SPACE_TOKEN, " ").split())
    sentence = " ".join(tokens)
    if splitting == "characters":
        return _SPACE_BESIDE_CHINESE.sub("", sentence)
    return sentence.replace(f" {_JOINER}", "").replace(f"{_JOINER} ", "").replace(_JOINER, "")


def normalize_glosses(glosses: str) -> str:
    """Remove the markers that PHOENIX14T has in its training glosses, but not in dev, test or recognizer output."""
    kept = (gloss for gloss in glosses.split() if not (gloss.startswith("__") and gloss.endswith("__")))
    return " ".join(_GLOSS_MARKER.sub("", gloss) for gloss in kept)
