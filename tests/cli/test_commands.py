import json
import logging
import os
import pty
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from commands import CONSLT, TINY_DATA, build_scripted_search, find_free_port, invoke, run, search_mlflow_runs

import conslt

WITHOUT_RAY = [sys.executable, "-c", "import sys; sys.modules['ray'] = None; from conslt.cli.main import main; main()"]


@pytest.fixture
def forbid_ray(monkeypatch):
    monkeypatch.setattr("conslt.execution.runner.Runner.start_ray", lambda *_: pytest.fail("Ray was started"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("search --data misaligned", "misaligned/train.gloss has 1 lines but misaligned/train.de has 2"),
        ("search --data incomplete", "incomplete/train.gloss has no text file"),
        ("search --data nowhere", "no corpus 'nowhere'"),
        ("search --set contrastive.temprature=1", "Did you mean 'contrastive.temperature'?"),
        ("search --set model.dropout=2", "model.dropout cannot be 2"),
        ("search --space contrastiv", "no space 'contrastiv'"),
        ("search --trials 0", "--trials must be"),
        ("search --name ../up", "--name"),
        ("search --time-budget 2", "with its unit"),
        ("search --gpus-per-trial half", "--gpus-per-trial"),
        ("train --from-best", "there is no study"),
        ("train", "give --out"),
        ("train --out corpus", "already holds other files"),
        ("train --out tiny.yaml", "cannot use tiny.yaml as a directory"),
        ("train --seeds 0 --out x", "--seeds must be"),
        ("translate corpus", "not a finished model"),
        ("translate corpus --device gpu", "--device must be auto, cpu"),
        ("score corpus/dev.en corpus/train.en", "has 20 lines but corpus/train.en has 150"),
        ("compare corpus/dev.en corpus/dev.en", "need their references"),
        ("ablate everything", "no ablation 'everything'"),
        ("data check tiny.yaml", "unknown entry 'preset'"),
    ],
)
def test_command_invalid_input_exits_2_with_one_line_before_ray_starts(project, forbid_ray, arguments, message):
    for name, content in {
        "misaligned/train.gloss": "A",
        "misaligned/train.de": "a\nb",
        "incomplete/train.gloss": "A",
    }.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(content)
    result = invoke(*arguments.split(), status=2)
    assert result.stdout == "" and result.stderr.startswith("error: ") and result.stderr.count("\n") == 1
    assert message in result.stderr
    assert not Path("mlruns").exists()


@pytest.mark.integration
def test_search_unreachable_cluster_is_named(project):
    assert "cannot join" in run([*CONSLT, "search", *TINY_DATA, "--address", f"127.0.0.1:{find_free_port()}"], 2).stderr
    assert "has not finished" in invoke("train", "--from-best", status=2).stderr


@pytest.mark.integration
def test_train_one_model_needs_no_ray_and_can_score_test_later(project):
    command = ["train", *TINY_DATA, "--out", "model"]
    assert run([*WITHOUT_RAY, *command]).stderr.endswith("1 of 1 done\n")
    weights = Path("model/model.safetensors").stat().st_mtime_ns
    assert not Path("model/test.hyp").exists()
    assert "test" in invoke(*command, "--test").stdout
    assert Path("model/model.safetensors").stat().st_mtime_ns == weights
    assert "train.seed differs (stored 0, requested 5)" in invoke(*command, "--set", "train.seed=5", status=2).stderr
    scored = json.loads(invoke("score", "model/test.hyp", "corpus/test.en", "--json").stdout)
    assert scored | {"train_overlap_percent": 0} == json.loads(Path("model/metrics.json").read_text())["test"]
    (_, same) = json.loads(invoke("compare", "model", "model/test.hyp", "--json").stdout)["systems"]
    assert (same["p_value"], same["significant"]) == (1, False)
    assert "other sentences" in invoke("compare", "model", "model", "--references", "corpus/train.en", status=2).stderr


def test_train_seeds_keeps_stored_test_scores(project):
    command = ["train", *TINY_DATA, "--seeds", "1", "--out", "seeds"]
    invoke(*command, "--test")
    final, references = Path("seeds/final.json").read_text(), Path("corpus/test.en")
    assert "would drop them" in invoke(*command, status=2).stderr
    references.write_text(f"now {references.read_text()}")
    assert "the test data has changed" in invoke(*command, "--test", status=2).stderr
    assert Path("seeds/final.json").read_text() == final
    assert {run.info.status for run in search_mlflow_runs("trainings")} == {"FINISHED"}


@pytest.mark.integration
def test_translate_streams_each_line(tiny_model):
    with subprocess.Popen([*CONSLT, "translate", tiny_model], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"\xef\xbb\xbfTODAY NORTH RAIN\r\n")
        process.stdin.flush()
        first = process.stdout.readline()
        rest, _ = process.communicate(b"\r\n" + b"today north rain\r" * 300 + "TODAY\u2028NORTH RAIN".encode())
    assert first.strip() and rest == b"\n" + first * 301


def test_translate_line_of_unknown_glosses_is_reported(tiny_model):
    result = invoke("translate", tiny_model, input="TODAY XYZZY\n\nXYZZY PLUGH\n")
    assert result.stdout.count("\n") == 3
    assert result.stderr.startswith("standard input, line 3: no gloss") and result.stderr.count("\n") == 1


@pytest.mark.parametrize("ranking", ["likeliest", "consensus"])
def test_translate_n_best_starts_with_selected_translation(tiny_model, tmp_path, ranking):
    model, lines = shutil.copytree(tiny_model, tmp_path / "model"), "TODAY NORTH RAIN\n\nSNOW TOMORROW\n"
    config = (model / "config.yaml").read_text()
    (model / "config.yaml").write_text(re.sub(r"ranking: \w+", f"ranking: {ranking}", config))
    selected = invoke("translate", model, "--beam", "4", input=lines).stdout.splitlines()
    output = invoke("translate", model, "--n-best", "4", "--json", input=lines).stdout
    first, blank, last = (json.loads(line)["hypotheses"] for line in output.splitlines())
    assert [first[0]["text"], blank, last[0]["text"]] == [selected[0], [], selected[2]]
    scores = [hypothesis["score"] for hypothesis in first]
    assert len({hypothesis["text"] for hypothesis in first}) == 4 and scores == sorted(scores, reverse=True)
    assert "--n-best must" in invoke("translate", model, "--n-best", "4", "--beam", "2", "--json", status=2).stderr


def test_version_help_and_completion(project):
    assert invoke("--version").stdout == f"conslt {conslt.__version__}\n"
    assert invoke("data", "check", "-h").stdout == invoke("data", "check", "--help").stdout
    Path("mlruns/studies/mine").mkdir(parents=True)
    Path("mlruns/studies/mine/study.json").touch()
    for words, expected in (("conslt eva", "evaluate"), ("conslt status --name m", "mine")):
        variables = {"_CONSLT_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        assert invoke(env=variables, prog_name="conslt").stdout.split() == [expected]


def test_commands_report_train_overlap_and_escape_control_characters(project):
    for split in ("train", "dev", "test"):
        path = Path(f"corpus/{split}.en")
        path.write_text("".join(f"\x1b[2J {line}\n" for line in path.read_text().splitlines()))
    train_lines = Path("corpus/train.en").read_text().splitlines(keepends=True)
    for path, count in ((Path("corpus/dev.en"), 2), (Path("corpus/test.en"), 5)):
        path.write_text("".join(train_lines[:count] + path.read_text().splitlines(keepends=True)[count:]))
    Path("corpus").rename("a\x1bb")
    arguments = ["--data", "a\x1bb", "--preset", "tiny.yaml", "--set", "train.max_epochs=8", "--seeds", "1"]
    trained = invoke("train", *arguments, "--test", "--out", "m")
    assert "also occur in train: dev 10.0%, test 25.0%" in trained.stdout
    metrics = json.loads(Path("m/seed-0/metrics.json").read_text())
    assert [metrics[split]["train_overlap_percent"] for split in ("dev", "test")] == [10, 25]
    compared, translated = invoke("compare", "m", "m"), invoke("translate", "m/seed-0", input="TODAY RAIN")
    assert "25.00" in compared.stdout and translated.stdout.startswith("\\x1b[2J")
    assert "\x1b" not in trained.output + compared.output + translated.output


@pytest.mark.skipif(sys.platform != "linux", reason="only there does torch use GNU OpenMP")
@pytest.mark.parametrize(("policy", "spin_count"), [(None, 10000), ("passive", 0)])
@pytest.mark.integration
def test_command_openmp_spin_count_is_short_unless_configured(tiny_model, project, monkeypatch, policy, spin_count):
    monkeypatch.setenv("OMP_DISPLAY_ENV", "verbose")
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    if policy:
        monkeypatch.setenv("OMP_WAIT_POLICY", policy)
    result = run([*CONSLT, "translate", tiny_model, "--input", "corpus/dev.gloss"])
    assert f"GOMP_SPINCOUNT = '{spin_count}'" in result.stderr


def test_cli_import_loads_no_heavy_library():
    run(
        [
            sys.executable,
            "-c",
            "import sys, conslt.cli.main; assert not {'torch', 'numpy', 'pydantic'} & set(sys.modules)",
        ]
    )


def test_data_check_with_problems_exits_0(project):
    Path("corpus/dev.en").write_text("\n" + "x\n" * 19)
    assert "line 1: the text is empty" in invoke("data", "check", "corpus").stdout
    assert json.loads(invoke("data", "check", "corpus", "--json").stdout)["splits"]["dev"]["rows"] == 20


@pytest.mark.integration
def test_search_on_terminal_shows_live_table(project):
    reader, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "SCRIPT": '{"epoch_seconds": 0.3}'}
    with subprocess.Popen(build_scripted_search(trials=3, finalists=0), stderr=terminal, env=environment) as process:
        os.close(terminal)
        output = b""
        with suppress(OSError):  # raised when the pty closes
            while block := os.read(reader, 4096):
                output += block
    assert process.returncode == 0
    assert all(part in output.decode() for part in ("τ", "running", " left", "3 of 3 done", "\x1b["))


def test_command_verbose_logs_cause_of_error(project, monkeypatch):
    logger = logging.getLogger("conslt")
    monkeypatch.setattr(logger, "handlers", [])
    Path("tiny.yaml").write_bytes(b"\xff")
    try:
        assert "UnicodeDecodeError" not in invoke("search", *TINY_DATA, status=2).stderr
        assert "UnicodeDecodeError" in invoke("search", *TINY_DATA, "--verbose", status=2).stderr
        logger.setLevel(logging.NOTSET)
        assert "UnicodeDecodeError" in invoke("--verbose", "search", *TINY_DATA, status=2).stderr
    finally:
        logger.setLevel(logging.NOTSET)
