import hashlib
import http.server
import random
import threading

import filelock
import pytest

import evoarch
from evoarch.data import downloads
from evoarch.support import locks

CONTENT = random.Random(0).randbytes(1_000_000)
CHECKSUM = hashlib.sha256(CONTENT).hexdigest()


@pytest.fixture
def fetch_file(monkeypatch):
    """Each request gets the next response: an error status, or a byte count before a disconnect."""
    monkeypatch.setattr(downloads, "RETRY_DELAYS", (0, 0))
    responses, offsets = [], []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            response = responses.pop(0)
            offsets.append(offset := int(self.headers.get("Range", "bytes=0-")[6:-1]))
            if response in (404, 503):
                return self.send_error(response)
            offset = 0 if response == "no ranges" else offset
            self.send_response(206 if offset else 200)
            self.send_header("Content-Length", str(len(CONTENT) - offset))
            self.end_headers()
            return self.wfile.write(
                CONTENT[offset:][: response if isinstance(response, int) else None]
            )

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def download_file(*planned):
        responses.extend(planned)
        file = downloads.download(f"http://127.0.0.1:{server.server_port}", "file", CHECKSUM)
        assert file.read_bytes() == CONTENT
        return offsets

    yield download_file
    server.shutdown()
    server.server_close()


def test_a_download_resumes_after_each_disconnect(fetch_file):
    assert fetch_file(503, 2**17, 2**17, 503, 2**17, "complete") == [
        0,
        0,
        2**17,
        2**18,
        2**18,
        3 * 2**17,
    ]


def test_the_next_fetch_resumes_even_from_a_server_without_ranges(fetch_file):
    with pytest.raises(evoarch.UserError, match="The partial file is kept"):
        fetch_file(2**17, 404)
    assert fetch_file("no ranges")[-1] == 2**17


def test_without_flock_a_stale_lock_is_named(search, monkeypatch, tmp_path):
    monkeypatch.setattr(filelock, "FileLock", filelock.SoftFileLock)
    monkeypatch.setattr(locks, "SOFT_LOCK_TIMEOUT", 0.1)
    (tmp_path / "o").mkdir()
    (tmp_path / "o/.lock").write_text("12345\nanother-node\n")
    with pytest.raises(evoarch.UserError, match=r"delete \S+/o/.lock"):
        search(output="o")
