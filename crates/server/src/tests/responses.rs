//! Responses, with requests shaped like Codex's.

use super::*;

const PATH: &str = "/v1/responses";

fn tools() -> Value {
    json!([{"type": "function", "name": "weather", "parameters": weather_schema(), "strict": false}])
}

#[test]
fn events_come_in_order_and_the_last_repeats_every_item() {
    let events = Rig::saying(TWO_CALLS).post(PATH, ask(json!({"stream": true, "tools": tools()}))).events();

    let call = "output_item.added function_call_arguments.delta function_call_arguments.done output_item.done";
    let expected = format!(
        "created in_progress output_item.added reasoning_text.delta reasoning_text.done output_item.done \
         output_item.added content_part.added output_text.delta output_text.done content_part.done output_item.done \
         {call} {call} completed"
    );
    assert_eq!(outline(&events), expected);
    assert_eq!(column(&events, "/sequence_number"), (0..events.len()).collect::<Vec<_>>());
    let done: Vec<Value> =
        events.iter().filter(|event| event["type"] == "response.output_item.done").cloned().collect();
    assert_eq!(column(&done, "/output_index"), [0, 1, 2, 3]);
    assert_eq!(column(&done, "/item/arguments"), ARGUMENTS);
    assert_eq!(events.last().unwrap()["response"]["output"], Value::from(column(&done, "/item")));
}

#[test]
fn custom_and_namespaced_tools_are_converted_both_ways_and_hosted_ones_dropped() {
    let rig = Rig::saying(
        "</think>\n\n<tool_call>\n<function=patch>\n<parameter=input>\n  *** a\n</parameter>\n</function>\n</tool_call>\n\
         <tool_call>\n<function=mcp__sky__weather>\n</function>\n</tool_call>",
    );
    let tools = json!([
        {"type": "web_search"},
        {"type": "custom", "name": "patch", "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"}},
        {"type": "namespace", "name": "mcp__sky", "tools": tools()},
    ]);
    let output = rig.post(PATH, ask(json!({"tools": tools}))).json(200)["output"].as_array().unwrap().clone();

    assert!(rig.prompt().contains("start: X") && !rig.prompt().contains("web_search"));
    assert_eq!(column(&output, "/type"), ["custom_tool_call", "function_call"]);
    assert_eq!(column(&output, "/name"), ["patch", "weather"]);
    assert_eq!((&output[0]["input"], &output[1]["namespace"]), (&json!("  *** a"), &json!("mcp__sky")));

    let result = |kind, call: &Value, output| json!({"type": kind, "call_id": call["call_id"], "output": output});
    let input = json!([
        {"role": "user", "content": "Hi"}, output[0], output[1],
        result("function_call_output", &output[1], json!([{"type": "input_text", "text": "Sun"}])),
        result("custom_tool_call_output", &output[0], json!("Patched")),
    ]);
    rig.post(PATH, json!({"input": input, "tools": tools})).json(200);
    let prompt = rig.prompt();
    assert!(
        prompt.contains("<parameter=input>\n  *** a\n</parameter>") && prompt.contains("<function=mcp__sky__weather>")
    );
    assert!(prompt.find("Patched").unwrap() < prompt.find("Sun").unwrap(), "{prompt}");
}

#[test]
fn reasoning_comes_back_through_encrypted_content_alone() {
    let rig = Rig::saying(ANSWER);
    let sealed = &rig.post(PATH, ask(json!({}))).json(200)["output"][0]["encrypted_content"];
    let input = json!([
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Rules"}]},
        {"type": "message", "role": "user", "content": "Hi"},
        {"type": "reasoning", "summary": [], "content": null, "encrypted_content": sealed},
        {"type": "function_call", "call_id": "a", "name": "weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": "Sun"},
    ]);
    rig.post(PATH, json!({"instructions": "Be brief", "input": input})).json(200);

    assert!(rig.prompt().starts_with("<|im_start|>system\nBe brief\n\nRules<|im_end|>"));
    assert!(rig.prompt().contains("<think>\nHm.\n</think>\n\n<tool_call>"));
}

#[test]
fn the_token_limit_ends_as_incomplete() {
    let events = Rig::saying(ANSWER).post(PATH, ask(json!({"stream": true, "max_output_tokens": 9}))).events();

    assert!(outline(&events).ends_with("output_item.done incomplete"));
    assert_eq!(joined(&events, "/response/incomplete_details/reason"), "max_output_tokens");
}

#[test]
fn overflow_in_a_stream_is_a_failed_event() {
    let events = Rig::saying("").post(PATH, json!({"stream": true, "input": "a".repeat(puppet::CONTEXT)})).events();

    assert_eq!(outline(&events), "created in_progress failed");
    assert_eq!(joined(&events, "/response/error/code"), "context_length_exceeded");
}

#[test]
fn an_item_of_another_type_is_dropped_whatever_its_output() {
    let rig = Rig::saying(ANSWER);
    let status = |kind| {
        let input =
            json!([{"role": "user", "content": "Hi"}, {"type": kind, "output": {"type": "computer_screenshot"}}]);
        rig.post(PATH, json!({"input": input})).status
    };

    assert_eq!(["computer_call_output", "function_call_output"].map(status), [200, 400]);
}
