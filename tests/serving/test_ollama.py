"""The official Ollama client."""

import ollama
import pytest
from serving import CALLS, CONTENT, KEY, NESTED_TOOLS, QUESTION, REASONING

MODEL = "calls:latest"


@pytest.fixture
def client(server):
    return ollama.Client(host=server.url, headers={"authorization": f"Bearer {KEY}"})


def test_chat_makes_a_tool_round_trip(server, client, streamed):
    def ask(messages):
        reply = client.chat(MODEL, messages, tools=NESTED_TOOLS, think=True, stream=streamed)
        return list(reply) if streamed else [reply]

    history = [{"role": "system", "content": f"Streamed: {streamed}"}, QUESTION]
    first = ask(history)
    message = ollama.Message(
        role="assistant",
        thinking="".join(line.message.thinking or "" for line in first),
        content="".join(line.message.content for line in first),
        tool_calls=[call for line in first for call in line.message.tool_calls or []],
    )
    assert (message.thinking, message.content) == (REASONING, CONTENT)
    assert [(call.function.name, call.function.arguments) for call in message.tool_calls] == CALLS
    assert first[-1].done and first[-1].done_reason == "stop"

    hits = server.metric("prefix_cache_hits_total")
    ask([*history, message, *({"role": "tool", "tool_name": name, "content": "Fine"} for name, _ in CALLS)])
    # Only a turn that is rendered just as the model wrote it can come from the cache.
    assert server.metric("prefix_cache_hits_total") - hits >= first[-1].prompt_eval_count + first[-1].eval_count - 1


def test_generate_answers_without_reasoning(client, streamed):
    reply = client.generate(MODEL, "Hello", think=False, stream=streamed, options={"stop": ["\n"]})

    assert "".join(line.response for line in (reply if streamed else [reply])) == CONTENT


def test_the_model_is_listed_and_described(client):
    assert [model.model for model in client.list().models] == ["calls"]
    assert [model.context_length for model in client.ps().models] == [2048]
    assert client.show(MODEL).capabilities == ["completion", "tools", "thinking"]


def test_a_pull_checks_the_name_first(client):
    with pytest.raises(ollama.ResponseError, match="not the name of a model"):
        list(client.pull("../outside", stream=True))
