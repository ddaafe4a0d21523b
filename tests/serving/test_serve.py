"""`calla serve` as a process."""

import signal
import subprocess

import pytest
from serving import QUESTION, environment, eventually, script, serve, setting

CHAT = "/v1/chat/completions"


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--bind", "0.0.0.0:0"], "--api-key"),
        (["--bind", "8000"], "127.0.0.1:8000"),
        (["--bind", "127.0.0.1:0", "--api-key", ""], "CALLA_API_KEY"),
        (["--bind", "127.0.0.1:0", "--model", "."], "config.json"),
    ],
)
def test_a_bad_start_ends_with_advice(flags, advice, tmp_path):
    command = [setting("CALLA"), "serve", *flags]
    ended = subprocess.run(
        command, check=False, capture_output=True, text=True, timeout=60, cwd=tmp_path, env=environment(tmp_path)
    )

    assert ended.returncode == 1 and advice in ended.stderr, ended.stderr


def test_with_no_model_installed_it_starts_and_says_how_to_get_one():
    with serve(None) as server:
        assert server.http.get("/v1/models").json()["data"] == []
        refusal = server.http.post(CHAT, json={"messages": [QUESTION]})
        assert refusal.status_code == 404 and "calla pull" in refusal.text


def test_sigterm_lets_a_stream_finish():
    with serve(script("calls"), "--max-seq", "2048") as server:
        with server.http.stream("POST", CHAT, json={"messages": [QUESTION], "stream": True}) as stream:
            server.process.send_signal(signal.SIGTERM)
            text = stream.read().decode()

        assert '"finish_reason":"stop"' in text and text.endswith("data: [DONE]\n\n")
        assert server.process.wait(timeout=60) == 0


def test_each_request_logs_one_line_with_no_text_and_no_key():
    with serve(script("calls"), "--max-seq", "2048", "--no-thinking", key="hidden-key") as server:
        body = {"messages": [{"role": "user", "content": "hidden-text"}], "max_tokens": 2}
        reply = server.http.post(f"{CHAT}?hidden-query", json=body).json()
        server.http.post(CHAT, json=body | {"model": "hidden-name"})
        log = eventually(lambda: "404" in (log := server.log.read_text()) and "error=" in log and log)

    assert reply["choices"][0]["message"] == {"role": "assistant", "content": "Let me"}
    served, refused = (line for line in log.splitlines() if CHAT in line)
    assert " 200 " in served and "output=2" in served and "finish=length" in served
    assert " 404 " in refused and "error=model_not_found" in refused
    assert "hidden" not in log
