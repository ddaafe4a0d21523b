"""The official OpenAI client: Chat Completions, Completions and Responses."""

import json

import openai
import pytest
from serving import CALLS, CONTENT, KEY, NESTED_TOOLS, QUESTION, REASONING, SCHEMAS

# The name that Lily's clients send. The checkpoint's folder has another.
MODEL = "Qwen3.6-35B-A3B"


@pytest.fixture
def client(server):
    # Strict validation makes the client check each reply against its own types.
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0, _strict_response_validation=True)


def test_chat_completions_make_a_tool_round_trip(client, streamed):
    def ask(messages):
        request = {"model": MODEL, "messages": messages, "tools": NESTED_TOOLS, "prompt_cache_key": "trip"}
        if not streamed:
            return client.chat.completions.create(**request)
        with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as stream:
            return stream.get_final_completion()

    first = ask([QUESTION])
    message = first.choices[0].message
    assert (message.reasoning_content, message.content) == (REASONING, CONTENT)
    assert [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls] == CALLS
    assert first.choices[0].finish_reason == "tool_calls"

    results = [{"role": "tool", "tool_call_id": call.id, "content": "Fine"} for call in message.tool_calls]
    second = ask([QUESTION, message, *results])
    # Only a turn that is rendered just as the model wrote it can come from the cache.
    assert second.usage.prompt_tokens_details.cached_tokens >= first.usage.total_tokens - 1


def test_responses_make_a_tool_round_trip(client, streamed):
    tools = [{"type": "function", "name": name, "parameters": schema} for name, schema in SCHEMAS.items()]

    def ask(items):
        request = {"model": MODEL, "input": items, "tools": tools, "instructions": "Be brief.", "store": False}
        if not streamed:
            return client.responses.create(**request)
        with client.responses.stream(**request) as stream:
            return stream.get_final_response()

    first = ask([QUESTION])
    reasoning, _, *calls = first.output
    assert (first.status, reasoning.content[0].text, first.output_text) == ("completed", REASONING, CONTENT)
    assert [(call.name, json.loads(call.arguments)) for call in calls] == CALLS

    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "Fine"} for call in calls]
    second = ask([QUESTION, *first.output, *results])
    assert second.usage.input_tokens_details.cached_tokens >= first.usage.total_tokens - 1


def test_completions_continue_a_raw_prompt_to_a_stop_string(client, streamed):
    # The client's own types allow no null `finish_reason` in a chunk, although OpenAI sends it too.
    client = openai.OpenAI(base_url=client.base_url, api_key=KEY, max_retries=0)
    reply = client.completions.create(
        model=MODEL, prompt="<|im_start|>assistant\n<think>\n", stop="\n", logprobs=2, stream=streamed
    )
    choices = [chunk.choices[0] for chunk in reply] if streamed else reply.choices

    assert "".join(choice.text for choice in choices) == REASONING
    assert "".join(token for choice in choices for token in choice.logprobs.tokens) == REASONING + "\n"
    assert choices[-1].finish_reason == "stop"


def test_errors_arrive_as_the_clients_own_exceptions(client):
    with pytest.raises(openai.BadRequestError) as overflow:
        client.chat.completions.create(model=MODEL, messages=[{"role": "user", "content": "word " * 3000}])
    assert overflow.value.code == "context_length_exceeded"
    with pytest.raises(openai.NotFoundError):
        client.models.retrieve("absent")
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()
    assert [model.id for model in client.models.list()] == ["calls"]
