"""Many clients at once, a third of whom hang up. It reads the server's memory as Linux reports it."""

import http.client
import json
import random
import re
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from serving import NESTED_TOOLS, SCHEMAS, eventually, is_healthy, script, serve

REQUESTS, CLIENTS, ROUNDS = 2000, 64, 5
# What each route's reply holds once it is complete, streamed or not.
ENDINGS = {
    "/v1/chat/completions": r'"finish_reason":"',
    "/v1/completions": r'"finish_reason":"',
    "/v1/responses": r'"total_tokens"',
    "/v1/messages": r'"stop_reason":"',
    "/api/chat": r'"done":true',
    "/api/generate": r'"done":true',
}


def make_request(draw):
    path, limit = draw.choice(list(ENDINGS)), draw.randint(1, 12)
    text = f"Topic {draw.randrange(20)}. " + " ".join(str(draw.randrange(1000)) for _ in range(draw.randrange(30)))
    body = {
        "messages": [{"role": "user", "content": text}],
        "prompt": text,
        "input": text,
        "stream": draw.random() < 0.5,
    }
    body |= {"max_tokens": limit, "max_output_tokens": limit, "options": {"num_predict": limit}}
    if draw.random() < 0.2 and path in ("/v1/chat/completions", "/api/chat"):
        body["tools"] = NESTED_TOOLS
    elif draw.random() < 0.2:
        schema = SCHEMAS["get_weather"]
        body |= {"format": schema, "response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    return path, body


def send(address, number):
    draw = random.Random(number)
    path, body = make_request(draw)
    connection = http.client.HTTPConnection(address, timeout=600)
    try:
        connection.request("POST", path, json.dumps(body))
        if number % 3 == 0:
            time.sleep(draw.choice([0, 0.01, 0.3, 2]))
            return "hung up"
        reply = connection.getresponse()
        text = reply.read().decode()
        if reply.status == 503 and reply.getheader("retry-after"):
            return "busy"
        assert reply.status == 200 and ENDINGS[path] in text, (number, path, text)
        return "answered"
    finally:
        connection.close()


def test_the_server_stays_healthy_and_its_memory_flat():
    outcomes, megabytes, size = Counter(), [], REQUESTS // ROUNDS
    with serve(script("calls"), "--max-seq", "1024") as server, ThreadPoolExecutor(CLIENTS) as pool:
        address = server.url.removeprefix("http://")
        for start in range(0, REQUESTS, size):
            outcomes.update(pool.map(send, [address] * size, range(start, start + size)))
            eventually(lambda: server.metric("num_requests_running") + server.metric("num_requests_waiting") == 0)
            status = Path(f"/proc/{server.process.pid}/status").read_text()
            megabytes.append(int(re.search(r"VmRSS:\s*(\d+)", status)[1]) // 1000)

        cancelled = server.log.read_text().count("finish=cancelled")
        print(dict(outcomes), f"{cancelled} cancelled in the engine; MB after each {size}: {megabytes}")
        assert is_healthy(server.url) and server.metric("kv_cache_usage_perc") == 0
        assert send(address, 1) == "answered"

    assert outcomes["answered"] > REQUESTS * 0.6 and cancelled > 0
    # The first rounds fill the caches.
    assert megabytes[-1] <= megabytes[1] * 1.05
