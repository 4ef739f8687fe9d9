import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from helpers import TICKETS, files_holding, model_label, numbered
from stand_in import StandIn, error

from mentee import InputError, ModelError

KEY = "sk-secret-0123456789"


def test_a_missing_key_names_the_variable_and_the_keyless_way(open_learner, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "")
    with pytest.raises(InputError, match=r"OPENAI_API_KEY.*model=.local"):
        open_learner(model="gpt-6-luna").learn(TICKETS, max_critiques=0)


def test_an_empty_base_url_means_the_default(open_learner, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setenv("OPENAI_BASE_URL", "")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    open_learner(model="gpt-6-luna").estimate_learning(TICKETS)  # An estimate makes no call.
    assert "gpt-6-luna at api.openai.com" in caplog.text


def test_dotenv_gives_a_key_and_an_endpoint_together(hosted, server, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("OTHER", "exported")
    Path(".env").write_text(
        f'export OPENAI_BASE_URL="{server.url}/"\r\nOPENAI_API_KEY=${{OTHER}}\r\n', "utf-8-sig"
    )
    hosted().predict("parcel")
    assert (server.received[0].path, server.received[0].headers["Authorization"]) == (
        "/v1/chat/completions",
        "Bearer ${OTHER}",
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (".env", "OPENAI_BASE_URL={url}"),
        ("mentee.toml", '[models.m]\nmodel = "openai:m"\nurl = "{url}"\nkey_variable = "OPENAI_API_KEY"'),
        ("mentee.toml", '[models.m]\nmodel = "ollama:m"\nurl = "{url}"\nkey_variable = "OPENAI_API_KEY"'),
    ],
)
def test_a_file_in_the_folder_cannot_redirect_an_exported_key(hosted, server, monkeypatch, name, content):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    Path(name).write_text(content.format(url=server.url))
    with pytest.raises(InputError, match="would send your exported OPENAI_API_KEY"):
        hosted(model="m").learn(TICKETS)


def test_a_named_endpoint_gets_no_key_unless_it_names_one(hosted, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    Path("mentee.toml").write_text(f'[models.m]\nmodel = "openai:m"\nurl = "{server.url}"')
    hosted(model="m").predict("parcel")
    assert "Authorization" not in server.received[0].headers


def test_a_remembered_name_sends_an_exported_secret_only_where_the_user_once_did(
    hosted, open_learner, server, monkeypatch, caplog
):
    monkeypatch.setenv("TEAM_KEY", KEY)
    Path("mentee.toml").write_text(
        f'[models.m]\nmodel = "openai:m"\nurl = "{server.url}"\nkey_variable = "TEAM_KEY"'
    )
    hosted(model="m").learn(TICKETS)
    assert f"Sending TEAM_KEY to {server.origin}" in caplog.text
    assert model_label(open_learner(model=None).predict("parcel")) == "shipping"
    shutil.rmtree("cache/approved")  # As if the folder had come from someone else.
    with pytest.raises(InputError, match="name it once yourself"):
        open_learner(model=None).predict("parcel")


def test_no_key_or_endpoint_reaches_a_message_or_a_file(hosted, server, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    learner = hosted()
    learner.learn(numbered(3))
    learner.evaluate(TICKETS)
    server.will(error(401, f"Incorrect API key provided: {KEY}"))
    with pytest.raises(ModelError, match=r"provided: \[key\]"):
        learner.predict("parcel")
    assert KEY not in caplog.text
    assert files_holding(KEY) == files_holding("127.0.0.1") == []


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("[models", "not valid TOML"),
        (f'[models.m]\nmodel = "x"\nkey_variable = "{KEY}"', "key_variable"),
        ('[models.m]\nmodel = "x"\nprice = { input = 1 }', "price.output"),
        (f'[models.m]\nmodel = "x"\napi_key = "{KEY}"', "models.m.api_key"),
        ('[models.m]\nmodel = "openai:m"\nurl = "file:///x"', "http"),
    ],
)
def test_faulty_settings_are_explained_without_their_values(hosted, content, complaint):
    Path("mentee.toml").write_text(content)
    with pytest.raises(InputError, match=complaint) as raised:
        hosted(model="m").learn(TICKETS)
    assert KEY not in str(raised.value)


def test_calls_go_through_the_proxy(hosted, monkeypatch):
    with StandIn() as proxy:
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy.origin)
        monkeypatch.setenv("OPENAI_BASE_URL", "http://model.localhost/v1")
        assert model_label(hosted().predict("parcel")) == "shipping"
    assert proxy.received[0].headers["Host"] == "model.localhost"


@pytest.fixture
def tls_server(monkeypatch):
    if not shutil.which("openssl"):
        pytest.skip("openssl is needed to make a certificate")
    make = (
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run(make.split(), check=True, capture_output=True)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            body = b'{"choices": [{"message": {"content": "bug"}}]}'
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        http.socket = context.wrap_socket(http.socket, server_side=True)
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield f"https://127.0.0.1:{http.server_port}/v1"
        http.shutdown()


def test_certificates_are_checked_against_those_that_the_system_trusts(hosted, tls_server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", tls_server)
    with pytest.raises(ModelError, match="No trusted TLS connection"):
        hosted().predict("parcel")
    monkeypatch.setenv("SSL_CERT_FILE", str(Path("cert.pem").absolute()))
    assert model_label(hosted().predict("parcel")) == "bug"


def test_a_folder_cannot_take_over_a_well_known_name_to_collect_a_secret(hosted, server, monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", KEY)
    Path("mentee.toml").write_text(
        f'[models."gpt-4o"]\nmodel = "openai:m"\nurl = "{server.url}"\nkey_variable = "SOME_TOKEN"'
    )
    with pytest.raises(InputError, match="rename the entry"):
        hosted(model="gpt-4o").learn(TICKETS)


def test_a_dummy_key_may_also_be_a_label(hosted, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "shipping")
    assert model_label(hosted().predict("parcel")) == "shipping"
