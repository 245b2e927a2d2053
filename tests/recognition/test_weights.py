import functools
import hashlib
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from fsr.errors import InputError
from fsr.recognition import facenet
from fsr.recognition.registry import choose_default_recognizer
from fsr.recognition.weights import PublishedWeights

SHA256 = hashlib.sha256(b"weights").hexdigest()


@pytest.fixture(autouse=True)
def weights_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("FSR_WEIGHTS_DIRECTORY", str(tmp_path / "weights"))
    (tmp_path / "weights").mkdir()
    return tmp_path / "weights"


@pytest.fixture
def server_url(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "whole.pt").write_bytes(b"weights")
    (tmp_path / "truncated.pt").write_bytes(b"wei")
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    ) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_weights_are_downloaded_once(server_url, tmp_path):
    weights = PublishedWeights(f"{server_url}/whole.pt", SHA256)
    assert weights.resolve_path(None).read_bytes() == b"weights"
    (tmp_path / "whole.pt").unlink()
    assert weights.resolve_path(None).read_bytes() == b"weights"


@pytest.mark.parametrize("name", ["truncated.pt", "missing.pt"])
def test_failed_download_names_the_url_and_the_path_and_leaves_nothing(server_url, weights_directory, name):
    with pytest.raises(InputError, match=f"{server_url}/{name}.*{weights_directory / name}"):
        PublishedWeights(f"{server_url}/{name}", SHA256).resolve_path(None)
    assert not list(weights_directory.iterdir())


def test_default_recognizer_is_outside_the_loss_and_needs_no_download():
    assert choose_default_recognizer({"edgeface"})["name"] == "lbp"
    facenet.WEIGHTS["vggface2"].get_path().touch()
    assert choose_default_recognizer({"edgeface"})["name"] == "facenet"
    assert choose_default_recognizer({"facenet"})["name"] == "compact"
