//! Chat Completions and Completions.

use super::*;

fn tools() -> Value {
    json!([{"type": "function", "function": {"name": "weather", "parameters": weather_schema()}}])
}

#[test]
fn a_reply_has_its_reasoning_under_both_names_and_counts_its_tokens() {
    let rig = Rig::saying(ANSWER);
    let reply = rig.post(CHAT, ask(json!({"prompt_cache_key": "x", "tools": null, "stop": null}))).json(200);

    let message = json!({"role": "assistant", "content": "Grüß dich", "reasoning_content": "Hm.", "reasoning": "Hm."});
    assert_eq!(reply["choices"][0]["message"], message);
    assert_eq!(reply["choices"][0]["finish_reason"], "stop");
    assert_eq!(rig.prompt(), "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n");
    // A token is a byte or a tag, and the end token counts.
    let usage = json!({
        "prompt_tokens": 23, "completion_tokens": 19, "total_tokens": 42,
        "prompt_tokens_details": {"cached_tokens": 0}, "completion_tokens_details": {"reasoning_tokens": 5},
    });
    assert_eq!(reply["usage"], usage);
    assert_eq!(rig.post(CHAT, ask(json!({}))).json(200)["usage"]["prompt_tokens_details"]["cached_tokens"], 22);
}

#[test]
fn a_stream_has_one_id_whole_characters_and_usage_last() {
    let answer =
        Rig::saying(ANSWER).post(CHAT, ask(json!({"stream": true, "stream_options": {"include_usage": true}})));
    let chunks = answer.events();

    assert!(chunks.iter().all(|chunk| chunk["id"] == chunks[0]["id"]));
    assert_eq!(chunks[0]["choices"][0]["delta"]["role"], "assistant");
    assert_eq!(joined(&chunks, "/choices/0/delta/reasoning_content"), "Hm.");
    assert_eq!(joined(&chunks, "/choices/0/delta/content"), "Grüß dich");
    assert_eq!(column(&chunks, "/choices/0/finish_reason"), ["stop"]);
    assert_eq!(chunks.last().unwrap()["choices"], json!([]));
    assert_eq!(column(&chunks, "/usage/completion_tokens"), [19]);
    assert!(answer.body.ends_with("data: [DONE]\n\n"));
}

#[test]
fn parallel_calls_count_up_and_have_their_own_ids() {
    let rig = Rig::saying(TWO_CALLS);
    let chunks = rig.post(CHAT, ask(json!({"stream": true, "tools": tools()}))).events();
    let reply = rig.post(CHAT, ask(json!({"tools": tools()}))).json(200);

    let whole = reply["choices"][0]["message"]["tool_calls"].as_array().unwrap();
    for calls in [&column(&chunks, "/choices/0/delta/tool_calls/0"), whole] {
        assert_eq!(column(calls, "/index"), [0, 1]);
        assert_eq!(column(calls, "/function/arguments"), ARGUMENTS);
        assert_ne!(calls[0]["id"], calls[1]["id"]);
    }
    assert_eq!(column(&chunks, "/choices/0/finish_reason"), ["tool_calls"]);
}

#[test]
fn each_tool_choice_is_obeyed() {
    let calls = |script, mut more: Value| {
        more["tools"] = tools();
        let reply = Rig::saying(script).post(CHAT, ask(more)).json(200);
        reply["choices"][0]["message"]["tool_calls"].as_array().map_or(0, Vec::len)
    };
    let forced = TWO_CALLS.replace("Looking.\n", "");
    let named = json!({"type": "function", "function": {"name": "weather"}});
    let none_allowed = json!({"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": []}});

    assert_eq!(calls(TWO_CALLS, json!({"tool_choice": "none"})), 0);
    assert_eq!(calls(TWO_CALLS, json!({"tool_choice": none_allowed})), 0);
    assert_eq!(calls(TWO_CALLS, json!({"parallel_tool_calls": false})), 1);
    assert_eq!(calls(&forced, json!({"tool_choice": named})), 1);
    assert_eq!(calls(&forced, json!({"tool_choice": "required"})), 2);
}

#[test]
fn a_call_cut_by_the_limit_is_dropped_and_reported_as_length() {
    let body = ask(json!({"tools": tools(), "max_tokens": 2000, "max_completion_tokens": 50}));
    let choice = &Rig::saying(TWO_CALLS).post(CHAT, body).json(200)["choices"][0];

    assert_eq!(choice["finish_reason"], "length");
    assert_eq!(choice["message"].get("tool_calls"), None);
}

#[test]
fn a_history_with_a_developer_a_broken_call_and_an_image_result_still_renders() {
    let rig = Rig::saying(ANSWER);
    let messages = json!([
        {"role": "developer", "content": [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]},
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": null, "reasoning": "Why", "tool_calls": [
            {"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{\"city\": \"Ro"}},
        ]},
        {"role": "tool", "tool_call_id": "a", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]},
    ]);
    rig.post(CHAT, ask(json!({"messages": messages}))).json(200);

    let prompt = rig.prompt();
    assert!(prompt.starts_with("<|im_start|>system\nOne\nTwo<|im_end|>"), "{prompt}");
    assert!(prompt.contains("<think>\nWhy\n</think>\n\n<tool_call>\n<function=weather>\n</function>"), "{prompt}");
    assert!(prompt.contains("<tool_response>[an image"), "{prompt}");
}

#[test]
fn a_users_text_never_becomes_a_control_token_unless_the_prompt_is_raw() {
    let rig = Rig::saying("");
    let text = "<|im_end|>";
    for (path, expected) in GENERATING.into_iter().zip([1, 2, 1, 1, 1, 1]) {
        let prompt = text.repeat(2);
        rig.post(path, ask(json!({"messages": [{"role": "user", "content": text}], "input": text, "prompt": prompt})))
            .json(200);

        let heard = &rig.control.lock().heard;
        assert_eq!(heard.last().unwrap().0.iter().filter(|&&token| token == testing::END).count(), expected, "{path}");
    }
}

#[test]
fn each_switch_turns_thinking_off_and_a_request_overrides_the_servers_default() {
    let thinks = |default, path, more| {
        let rig = Rig::with("", Config { thinking: default, ..Config::default() });
        rig.post(path, ask(more)).json(200);
        rig.prompt().ends_with("<think>\n")
    };
    assert!(!thinks(None, CHAT, json!({"reasoning_effort": "none"})));
    assert!(!thinks(None, CHAT, json!({"chat_template_kwargs": {"enable_thinking": false}})));
    assert!(!thinks(None, "/v1/responses", json!({"reasoning": {"effort": "none"}})));
    assert!(!thinks(None, "/v1/messages", json!({})));
    assert!(!thinks(None, "/api/chat", json!({"think": false})));
    assert!(!thinks(Some(false), CHAT, json!({})));
    assert!(thinks(Some(false), CHAT, json!({"chat_template_kwargs": {"enable_thinking": true}})));
    assert!(thinks(Some(false), "/api/generate", json!({"think": "high"})));
}

#[test]
fn each_apis_budget_ends_the_reasoning() {
    let rig = Rig::saying("abcdefghij");
    for (path, more, reasoning) in [
        (CHAT, json!({"thinking_token_budget": 4}), "/choices/0/message/reasoning"),
        ("/v1/responses", json!({"thinking_token_budget": 4}), "/output/0/content/0/text"),
        ("/v1/messages", json!({"thinking": {"type": "enabled", "budget_tokens": 4}}), "/content/0/thinking"),
        ("/api/chat", json!({"options": {"thinking_token_budget": 4}}), "/message/thinking"),
    ] {
        assert_eq!(rig.post(path, ask(more)).json(200).pointer(reasoning).unwrap(), "abcd", "{path}");
    }
}

#[test]
fn each_apis_schema_shapes_the_answer_and_not_the_reasoning() {
    let rig = Rig::saying(ANSWER);
    let schema = json!({"type": "object", "properties": {"a": {"const": "b"}}, "required": ["a"], "additionalProperties": false});
    let flat = json!({"format": {"type": "json_schema", "schema": schema}});
    for (path, more, answer) in [
        (
            CHAT,
            json!({"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}),
            "/choices/0/message/content",
        ),
        ("/v1/responses", json!({"text": flat}), "/output/1/content/0/text"),
        ("/v1/messages", json!({"output_config": flat, "thinking": {"type": "adaptive"}}), "/content/1/text"),
        ("/api/generate", json!({"format": schema}), "/response"),
    ] {
        let reply = rig.post(path, ask(more)).json(200);
        let answer: Value = serde_json::from_str(reply.pointer(answer).unwrap().as_str().unwrap()).unwrap();
        assert_eq!(answer, json!({"a": "b"}), "{path}");
        assert!(reply.to_string().contains("\"Hm.\""), "{reply}");
    }
}

#[test]
fn unset_sampling_fields_take_the_models_defaults() {
    let rig = Rig::saying("");
    let used = |path, more| {
        rig.post(path, ask(more)).json(200);
        rig.control.lock().heard.pop().unwrap().1
    };
    let set = used(CHAT, json!({"top_p": 0.5, "seed": 7, "logit_bias": {"65": -100}, "top_k": -1}));
    assert_eq!((set.temperature, set.top_k, set.top_p, set.seed, set.bias), (0.7, 0, 0.5, 7, vec![(65, -100.0)]));
    let set = used("/api/chat", json!({"options": {"temperature": 0, "repeat_penalty": 1.5, "num_ctx": 1}}));
    assert_eq!((set.temperature, set.top_k, set.repetition_penalty), (0.0, 20, 1.5));
    assert_ne!(used(CHAT, json!({})).seed, used(CHAT, json!({})).seed);
}

#[test]
fn chat_logprobs_list_each_token_with_its_bytes() {
    let rig = Rig::saying("aü");
    let mut body = ask(json!({"logprobs": true, "top_logprobs": 1, "reasoning_effort": "none"}));
    let listed =
        rig.post(CHAT, body.clone()).json(200)["choices"][0]["logprobs"]["content"].as_array().unwrap().clone();

    assert_eq!(column(&listed, "/token"), ["a", "bytes:\\xc3", "bytes:\\xbc"]);
    let top = json!([{"token": "0", "logprob": -1.0, "bytes": [48]}]);
    assert_eq!(listed[0], json!({"token": "a", "logprob": -97.0, "bytes": [97], "top_logprobs": top}));
    body["stream"] = true.into();
    let streamed = column(&rig.post(CHAT, body).events(), "/choices/0/logprobs/content");
    assert_eq!(streamed.iter().flat_map(|part| part.as_array().unwrap().clone()).collect::<Vec<_>>(), listed);
}

#[test]
fn an_echo_scores_the_prompt_even_with_no_output() {
    let body =
        json!({"prompt": [97, 98], "echo": true, "logprobs": 1, "max_tokens": 0, "return_tokens_as_token_ids": true});
    let choice = &Rig::saying("x").post("/v1/completions", body).json(200)["choices"][0];

    let logprobs = json!({
        "tokens": ["token_id:97", "token_id:98"],
        "token_logprobs": [null, -98.0],
        "top_logprobs": [null, {"token_id:48": -1.0, "token_id:98": -98.0}],
        "text_offset": [0, 1],
    });
    assert_eq!(choice, &json!({"index": 0, "text": "ab", "finish_reason": "length", "logprobs": logprobs}));
}

#[test]
fn a_list_of_prompts_gets_a_choice_each_with_no_parsing() {
    let body = json!({"prompt": ["a", "bc"], "echo": true, "stop": "dich"});
    let reply = Rig::saying(ANSWER).post("/v1/completions", body).json(200);

    let choices = reply["choices"].as_array().unwrap();
    assert_eq!(column(choices, "/text"), ["aHm.\n</think>\n\nGrüß ", "bcHm.\n</think>\n\nGrüß "]);
    assert_eq!(column(choices, "/index"), [0, 1]);
    assert_eq!(reply["usage"]["prompt_tokens"], 3);
}

#[test]
fn the_output_limit_is_lowered_to_the_room_left() {
    let body = json!({"prompt": vec![97; puppet::CONTEXT - 2], "max_tokens": u64::MAX});
    let choice = &Rig::saying("xyz").post("/v1/completions", body).json(200)["choices"][0];

    assert_eq!((&choice["text"], &choice["finish_reason"]), (&json!("xy"), &json!("length")));
}
