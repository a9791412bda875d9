"""Addresses within MLflow's UI, whose start page shows no runs."""

import json
from collections.abc import Iterable
from urllib.parse import quote, urlencode

from conslt.formatting import print_to_stderr
from conslt.tracking.mlflow_errors import classify_error
from conslt.tracking.mlflow_settings import get_tracking_uri, import_mlflow

_VIEW_KEY = "conslt"


def build_runs_pages(experiment: str, score_metric: str, hyperparameters: Iterable[str] | None = None) -> list[str]:
    """The paths of an experiment's runs by descending score. Empty if the experiment cannot be found.

    With `hyperparameters`, they show a study's trials alone, and the second adds columns. MLflow takes columns only
    from a view that is stored in the experiment.
    """
    score_column = f"metrics.`{score_metric}`"
    search = {"orderByKey": score_column, "orderByAsc": False}
    queries = [{"orderByKey": score_column, "orderByAsc": "false"}]
    with import_mlflow():
        from mlflow import MlflowClient

        try:
            client = MlflowClient(get_tracking_uri())
            if not (stored := client.get_experiment_by_name(experiment)):
                return []
            if hyperparameters is not None:
                search["searchFilter"] = queries[0]["searchFilter"] = "tags.`conslt.trial` LIKE '%'"
                columns = [score_column, f"metrics.`{score_metric}_greedy`"]
                view = search | {"selectedColumns": columns + [f"params.`{name}`" for name in hyperparameters]}
                client.set_experiment_tag(stored.experiment_id, f"mlflow.sharedViewState.{_VIEW_KEY}", json.dumps(view))
                queries.append({"viewStateShareKey": _VIEW_KEY})
        except Exception as error:
            print_to_stderr(f"Cannot open MLflow's experiment {experiment}: {classify_error(error).cause}.")
            return []
    page = f"/#/experiments/{stored.experiment_id}/runs?workflowType=machine_learning"
    return [f"{page}&{urlencode(query, quote_via=quote)}" for query in queries]
