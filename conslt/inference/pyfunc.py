"""The object behind `mlflow.pyfunc.load_model`. MLflow calls it; it does not import MLflow."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conslt.errors import InputError
from conslt.inference.translator import Translator, load_translator


@dataclass(frozen=True)
class PyfuncTranslator:
    translator: Translator
    beam: int | None

    def get_raw_model(self) -> Translator:
        return self.translator

    def predict(self, rows: Any) -> list[str]:
        """`rows` is one line of glosses; or a list, array, Series or one-column DataFrame of lines or of frames."""
        if isinstance(rows, Mapping) or hasattr(rows, "columns"):
            names = list(rows)
            if len(names) != 1:
                raise InputError(f"give one column of glosses or of features, not {len(names)}: {names!r:.100}.")
            rows = rows[names[0]]
        rows = [rows] if isinstance(rows, str) else list(rows)
        # The translator would take a string as a path, which the client of a served model must not choose.
        if self.translator.processor.feature_width and any(isinstance(row, str) for row in rows):
            raise InputError("this model translates arrays of frames. For the paths of clips, use conslt.load.")
        return self.translator.translate(rows, self.beam)


def _load_pyfunc(path: str, config: Mapping[str, Any]) -> PyfuncTranslator:
    """MLflow's entry point, which stored models name as `conslt._load_pyfunc`. `config` is its `model_config`."""
    translator = load_translator([Path(path)], config["device"], config["trust_code"] is True)
    return PyfuncTranslator(translator, config["beam"])
