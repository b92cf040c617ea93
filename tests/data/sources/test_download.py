import hashlib
import http.server
import os
import random
import signal
import threading
import time
from types import SimpleNamespace

import pytest

from nmax import UserError
from nmax.data.sources import builtin, download
from nmax.system import cache
from tests.helpers import python

CONTENT = random.Random(0).randbytes(4 * download.CHUNK)


@pytest.fixture
def host(monkeypatch):
    """A server on loopback that sends `content`, and falls silent after `stall` bytes."""
    state, over = SimpleNamespace(content=CONTENT, stall=None, resumes=True, starts=[]), threading.Event()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            if state.content is None:
                self.send_error(404)
                return
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) * state.resumes
            state.starts.append(start)
            self.send_response(206 if start else 200)
            self.send_header("Content-Length", str(len(state.content) - start))
            self.end_headers()
            self.wfile.write(state.content[start : state.stall])
            if state.stall:
                over.wait()

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/set.tgz"
        archive = download.Archive(url, len(CONTENT), hashlib.sha256(CONTENT).hexdigest())
        monkeypatch.setattr(download, "locate", lambda name: archive)
        yield state
        over.set()
        server.shutdown()


@pytest.mark.core
def test_a_download_is_verified_and_made_once(host):
    for host.content, cause in ((None, "404"), (b"<html>Sign in</html>", "checksum"), (CONTENT[::-1], "checksum")):
        with pytest.raises(UserError, match=f"{cause}.*--data-dir"):
            download.fetch("set", "set.tgz")
        assert not cache.entries("downloads")
    for host.content in (CONTENT, None):
        assert download.fetch("set", "set.tgz").read_bytes() == CONTENT


@pytest.mark.parametrize("resumes", [True, False])
def test_a_silent_server_times_out_and_the_download_resumes(host, monkeypatch, resumes):
    host.stall, host.resumes = download.CHUNK, resumes
    with monkeypatch.context() as patch:
        patch.setattr(download, "TIMEOUT_SECONDS", 0.5)
        with pytest.raises(UserError, match=r"timed out.*resume"):
            download.fetch("set", "set.tgz")
    host.stall = None
    assert download.fetch("set", "set.tgz").read_bytes() == CONTENT
    assert host.starts == [0, download.CHUNK * resumes]


@pytest.mark.skipif(os.name != "posix", reason="It sends a POSIX signal")
def test_ctrl_c_ends_a_download_that_waits(host):
    host.stall = download.CHUNK
    threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    started = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        download.fetch("set", "set.tgz")
    assert time.monotonic() - started < download.TIMEOUT_SECONDS / 2


def test_a_download_shows_its_progress_in_plain_lines(host, monkeypatch, capsys):
    monkeypatch.setattr("nmax.system.console.LOG_SECONDS", 0)
    download.fetch("set", "set.tgz")
    assert "Downloading 25%" in capsys.readouterr().out


@pytest.mark.core
def test_tfds_knows_every_release_without_being_imported():
    for release in builtin.RELEASES.values():
        if release.tfds:
            url, size, checksum = download.locate(release.tfds)
            assert (url.rpartition("/")[2], size > 10**8, len(checksum)) == (release.archive, True, 64)
    program = (
        "import sys, nmax.data.sources as s; s.download.locate('cifar10'); print('tensorflow_datasets' in sys.modules)"
    )
    assert python("-c", program).split()[-1] == "False"
