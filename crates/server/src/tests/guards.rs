//! What is refused, and in which words.

use super::*;
use crate::limits::{ARRIVING_REQUESTS, BODY_BYTES};
use crate::{Access, Timing};

#[test]
fn overflow_gets_each_apis_own_error_and_nothing_runs() {
    let rig = Rig::saying("");
    let text = "a".repeat(puppet::CONTEXT);
    let body = ask(json!({"messages": [{"role": "user", "content": text}], "prompt": text, "input": text}));
    let error = |path| rig.post(path, body.clone()).json(400);

    for path in &GENERATING[..3] {
        assert_eq!(error(path)["error"]["code"], "context_length_exceeded", "{path}");
    }
    let message = "prompt is too long: 2073 tokens > 2047 maximum";
    assert_eq!(
        error("/v1/messages"),
        json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}})
    );
    assert_eq!(error("/api/chat"), json!({"error": "prompt is too long: 2069 tokens > 2047 maximum"}));
    assert_eq!(rig.control.lock().steps, 0);
}

#[test]
fn a_bad_field_is_named_before_a_stream_starts() {
    let rig = Rig::saying("");
    let image = json!([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]);
    for (path, field, value, param) in [
        (CHAT, "messages", json!([]), "messages"),
        (CHAT, "messages", image, "messages"),
        (CHAT, "messages", json!([{"role": "user", "content": [{"text": 1}]}]), "messages[0].content[0].text"),
        (CHAT, "temperature", json!(-1), "temperature"),
        (CHAT, "temperature", json!("hot"), "temperature"),
        (CHAT, "frequency_penalty", json!(1e39), "frequency_penalty"),
        (CHAT, "max_tokens", json!(-1), "max_tokens"),
        (CHAT, "n", json!(2), "n"),
        (CHAT, "top_logprobs", json!(21), "top_logprobs"),
        (CHAT, "stop", json!(vec!["a"; 17]), "stop"),
        (CHAT, "tool_choice", json!("maybe"), "tool_choice"),
        (CHAT, "response_format", json!({"type": "json_schema"}), "response_format"),
        ("/v1/completions", "prompt", json!([1, "a"]), "prompt"),
        ("/v1/completions", "prompt", json!(vec!["a"; 65]), "prompt"),
        ("/v1/responses", "previous_response_id", json!("resp_1"), "previous_response_id"),
    ] {
        let error = rig.post(path, ask(json!({"stream": true, field: value}))).json(400);
        assert_eq!(error["error"]["param"], param, "{error}");
    }
}

#[test]
fn what_the_model_cannot_take_is_the_clients_fault() {
    let rig = Rig::saying("");
    let format = json!({"type": "json_schema", "json_schema": {"schema": {"type": "nonsense"}}});

    rig.post(CHAT, ask(json!({"response_format": format}))).json(400);
    rig.post(CHAT, ask(json!({"logit_bias": {"320": 1}}))).json(400);
    rig.post("/v1/completions", json!({"prompt": [320]})).json(400);
    rig.post("/v1/completions", json!({"prompt": []})).json(400);
}

#[test]
fn unknown_routes_methods_and_broken_json_get_the_apis_error_shape() {
    let rig = Rig::saying("");

    assert_eq!(rig.post("/v1/chat/completions/render", json!({})).json(404)["error"]["code"], "unknown_url");
    assert_eq!(rig.get("/v1/messages").json(405)["type"], "error");
    assert!(Answer::read(rig.send("POST /api/chat", "", "{")).json(400)["error"].is_string());
    assert_eq!(Answer::read(rig.send("HEAD /", "", "")).status, 200);
}

#[test]
fn a_model_name_is_never_a_path_and_errors_hold_none() {
    let rig = Rig::saying("");
    for name in [rig._folder.path().to_str().unwrap(), "../first", "first/.."] {
        assert_eq!(rig.post(CHAT, ask(json!({"model": name}))).json(404)["error"]["code"], "model_not_found");
    }
    assert!(!rig.post(CHAT, ask(json!({"model": "damaged"}))).json(500).to_string().contains("/private"));
    assert_eq!(rig.get("/v1/models/owner/second").json(200)["id"], "second");
}

#[test]
fn a_foreign_page_cannot_run_the_model_and_a_local_one_gets_cors_headers() {
    let rig = Rig::saying("");
    let post = |headers| Answer::read(rig.send(&format!("POST {CHAT}"), headers, &ask(json!({})).to_string()));

    post("origin: https://page.test\r\ncontent-type: text/plain\r\n").json(403);
    post("host: page.test:8000\r\norigin: http://page.test:8000\r\n").json(403);
    assert_eq!(rig.control.lock().steps, 0);
    let local = post("origin: http://localhost:3000\r\n");
    assert!(local.status == 200 && local.head.contains("access-control-allow-origin: http://localhost:3000"));
}

#[test]
fn a_key_guards_everything_but_health_and_preflights() {
    let access = Access { key: Some("secret".into()), ..Access::default() };
    let rig = Rig::with("", Config { access, ..Config::default() });

    for (path, item) in crate::openapi::description()["paths"].as_object().unwrap() {
        let route =
            format!("{} {}", if item.get("post").is_some() { "POST" } else { "GET" }, path.replace("{model}", "first"));
        let status = |headers| Answer::read(rig.send(&route, headers, "")).status;
        assert_eq!(status(""), if path == "/health" { 200 } else { 401 }, "{route}");
        assert_eq!(status("x-api-key: secret\r\n"), if route.starts_with("GET") { 200 } else { 400 }, "{route}");
    }
    let headers = "origin: http://localhost\r\naccess-control-request-headers: authorization\r\n";
    let preflight = Answer::read(rig.send("OPTIONS /api/chat", headers, ""));
    assert!(preflight.status == 204 && preflight.head.contains("access-control-allow-headers: authorization"));
}

#[test]
fn a_body_that_is_too_large_is_refused_before_it_is_sent() {
    let head = format!("POST /v1/messages HTTP/1.0\r\ncontent-length: {}\r\n\r\n", BODY_BYTES + 1);

    assert_eq!(Answer::read(Rig::saying("").connect(&head)).json(413)["error"]["type"], "request_too_large");
}

#[test]
fn a_client_that_never_finishes_its_headers_or_its_body_is_cut_off() {
    let moment = Duration::from_millis(20);
    let rig = |timing| Rig::with("", Config { timing, ..Config::default() });

    let hasty = rig(Timing { headers: moment, ..Timing::default() });
    assert_eq!(hasty.connect("GET /health HTTP/1.1\r\n").read(&mut [0]).unwrap(), 0);
    let hasty = rig(Timing { body: moment, ..Timing::default() });
    Answer::read(hasty.connect("POST /api/chat HTTP/1.0\r\ncontent-length: 2\r\n\r\n{")).json(408);
}

#[test]
fn only_so_many_bodies_are_held_at_once() {
    let rig = Rig::saying("");
    // The server asks for a body once it has given the request a place.
    let hold = |_| {
        let head = "POST /api/chat HTTP/1.1\r\nexpect: 100-continue\r\ncontent-length: 2\r\n\r\n";
        let mut stream = BufReader::new(rig.connect(head));
        read_until(&mut stream, "100 Continue", 1);
        stream
    };
    let held: Vec<_> = (0..ARRIVING_REQUESTS / 2).map(hold).collect();
    rig.post(CHAT, ask(json!({}))).json(200);
    let more: Vec<_> = (0..ARRIVING_REQUESTS / 2).map(hold).collect();

    Answer::read(rig.send("POST /api/chat", "", "")).json(503);
    drop((held, more));
    eventually(|| Answer::read(rig.send("POST /api/chat", "", "")).status == 400);
}

#[test]
fn the_values_in_past_calls_count_together_with_the_bodys() {
    let rig = Rig::saying("");
    let third = vec![0; crate::limits::JSON_VALUES / 3];
    let arguments = json!({"a": third}).to_string();
    let (call, block) =
        (json!({"function": {"arguments": arguments}}), json!({"type": "tool_use", "input": arguments}));
    let turns = [
        (CHAT, json!({"role": "assistant", "tool_calls": [call, call]})),
        ("/v1/messages/count_tokens", json!({"role": "assistant", "content": [block, block]})),
    ];
    for (path, turn) in turns {
        rig.post(path, json!({"messages": [turn], "ignored": third})).json(413);
    }
}

#[test]
fn a_long_model_name_is_refused() {
    let rig = Rig::saying("a");
    for path in GENERATING {
        let status = |bytes| rig.post(path, ask(json!({"model": format!("{:x<bytes$}", "claude-")}))).status;
        assert_eq!([256, 257].map(status), [200, 400], "{path}");
    }
}

#[test]
fn too_many_scores_of_prompts_are_refused() {
    let body = json!({"prompt": vec!["a".repeat(2000); 48], "echo": true, "logprobs": 20, "max_tokens": 0});

    assert_eq!(Rig::saying("").post("/v1/completions", body).json(400)["error"]["param"], "logprobs");
}
