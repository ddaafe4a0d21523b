//! Ollama's routes, with requests shaped like Open WebUI's.

use super::*;

#[test]
fn chat_streams_by_default_and_its_calls_count_up() {
    let tools = json!([{"type": "function", "function": {"name": "weather", "parameters": weather_schema()}}]);
    let answer =
        Rig::saying(TWO_CALLS).post("/api/chat", ask(json!({"model": "first:latest", "stream": null, "tools": tools})));
    let lines = answer.events();

    assert_eq!(joined(&lines, "/message/thinking"), "Hm.");
    assert_eq!(joined(&lines, "/message/content"), "Looking.");
    assert_eq!(column(&lines, "/message/tool_calls/0/function/index"), [0, 1]);
    assert!(ARGUMENTS.iter().all(|arguments| answer.body.contains(arguments)), "{}", answer.body);
    let (last, rest) = lines.split_last().unwrap();
    assert!(rest.iter().all(|line| line["done"] == false && line["model"] == "first:latest"));
    assert_eq!((&last["done"], &last["done_reason"]), (&json!(true), &json!("stop")));
    assert!(last["eval_count"].is_u64() && last["prompt_eval_duration"].is_u64());
}

#[test]
fn generate_uses_the_template_unless_it_is_raw() {
    let rig = Rig::saying(ANSWER);
    let reply = rig.post("/api/generate", ask(json!({"system": "Rules", "options": {"num_predict": -1}}))).json(200);
    assert_eq!((&reply["thinking"], &reply["response"]), (&json!("Hm."), &json!("Grüß dich")));
    assert!(rig.prompt().starts_with("<|im_start|>system\nRules"));

    let reply = rig.post("/api/generate", ask(json!({"raw": true, "options": {"num_predict": 2}}))).json(200);
    assert_eq!((&reply["response"], &reply["done_reason"]), (&json!("Hm"), &json!("length")));
    assert_eq!(rig.prompt(), "Hi");
}

#[test]
fn empty_input_loads_a_model_or_unloads_it() {
    let rig = Rig::saying("");
    let loaded = || column(rig.get("/api/ps").json(200)["models"].as_array().unwrap(), "/name");
    let reason = |path, body| rig.post(path, body).json(200)["done_reason"].clone();

    assert_eq!(reason("/api/generate", json!({"model": "second"})), "load");
    assert_eq!(reason("/api/generate", json!({"model": "first", "keep_alive": 0})), "unload");
    assert_eq!(loaded(), ["second"]);
    assert_eq!(reason("/api/chat", json!({"model": "second", "messages": [], "keep_alive": "0s"})), "unload");
    assert!(loaded().is_empty());
}

#[test]
fn tags_and_show_describe_models_without_loading_them() {
    let rig = Rig::saying("");
    let tags = rig.get("/api/tags").json(200);
    let shown = rig.post("/api/show", json!({"name": "second:latest"})).json(200);

    assert_eq!(column(tags["models"].as_array().unwrap(), "/model"), ["first", "second", "damaged"]);
    assert_eq!(tags["models"][0]["modified_at"], "1970-01-01T00:00:00.000000Z");
    assert_eq!(shown["capabilities"], json!(["completion", "tools", "thinking"]));
    assert_eq!(shown["model_info"]["puppet.context_length"], puppet::CONTEXT);
    assert!(rig.loads.lock().unwrap().is_empty());
}

#[test]
fn a_pull_reports_progress_up_to_success() {
    let rig = Rig::saying("");

    let lines = rig.post("/api/pull", json!({"model": "new:latest"})).events();
    assert_eq!(lines[0], json!({"status": "pulling", "total": 10, "completed": 5}));
    assert_eq!(lines.last().unwrap(), &json!({"status": "success"}));
    assert_eq!(rig.post("/api/pull", json!({"model": "new", "stream": false})).json(200), json!({"status": "success"}));
    assert_eq!(rig.post("/api/pull", json!({"model": "other"})).json(400), json!({"error": "no such model"}));
}

#[test]
fn options_take_a_logit_bias() {
    let rig = Rig::saying(ANSWER);
    let status = |bias| rig.post("/api/chat", ask(json!({"options": {"logit_bias": bias}}))).status;

    assert_eq!([json!({"100": 1, "65": -2}), json!({"A": 1})].map(status), [200, 400]);
    assert_eq!(rig.control.lock().heard[0].1.bias, [(65, -2.0), (100, 1.0)]);
}
