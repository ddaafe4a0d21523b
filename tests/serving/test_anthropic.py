"""The official Anthropic client."""

import anthropic
import pytest
from serving import CALLS, CONTENT, KEY, QUESTION, REASONING, SCHEMAS

TOOLS = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]


@pytest.fixture
def client(server):
    return anthropic.Anthropic(base_url=server.url, api_key=KEY, max_retries=0, _strict_response_validation=True)


def prompt_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


@pytest.mark.parametrize("display", ["summarized", "omitted"])
def test_messages_make_a_tool_round_trip(client, streamed, display):
    thinking = {"type": "adaptive", "display": display}
    settings = {"model": "claude-local", "system": f"{streamed} {display}", "tools": TOOLS, "thinking": thinking}

    def ask(messages):
        if not streamed:
            return client.messages.create(**settings, messages=messages, max_tokens=500)
        with client.messages.stream(**settings, messages=messages, max_tokens=500) as stream:
            return stream.get_final_message()

    first = ask([QUESTION])
    thought, text, *calls = first.content
    assert (thought.thinking, text.text) == ("" if display == "omitted" else REASONING, CONTENT)
    assert [(call.name, call.input) for call in calls] == CALLS
    assert first.stop_reason == "tool_use"

    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "Fine"} for call in calls]
    history = [QUESTION, {"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
    second = ask(history)
    # Only a turn that is rendered just as the model wrote it can come from the cache.
    assert second.usage.cache_read_input_tokens >= prompt_tokens(first) + first.usage.output_tokens - 1
    assert client.messages.count_tokens(**settings, messages=history).input_tokens == prompt_tokens(second)


def test_overflow_has_the_words_that_make_claude_code_compact(client):
    with pytest.raises(anthropic.BadRequestError, match=r"prompt is too long: \d+ tokens > 2047 maximum"):
        client.messages.create(model="calls", max_tokens=9, messages=[{"role": "user", "content": "word " * 3000}])
