from pathlib import Path

import nbformat
import pytest
from commands import REPOSITORY
from nbclient import NotebookClient

NOTEBOOK = REPOSITORY / "examples" / "python_api.ipynb"


@pytest.mark.integration
def test_notebook_is_stored_without_outputs_and_runs(project):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    (parameters,) = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]
    parameters.source = "trial_count, seed_count, epoch_count = 1, 1, 1"
    NotebookClient(notebook, timeout=600).execute()
    assert "ConSLT & 1 &" in Path("table/comparison.tex").read_text()
