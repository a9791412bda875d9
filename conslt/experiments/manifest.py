"""An output directory's manifest (study.json or run.json): the config, data and arguments that it was created with."""

from pathlib import Path
from typing import Annotated

from conslt.config.schema import Settings, exclude_machine_settings, parse_setting_value
from conslt.errors import InputError
from conslt.jobs.identity import Identity
from conslt.storage.json_records import OMIT_IF_NONE, Record
from conslt.tuning.search_space import Space

STUDY_FILE = "study.json"
RUN_FILE = "run.json"


class CommandArguments(Record):
    preset: str | None  # None selects the default for the data
    settings: Settings
    preset_content: Settings | None = None  # the entries of `preset`, if it is a file; format 1 has none
    study: Annotated[str | None, OMIT_IF_NONE] = None  # with --from-best, the study whose winner replaces the preset
    space: Annotated[str | None, OMIT_IF_NONE] = None
    data: Annotated[str | None, OMIT_IF_NONE] = None
    finalists: int | None = None
    finalist_seeds: int | None = None
    warm_start: Annotated[str | None, OMIT_IF_NONE] = None

    @property
    def overrides(self) -> Settings:
        """Every setting that the user gave, in the preset file or directly."""
        content = self.preset_content or {}
        return {
            name: parse_setting_value(name, value) for name, value in content.items() if "." in name
        } | self.settings

    def selects_same_config(self, other: "CommandArguments") -> bool:
        """A preset file is compared by its content, and machine settings are ignored."""
        first, second = (
            (
                arguments.preset
                if arguments.preset_content is None
                else exclude_machine_settings(arguments.preset_content),
                exclude_machine_settings(arguments.settings),
            )
            for arguments in (self, other)
        )
        return first == second and not (self.study or other.study)  # a study's winner can change


class CorpusLocation(Record):
    relative: str  # to the manifest's directory
    absolute: str


class Manifest(Identity):
    id: str  # owns the directory's runs in MLflow
    kind: str
    location: CorpusLocation | None  # None for a built-in corpus
    space: Annotated[Space | None, OMIT_IF_NONE] = None
    arguments: CommandArguments | None = None  # format 1 has them in study.json only
    preset_label: str | None = None  # format 1 has none
    bleu_tokenizer: str | None = None  # format 1 has none
    adaptive_finalists: Annotated[bool | None, OMIT_IF_NONE] = None  # see `FinalistConfig.is_adaptive`

    def flatten_identity(self) -> dict[str, object]:
        dimensions = {f"space of {name}": dimension for name, dimension in (self.space or {}).items()}
        # Format 1 did not score these scripts by character, so its results on them are not comparable.
        scoring = {"scoring by character": self.bleu_tokenizer == "char"}
        return {"kind of run": self.kind, **super().flatten_identity(), **scoring, **dimensions}

    def locate_corpus(self, directory: Path) -> str | Path:
        """The `--data` of the manifest in `directory`. The corpus may have moved with the directory, or not."""
        if self.location is None:
            return self.data.name
        for path in (directory.resolve() / self.location.relative, Path(self.location.absolute)):
            if path.exists():
                return path.resolve()
        raise InputError(f"the corpus is no longer at {self.location.absolute}. Give its new location with --data.")


def create_or_validate_manifest(path: Path, requested: Manifest, hint: str) -> Manifest:
    """Write `requested` to `path`, or check that the stored manifest matches it. Return the stored one."""
    if not path.exists():
        requested.save(path)
    stored = Manifest.load(path)
    if differences := stored.describe_differences(requested):
        raise InputError(f"cannot resume {path.parent}: {differences}. {hint}")
    return stored
