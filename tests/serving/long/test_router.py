"""Two replicas behind vllm-router serve a stream of conversations, and one of them is killed half way."""

import shutil
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from serving import KEY, eventually, is_healthy, script, serve

PATHS = ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/api/chat"]
CONVERSATIONS, TURNS = 12, 6


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return str(listener.getsockname()[1])


@contextmanager
def route(replicas):
    program, port = shutil.which("vllm-router") or pytest.skip("vllm-router is not on PATH"), free_port()
    command = [program, "--host", "127.0.0.1", "--port", port, "--policy", "cache_aware", "--api-key", KEY]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", free_port(), "--log-level", "warning"]
    command += ["--health-check-interval-secs", "1", "--health-failure-threshold", "1"]
    process = subprocess.Popen([*command, "--worker-urls", *(replica.url for replica in replicas)])
    try:
        url = f"http://127.0.0.1:{port}"
        eventually(lambda: is_healthy(url))
        with httpx.Client(base_url=url, headers={"authorization": f"Bearer {KEY}"}, timeout=120) as client:
            yield client
    finally:
        process.kill()
        process.wait()


def take_turn(client, number, turn):
    path = PATHS[number % len(PATHS)]
    history = [{"role": "user", "content": f"{chr(65 + number) * 9} is the subject of talk {number}. " * 8}]
    for earlier in range(turn):
        history += [{"role": "assistant", "content": "All done."}, {"role": "user", "content": f"And {earlier}?"}]
    body = {"model": "done", "input" if path == "/v1/responses" else "messages": history, "stream": turn % 2 == 1}
    # Until its next health check the router may pick the dead replica. The official clients try twice more too.
    for retries in range(3):
        reply = client.post(path, json=body | {"max_tokens": 50})
        if reply.status_code < 500:
            break
        time.sleep(0.5 * 2**retries)
    assert reply.status_code == 200 and " done" in reply.text, (path, turn, reply.text)
    return retries


def test_conversations_survive_the_loss_of_a_replica():
    def replica():
        return serve(script("done"), "--max-seq", "2048", key=KEY)

    with replica() as first, replica() as second, route([first, second]) as client, ThreadPoolExecutor(4) as pool:
        retries = []
        for turn in range(TURNS):
            if turn == TURNS // 2:
                names = "prompt_tokens_total", "prefix_cache_hits_total"
                shares = [[server.metric(name) for name in names] for server in (first, second)]
                first.process.kill()
            retries += pool.map(take_turn, [client] * CONVERSATIONS, range(CONVERSATIONS), [turn] * CONVERSATIONS)

    print(f"{len(retries)} turns, {sum(map(bool, retries))} retried; each replica's prompt and cached tokens: {shares}")
    assert all(prompt > 0 and cached > 0 for prompt, cached in shares)
