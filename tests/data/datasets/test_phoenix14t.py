import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from conslt.data.datasets import phoenix14t
from conslt.data.loading import CorpusSource
from conslt.errors import InputError, RunError

FILES = {"phoenix2014T.dev.de": b"es regnet .\n", "stmc.dev.gloss": b"REGEN\n"}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A directory of look-alike files behind a server on loopback."""
    directory = tmp_path / "served" / phoenix14t.DIRECTORY_NAME
    directory.mkdir(parents=True)
    for name, content in FILES.items():
        (directory / name).write_bytes(content)
        monkeypatch.setitem(phoenix14t.SHA256, name, hashlib.sha256(content).hexdigest())
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=directory)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(phoenix14t, "SOURCE", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("CONSLT_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("CONSLT_DATA", raising=False)
        yield directory
        server.shutdown()


def load_dev_texts():
    return CorpusSource("phoenix14t").load(["dev"]).splits["dev"].texts


def test_fetch_first_use_prints_licence_and_downloads_once(served, capsys):
    assert load_dev_texts() == ["es regnet ."]
    assert capsys.readouterr().err.count("CC BY-NC-SA") == 1
    assert load_dev_texts() == ["es regnet ."]
    assert capsys.readouterr().err == ""


def test_fetch_damaged_cache_downloads_again(served, tmp_path):
    load_dev_texts()
    (tmp_path / "cache" / phoenix14t.DIRECTORY_NAME / "phoenix2014T.dev.de").write_text("other\n")
    assert load_dev_texts() == ["es regnet ."]


def test_fetch_wrong_checksum_discards_download(served, tmp_path):
    (served / "phoenix2014T.dev.de").write_text("other\n")
    with pytest.raises(RunError, match="SHA-256"):
        load_dev_texts()
    assert not list((tmp_path / "cache").rglob("*.de"))


def test_fetch_failed_download_names_conslt_data(served):
    (served / "stmc.dev.gloss").unlink()
    with pytest.raises(RunError, match="CONSLT_DATA"):
        load_dev_texts()


def test_fetch_local_files_verifies_them_without_download(served, monkeypatch, tmp_path):
    monkeypatch.setenv("CONSLT_DATA", str(served.parent))
    assert load_dev_texts() == ["es regnet ."]
    assert not (tmp_path / "cache").exists()
    (served / "stmc.dev.gloss").write_text("SONNE\n")
    with pytest.raises(InputError, match="SHA-256"):
        load_dev_texts()
