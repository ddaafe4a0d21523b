"""A real small model, sampled hot, cannot leave a JSON Schema."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import jsonschema
from serving import serve, setting

SAMPLES = 200


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


NAME = {"type": "string", "minLength": 1, "maxLength": 20}
TASKS = [
    ("Invent a person.", record(name=NAME, age={"type": "integer", "minimum": 0, "maximum": 120})),
    ("Rate a film.", record(mood={"enum": ["good", "bad", "très bien"]}, sure={"type": "boolean"})),
    ("List some fruit.", {"type": "array", "items": NAME, "minItems": 2, "maxItems": 3}),
    (
        "Book a flight.",
        record(day={"type": "string", "format": "date"}, code={"type": "string", "pattern": "^[A-Z]{3}$"}),
    ),
    ("Name a city.", record(city={"type": "string"}, size={"anyOf": [{"type": "number"}, {"type": "null"}]})),
    (
        "Name a boss, and theirs.",
        record(name=NAME, boss={"$ref": "#/$defs/boss"})
        | {"$defs": {"boss": record(name=NAME, boss={"anyOf": [{"type": "null"}, {"$ref": "#/$defs/boss"}]})}},
    ),
]


def test_every_sample_that_ends_by_itself_is_valid():
    def sample(seed):
        task, schema = TASKS[seed % len(TASKS)]
        body = {
            "messages": [{"role": "user", "content": f"{task} Answer in JSON."}],
            "response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}},
            "temperature": 1,
            "seed": seed,
            "max_tokens": 100,
        }
        choice = server.http.post("/v1/chat/completions", json=body).raise_for_status().json()["choices"][0]
        if choice["finish_reason"] == "length":
            return None
        answer = choice["message"]["content"]
        jsonschema.validate(json.loads(answer), schema, format_checker=jsonschema.FormatChecker())
        return answer

    seeds, answers, tried = itertools.count(), [], 0
    with serve(setting("CALLA_SMOLLM2"), "--max-seq", "512") as server, ThreadPoolExecutor(8) as pool:
        while missing := SAMPLES - len(answers):
            answers += filter(None, pool.map(sample, itertools.islice(seeds, missing)))
            tried += missing
            assert tried <= 2 * SAMPLES, "most samples never end"

    print(f"{len(answers)} valid, {len(set(answers))} distinct; {tried - len(answers)} more reached the token limit")
    assert len(set(answers)) > SAMPLES // 2
