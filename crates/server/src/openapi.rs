//! The OpenAPI description. Request bodies come from the types that parse them, so the two cannot drift apart.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Value, json};

use crate::error::Vendor;
use crate::request::Tuning;
use crate::stream::{EVENTS, LINES};
use crate::wire::catalog::ModelRequest;
use crate::wire::chat::ChatRequest;
use crate::wire::completions::CompletionRequest;
use crate::wire::messages::MessageRequest;
use crate::wire::ollama::{OllamaChat, OllamaGenerate, OllamaSettings};
use crate::wire::responses::ResponseRequest;

const JSON: &str = "application/json";

pub fn description() -> Value {
    let mut settings = SchemaSettings::draft2020_12();
    settings.definitions_path = "/components/schemas".into();
    let types = &mut settings.into_generator();
    let (chat, completion) = (both::<ChatRequest, Tuning>(types), both::<CompletionRequest, Tuning>(types));
    let (response, message) = (both::<ResponseRequest, Tuning>(types), both::<MessageRequest, Tuning>(types));
    let ollama_chat = both::<OllamaChat, OllamaSettings>(types);
    let generate = both::<OllamaGenerate, OllamaSettings>(types);
    let model = json!(types.subschema_for::<ModelRequest>());

    // The path, its summary, the body that it takes, the fields of its reply, and its other type of reply.
    let routes = [
        ("/health", "200 when requests can be served. It needs no key.", None, "status", None),
        ("/metrics", "Prometheus metrics, under vLLM's names.", None, "", Some("text/plain")),
        ("/v1/models", "The installed models, the default first.", None, "object data", None),
        ("/v1/models/{model}", "One installed model.", None, "id object created owned_by", None),
        (
            "/v1/chat/completions",
            "OpenAI Chat Completions.",
            Some(&chat),
            "id object created model choices usage",
            Some(EVENTS),
        ),
        (
            "/v1/completions",
            "OpenAI Completions.",
            Some(&completion),
            "id object created model choices usage",
            Some(EVENTS),
        ),
        (
            "/v1/responses",
            "OpenAI Responses. Nothing is stored.",
            Some(&response),
            "id status model output usage",
            Some(EVENTS),
        ),
        (
            "/v1/messages",
            "Anthropic Messages.",
            Some(&message),
            "id role model content stop_reason usage",
            Some(EVENTS),
        ),
        ("/v1/messages/count_tokens", "The length of a Messages prompt.", Some(&message), "input_tokens", None),
        ("/api/chat", "Ollama's chat.", Some(&ollama_chat), "model created_at message done done_reason", Some(LINES)),
        (
            "/api/generate",
            "Ollama's generate.",
            Some(&generate),
            "model created_at response done done_reason",
            Some(LINES),
        ),
        ("/api/tags", "The installed models.", None, "models", None),
        ("/api/ps", "The loaded model.", None, "models", None),
        ("/api/show", "What a model can do.", Some(&model), "capabilities details model_info", None),
        ("/api/pull", "Downloads a model.", Some(&model), "status", Some(LINES)),
        ("/api/version", "calla's version.", None, "version", None),
    ];
    let mut paths: Value = routes
        .into_iter()
        .map(|(path, summary, body, fields, other)| (path, item(path, summary, body, fields, other)))
        .collect();
    paths["/health"]["get"]["security"] = json!([]);
    paths["/v1/models/{model}"]["parameters"] =
        json!([{"name": "model", "in": "path", "required": true, "schema": {"type": "string"}}]);
    json!({
        "openapi": "3.1.0",
        "info": {
            "title": "calla",
            "version": env!("CARGO_PKG_VERSION"),
            "description": "Unknown fields are ignored, and null counts as absent. Replies follow each vendor's own reference.",
        },
        "security": [{}, {"bearer": []}, {"key": []}],
        "paths": paths,
        "components": {
            "schemas": types.definitions(),
            "securitySchemes": {
                "bearer": {"type": "http", "scheme": "bearer"},
                "key": {"type": "apiKey", "in": "header", "name": "x-api-key"},
            },
        },
    })
}

fn both<A: JsonSchema, B: JsonSchema>(types: &mut SchemaGenerator) -> Value {
    let parts: [Schema; 2] = [types.subschema_for::<A>(), types.subschema_for::<B>()];
    json!({"allOf": parts})
}

fn item(path: &str, summary: &str, body: Option<&Value>, fields: &str, other: Option<&str>) -> Value {
    let object = |fields: &str| json!({"type": "object", "required": fields.split(' ').collect::<Value>()});
    let plain = (!fields.is_empty()).then(|| (JSON, json!({"schema": object(fields)})));
    let content: Value = plain.into_iter().chain(other.map(|other| (other, json!({})))).collect();
    let error = match Vendor::of(path) {
        Vendor::OpenAi => object("message type param code"),
        Vendor::Anthropic => object("type message"),
        Vendor::Ollama => json!({"type": "string"}),
    };
    let error = json!({JSON: {"schema": {"type": "object", "required": ["error"], "properties": {"error": error}}}});
    let mut operation = json!({
        "summary": summary,
        "responses": {
            "200": {"description": "The reply, or its stream.", "content": content},
            "4XX": {"description": "The request must change.", "content": error},
            "5XX": {"description": "The server is busy, loading or has failed.", "content": error},
        },
    });
    match body {
        Some(body) => {
            operation["requestBody"] = json!({"required": true, "content": {JSON: {"schema": body}}});
            json!({"post": operation})
        }
        None => json!({"get": operation}),
    }
}
