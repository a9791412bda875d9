"""PHOENIX14T by name: found under $CONSLT_DATA or downloaded from a pinned commit, and checked either way."""

import hashlib
import logging
import os
import sys
from pathlib import Path

import pooch

from conslt.data.features.store import get_cache_directory
from conslt.errors import InputError, RunError

NAMED_CORPORA = {"phoenix14t": ("stmc", "predicted"), "phoenix14t-gold": ("phoenix2014T", "gold")}
DIRECTORY_NAME = "phoenix14t-parallel"
SOURCE = "https://raw.githubusercontent.com/kayoyin/transformer-slt/97c70da6529f134a4b2f6445c003e8145ba6b9ae/data"
LICENCE = (
    "PHOENIX14T (Camgoz, Hadfield, Koller, Ney and Bowden, 2018) is licensed under CC BY-NC-SA 3.0. "
    "The STMC glosses are by Hao Zhou, USTC, for non-commercial use."
)
SHA256 = {
    "phoenix2014T.dev.de": "7ade57b4cda33d3b48abe0d566373f2337c1dfff6b45b38e443f9a8b8cd01220",
    "phoenix2014T.dev.gloss": "ab32c75e7793267a1686dc6957e2ad1955d2bdcc80deac7a671889a795c12f5f",
    "phoenix2014T.test.de": "8c53e6ec80783891ffd5f6c960678fc3f0c5384c930e6781cd132efe4d78d5fd",
    "phoenix2014T.test.gloss": "c53e81b5d0410aa4fee98c4c4f01c874d498ff189308545bbd32aeb5c5667b8d",
    "phoenix2014T.train.de": "c3637a43680b58b758e314125a59b4ad20651739a7df963f03cdbc1794b8d557",
    "phoenix2014T.train.gloss": "8fc4cc58e7d368cd6601954f4b314a172e5eb3c690a4c3d0ce9b703909257464",
    "stmc.dev.gloss": "1b2e0dca69d81c464e56a447f8fc1b84f1eea4525c5723509504345977de9345",
    "stmc.test.gloss": "75751cb774586950727ee4edd112b489d6bda90a3fd327cd504d250b6406979a",
    "stmc.train.gloss": "015f5ac2350d0fd347dc593360d0e5a69d67c43a857432535e57d2fdbf86677a",
}


def fetch_split(corpus: str, split: str) -> dict[str, Path]:
    """The text and gloss files of one split. No other split is fetched or opened."""
    return {
        "text": _fetch_file(f"phoenix2014T.{split}.de"),
        "glosses": _fetch_file(f"{NAMED_CORPORA[corpus][0]}.{split}.gloss"),
    }


def _fetch_file(name: str) -> Path:
    if (root := os.environ.get("CONSLT_DATA")) and (local := Path(root) / DIRECTORY_NAME / name).is_file():
        if not _is_intact(local):
            raise InputError(
                f"{local} is not the published file: its SHA-256 differs. To use it, give its directory as --data."
            )
        return local
    cached = get_cache_directory() / DIRECTORY_NAME / name
    if not (cached.is_file() and _is_intact(cached)):
        if not any(cached.parent.glob("*.de")):
            print(LICENCE, file=sys.stderr)
        print(f"Downloading {SOURCE}/{name}", file=sys.stderr)
        pooch.get_logger().setLevel(logging.WARNING)
        try:
            pooch.retrieve(f"{SOURCE}/{name}", f"sha256:{SHA256[name]}", name, cached.parent)
        except ValueError as error:
            raise RunError(f"the download of {name} does not match its SHA-256, and was discarded.") from error
        except OSError as error:
            raise RunError(
                f"could not download {name} ({type(error).__name__}). Without a network, "
                f"put the files in a directory {DIRECTORY_NAME} and set CONSLT_DATA to the directory above it."
            ) from error
    return cached


def _is_intact(path: Path) -> bool:
    return hashlib.sha256(path.read_bytes()).hexdigest() == SHA256[path.name]
