import asyncio
import hashlib
import random
import sys
from pathlib import Path

import pytest
from aiohttp import web
from engine_helpers import open_model
from stand_in import StandIn

from mentee import InputError, ModelError
from mentee.models.hub import Repository
from mentee.models.local.llama.weights import locate
from mentee.progress import Progress

CONTENT = random.Random(0).randbytes(300_000)
FILES = [
    "README.md",
    "mmproj-Q4_K_M.gguf",
    "m-Q8_0.gguf",
    "m-Q4_K_M.gguf",
    "m-BF16.gguf",
    "big-F16-00001-of-00002.gguf",
    "big-F16-00002-of-00002.gguf",
]


class Hub(StandIn):
    """Serves each file in pieces of `piece` bytes, and then breaks the connection."""

    piece = len(CONTENT)
    is_down_from = None
    files = FILES
    tokens = ()

    async def handle(self, http):
        self.tokens += (http.headers.get("Authorization"),)
        if self.queued:
            status, headers, *body = self.queued.popleft()
            return web.Response(status=status, headers=headers, body=b"".join(body))
        if http.path.startswith("/api/"):
            listing = {"sha": "abc", "siblings": [{"rfilename": name} for name in self.files]}
            return web.json_response(listing, status=404 if "missing" in http.path else 200)
        start = http.http_range.start or 0
        self.received.append((http.path, start))
        if self.is_down_from is not None and start >= self.is_down_from:
            return web.Response(status=503)
        response = web.StreamResponse(
            status=206 if start else 200, headers={"Content-Length": str(len(CONTENT) - start)}
        )
        await response.prepare(http)
        await response.write(CONTENT[start : start + self.piece])
        await asyncio.sleep(0.1)
        http.transport.close()
        return response


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("MENTEE_CACHE", "empty")
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.origin)
        yield server


def fetch(name):
    return asyncio.run(locate(name, Progress(False)).fetch())


def test_an_interrupted_download_goes_on_where_it_stopped(hub):
    hub.piece, hub.is_down_from = 100_000, 1
    with pytest.raises(ModelError, match="goes on where it stopped"):
        fetch("someone/model")
    assert not list(Path("empty").rglob("*.gguf"))
    hub.is_down_from, hub.received = None, []
    assert fetch("someone/model").read_bytes() == CONTENT
    assert hub.received[0][1] > 0


@pytest.mark.parametrize(("suffix", "files"), [("", [FILES[3]]), (":q8_0", [FILES[2]]), (":F16", FILES[5:])])
def test_the_quantisation_is_chosen_and_later_runs_need_no_network(hub, suffix, files):
    for _ in range(2):
        assert fetch(f"someone/model{suffix}").name == files[0]
    assert hub.received == [(f"/someone/model/resolve/abc/{file}", 0) for file in files]


@pytest.mark.parametrize(
    ("name", "complaint"),
    [("someone/model:Q2_K", "Choose among: m-Q8_0"), ("someone/missing", "Check the name")],
)
def test_what_the_hub_lacks_is_explained(hub, name, complaint):
    with pytest.raises(ModelError, match=complaint):
        fetch(name)


def download(file, checksum=None):
    async def run():
        repository = Repository("someone/model", Progress(False), "abc")
        async with repository.locked():
            return await repository.download(file, checksum)

    return asyncio.run(run())


def test_a_damaged_download_is_never_used(hub):
    with pytest.raises(ModelError, match="damaged"):
        download("weights", "0" * 64)
    assert download("weights", hashlib.sha256(CONTENT).hexdigest()).read_bytes() == CONTENT


@pytest.mark.parametrize(
    ("file", "media_type", "page"),
    [
        ("config.json", "text/html", b"<p>Sign in"),
        ("config.json", "text/plain", b"Blocked"),
        ("chat_template.jinja", "text/plain", b"\n<!DOCTYPE html>Sign in"),
    ],
)
def test_a_proxys_page_is_never_kept_and_one_that_was_is_replaced(hub, file, media_type, page):
    hub.will((200, {"Content-Type": media_type}, page), (200, {}, b"{}"), (200, {}, b"{}"))
    with pytest.raises(ModelError, match="A web page came in place"):
        download(file)
    path = download(file)
    assert path.read_bytes() == b"{}"
    path.write_bytes(page)
    assert download(file).read_bytes() == b"{}"


def test_a_pause_that_a_busy_hub_asks_for_is_kept(hub):
    hub.will((503, {"Retry-After": "1"}))
    assert fetch("someone/model").read_bytes() == CONTENT
    hub.will((503, {"Retry-After": "3600"}))
    with pytest.raises(ModelError, match="a pause of 3,600 s"):
        download("weights")


def test_a_llama_cpp_that_cannot_load_is_explained_before_any_download(hub, monkeypatch):
    Path("xllamacpp.py").write_text("raise ImportError('libgomp.so.1: cannot open shared object file')")
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    with pytest.raises(ModelError, match=r"cannot load on this machine.*apt install libgomp1"):
        asyncio.run(open_model("local:someone/model").start())
    assert hub.received == []


@pytest.mark.parametrize(
    ("suffix", "others", "chosen"),
    [
        (
            "",
            ["mtp-m-Q4_K_M.gguf", "eagle3-m-Q4_0.gguf", "dflash-m-Q4_0.gguf", "imatrix.gguf"],
            "m-Q6_K.gguf",
        ),
        ("", ["m-fp16.gguf"], "m-q4.gguf"),
        ("", ["m-f16.gguf", "m-eagle3-Q4_K_M.gguf"], "m-q4_0-it.gguf"),
        ("", ["m-q4_k_m-00001-of-00002.gguf", "m-q4_k_m-00002-of-00002.gguf"], "m-q4_k_m.gguf"),
        ("", ["m-Q8_0.gguf"], "m-Q4_K_M-imatrix.gguf"),
        (":UD-Q4_K_XL", ["m-Q4_K_M.gguf"], "m-UD-Q4_K_XL.gguf"),
    ],
)
def test_only_the_model_itself_is_fetched(hub, suffix, others, chosen):
    hub.files = [*others, chosen]
    assert (fetch(f"someone/model{suffix}").name, len(hub.received)) == (chosen, 1)


def test_a_saved_token_is_sent_until_it_is_refused_and_a_rate_limit_is_waited_out(hub, monkeypatch):
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setenv("HF_HOME", str(Path.cwd()))
    Path("token").write_text("hf_saved\n")
    hub.will((429, {"RateLimit": '"api";r=0;t=0'}), (401, {}))
    assert fetch("someone/model").read_bytes() == CONTENT
    assert hub.tokens[:3] == ("Bearer hf_saved", "Bearer hf_saved", None)


def test_a_timeout_that_is_no_number_is_named(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1m")
    with pytest.raises(ModelError, match="HF_HUB_DOWNLOAD_TIMEOUT is '1m'"):
        fetch("someone/model")


def test_offline_means_no_request(hub, monkeypatch):
    fetch("someone/model")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    hub.tokens = ()
    fetch("someone/model")
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE forbids"):
        fetch("someone/other")
    assert hub.tokens == ()


@pytest.mark.parametrize("package", ["xllamacpp", "gguf"])
def test_without_the_llama_extra_its_command_is_given_before_any_download(hub, monkeypatch, package):
    hub.files = ["model.safetensors"]
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(InputError, match=r'needs an extra.*pip install "mentee\[llama\]"'):
        asyncio.run(open_model("local:someone/model").start())
    assert hub.received == []
