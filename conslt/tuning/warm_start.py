"""Imports another study's trials into a new study."""

import shutil
import tempfile
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState

from conslt.errors import InputError
from conslt.jobs.identity import Identity
from conslt.storage.atomic_writes import PARTIAL_SUFFIX
from conslt.storage.paths import format_relative_path
from conslt.tuning.encoding import SpaceEncoding
from conslt.tuning.search_space import Space
from conslt.tuning.study_storage import WARM_START_ATTRIBUTE, StudyStorage, get_trial_directory, open_study


def select_imported_trials(
    source_directory: Path, source: Identity, directory: Path, target: Identity, space: Space
) -> list[FrozenTrial]:
    """The source's complete and pruned trials that the new study could have run itself."""
    imported, reason = [], "it has no complete or pruned trial"
    with open_study(source_directory) as storage:
        trials = [trial for trial in storage.trials if trial.state in (TrialState.COMPLETE, TrialState.PRUNED)]
    for trial in trials:
        trained = Identity(data=source.data, config=source.config.apply_overrides(trial.params))
        params = {name: trained.config.get_settings().get(name) for name in space}
        if outside := [name for name, value in params.items() if value not in space[name]]:
            reason = f"its trials lie outside the space of {outside[0]}"
        elif differences := trained.describe_differences(target.replace(config=target.config.apply_overrides(params))):
            reason = differences
        else:
            origin = format_relative_path(get_trial_directory(source_directory, trial.number), directory)
            imported.append(
                optuna.trial.create_trial(
                    state=trial.state,
                    value=trial.value,
                    params=params,
                    distributions=SpaceEncoding(space).distributions,
                    user_attrs=trial.user_attrs | {WARM_START_ATTRIBUTE: origin},
                    intermediate_values=trial.intermediate_values,
                )
            )
    if not imported:
        raise InputError(f"--warm-start {source_directory.name} has no usable trial: {reason}.")
    return imported


def copy_imported_trials(storage: StudyStorage) -> None:
    """Copy each directory that is missing, so that an interrupted import resumes and the source may then be deleted."""
    for trial in storage.trials:
        target = get_trial_directory(storage.directory, trial.number)
        if (origin := trial.user_attrs.get(WARM_START_ATTRIBUTE)) and not target.exists():
            target.parent.mkdir(exist_ok=True)
            with tempfile.TemporaryDirectory(PARTIAL_SUFFIX, ".", storage.directory) as partial:
                shutil.copytree(storage.directory / origin, Path(partial, "trial")).rename(target)
