//! Messages, with requests shaped like Claude Code's.

use super::*;

const PATH: &str = "/v1/messages?beta=true";

fn agent(more: Value) -> Value {
    let mut body = ask(more);
    body["tools"] =
        json!([{"name": "weather", "input_schema": weather_schema()}, {"type": "web_search_1", "name": "web"}]);
    body["thinking"]["type"] = "adaptive".into();
    body
}

#[test]
fn blocks_stream_in_order_and_calls_start_empty() {
    let events = Rig::saying(TWO_CALLS).post(PATH, agent(json!({"stream": true}))).events();

    let blocks = "content_block_start content_block_delta content_block_stop ".repeat(4);
    assert_eq!(outline(&events), format!("message_start {blocks}message_delta message_stop"));
    assert_eq!(column(&events, "/content_block/type"), ["thinking", "text", "tool_use", "tool_use"]);
    assert_eq!(column(&events, "/content_block/input"), [json!({}), json!({})]);
    assert_eq!(column(&events, "/delta/partial_json"), ARGUMENTS);
    assert_eq!(joined(&events, "/delta/thinking"), "Hm.");
    assert_eq!(joined(&events, "/delta/stop_reason"), "tool_use");
}

#[test]
fn a_plain_reply_keeps_every_digit_and_echoes_a_claude_name() {
    let rig = Rig::saying(TWO_CALLS);
    let answer = rig.post(PATH, agent(json!({"model": "claude-haiku-4-5"})));

    assert!(answer.body.contains(ARGUMENTS[1]), "{}", answer.body);
    assert_eq!(answer.json(200)["model"], "claude-haiku-4-5");
    assert!(!rig.prompt().contains("web"));
}

#[test]
fn omitted_thinking_comes_back_through_its_signature_and_a_strangers_is_no_error() {
    let rig = Rig::saying(TWO_CALLS);
    let events = rig.post(PATH, agent(json!({"stream": true, "thinking": {"display": "omitted"}}))).events();
    assert_eq!(joined(&events, "/delta/thinking"), "");

    for (signature, reasoning) in [(joined(&events, "/delta/signature"), "Hm."), ("EqQBCkYI".into(), "")] {
        let messages = json!([
            {"role": "user", "content": "Hi"},
            {"role": "assistant", "content": [
                {"type": "thinking", "thinking": "", "signature": signature},
                {"type": "redacted_thinking", "data": "x"},
                {"type": "tool_use", "id": "a", "name": "weather", "input": {}},
            ]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "Sun"}]},
        ]);
        rig.post(PATH, agent(json!({"messages": messages}))).json(200);
        assert!(rig.prompt().contains(&format!("<think>\n{reasoning}\n</think>\n\n<tool_call>")), "{}", rig.prompt());
    }
}

#[test]
fn a_changing_billing_line_does_not_spoil_the_cache() {
    let rig = Rig::saying("Yes");
    let usage = |hash: &str| {
        let line = format!("x-anthropic-billing-header: cch={hash};");
        let system = json!([{"type": "text", "text": line}, {"type": "text", "text": "Rules"}]);
        rig.post(PATH, ask(json!({"system": system}))).json(200)["usage"].clone()
    };
    let (cold, warm) = (usage("1"), usage("2"));

    assert!(rig.prompt().starts_with("<|im_start|>system\nRules<|im_end|>"));
    assert_eq!(warm["input_tokens"], 1);
    assert_eq!(warm["cache_read_input_tokens"], cold["input_tokens"].as_u64().unwrap() - 1);
}

#[test]
fn a_later_system_entry_stays_in_place() {
    let rig = Rig::saying("");
    let messages = json!([
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "weather", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "Sun"}]}]},
        {"role": "system", "content": "Hurry"},
    ]);
    rig.post(PATH, ask(json!({"messages": messages}))).json(200);

    assert!(rig.prompt().starts_with("<|im_start|>user\nHi"));
    assert!(rig.prompt().contains("<tool_response>Sun\n\nHurry</tool_response>"));
}

#[test]
fn a_tool_search_tells_the_model_what_it_found() {
    let rig = Rig::saying("");
    let found = json!([{"type": "tool_reference", "tool_name": "weather"}]);
    let messages =
        json!([{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": found}]}]);
    rig.post(PATH, agent(json!({"messages": messages}))).json(200);

    assert!(rig.prompt().contains("<tool_response>weather is now among your tools.</tool_response>"));
}

#[test]
fn a_final_assistant_message_is_continued_up_to_a_stop_sequence() {
    let rig = Rig::saying("two three");
    let messages = json!([{"role": "user", "content": "Count"}, {"role": "assistant", "content": "One,"}]);
    let reply = rig.post(PATH, json!({"messages": messages, "stop_sequences": [" th"]})).json(200);

    assert!(rig.prompt().ends_with("One,"));
    assert_eq!(reply["content"], json!([{"type": "text", "text": "two"}]));
    assert_eq!((&reply["stop_reason"], &reply["stop_sequence"]), (&json!("stop_sequence"), &json!(" th")));
}

#[test]
fn counting_loads_nothing_agrees_with_usage_and_goes_past_the_context() {
    let rig = Rig::saying("");
    let count = |body| rig.post("/v1/messages/count_tokens", body).json(200)["input_tokens"].as_u64().unwrap();

    let counted = count(agent(json!({})));
    assert!(rig.loads.lock().unwrap().is_empty());
    assert_eq!(rig.post(PATH, agent(json!({}))).json(200)["usage"]["input_tokens"], counted);
    assert_eq!(count(agent(json!({"messages": [{"role": "user", "content": "a".repeat(5002)}]}))), counted + 5000);
}

#[test]
fn a_search_results_text_is_read() {
    let rig = Rig::saying(ANSWER);
    let content = json!([{"type": "text", "text": "Rain"}]);
    let block = json!({"type": "search_result", "title": "Weather", "source": "notes", "content": content});

    rig.post(PATH, json!({"messages": [{"role": "user", "content": [block]}]})).json(200);

    assert!(rig.prompt().contains("Weather\nnotes\nRain"));
}
