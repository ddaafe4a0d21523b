"""Codex and Claude Code each run a scripted command and send its result back.

A script says the same on every turn, so a relay sends the turn that holds the result to a second server, whose script
ends the conversation. Bodies and replies pass through it unchanged.
"""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from serving import KEY, script, serve, setting

# The scripts run `echo calla-$((6 * 7))`, so only a shell can have written this.
RESULT = b"calla-42"
# A folder of this architecture answers to the name.
MODEL = "Qwen3.6-35B-A3B"


@contextmanager
def relay(name, tmp_path):
    """Yields its address, and a list of the path, body and status of each request."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def forward(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            target = (closing if RESULT in body else calling).url + self.path
            with calling.http.stream(self.command, target, content=body, headers=dict(self.headers)) as reply:
                seen.append((self.path, body, reply.status_code))
                self.send_response(reply.status_code)
                self.send_header("content-type", reply.headers["content-type"])
                self.end_headers()
                for chunk in reply.iter_raw():
                    self.wfile.write(chunk)

        do_GET = do_HEAD = do_POST = forward

    with (
        serve(script(name), "--max-seq", "65536") as calling,
        serve(script("done"), "--max-seq", "65536") as closing,
        ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener,
    ):
        threading.Thread(target=listener.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}", seen
        finally:
            listener.shutdown()
            for number, (_, body, _) in enumerate(seen):
                (tmp_path / f"request-{number}.json").write_bytes(body)
            print(calling.log.read_text(), closing.log.read_text())


def run(command, home, settings):
    environment = {"PATH": os.environ["PATH"], "HOME": str(home)} | settings
    ended = subprocess.run(
        command,
        cwd=home,
        env=environment,
        stdin=subprocess.DEVNULL,
        check=False,
        capture_output=True,
        text=True,
        timeout=500,
    )
    print(ended.stdout, ended.stderr)
    assert ended.returncode == 0
    return ended.stdout


def turn_with_result(seen, path):
    assert {status for sent_to, _, status in seen if sent_to.startswith(path)} == {200}
    return json.loads(next(body for _, body, _ in seen if RESULT in body))


def test_codex_runs_a_command(tmp_path):
    codex = setting("CALLA_AGENTS") / "codex"
    with relay("codex", tmp_path) as (url, seen):
        (tmp_path / ".codex").mkdir()
        (tmp_path / ".codex/config.toml").write_text(f"""
            model = "{MODEL}"
            model_provider = "calla"
            model_context_window = 65536
            check_for_update_on_startup = false
            analytics.enabled = false
            feedback.enabled = false
            features.plugins = false

            [model_providers.calla]
            name = "calla"
            base_url = "{url}/v1"
            env_key = "CALLA_API_KEY"
        """)
        said = run([codex, "exec", "--skip-git-repo-check", "Run it."], tmp_path, {"CALLA_API_KEY": KEY})

    assert said.strip() == "All done."
    reasoning, call, result = turn_with_result(seen, "/v1/responses")["input"][-3:]
    assert reasoning["encrypted_content"].startswith("calla1.")
    assert result["call_id"] == call["call_id"] and RESULT.decode() in result["output"]


def test_claude_code_runs_a_command(tmp_path):
    claude = setting("CALLA_AGENTS") / "claude"
    with relay("claude", tmp_path) as (url, seen):
        settings = {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_AUTH_TOKEN": KEY,
            "ANTHROPIC_MODEL": MODEL,
            "CLAUDE_CODE_MAX_CONTEXT_TOKENS": "65536",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        said = run([claude, "--print", "Run it.", "--allowedTools", "Bash"], tmp_path, settings)

    assert said.strip() == "All done."
    messages = turn_with_result(seen, "/v1/messages")["messages"]
    blocks = {
        block["type"]: block for turn in messages if isinstance(turn["content"], list) for block in turn["content"]
    }
    assert blocks["thinking"]["signature"].startswith("calla1.")
    assert blocks["tool_result"]["tool_use_id"] == blocks["tool_use"]["id"]
