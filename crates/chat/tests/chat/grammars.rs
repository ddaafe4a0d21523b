//! Structured output, with a model that is scripted or that draws at random.

use calla_backend::{Token, TokenMask, gumbel_noise};
use calla_chat::testing::{END, TOKENS};
use calla_chat::{Chat, Constraint, Conversation, Error, Event, Format, Message, Tool, ToolChoice};
use calla_engine::Constraint as _;
use serde_json::{Value, json};

use crate::support::*;

const MAX_TOKENS: usize = 2000;

fn try_constraint(chat: &Chat, request: &Conversation) -> Result<Option<Constraint>, Error> {
    chat.constraint(request, &chat.render(request, NO_LIMIT).unwrap(), MAX_TOKENS)
}

/// The constraint after the model has said `text`, or `None` if a mask forbids that.
pub fn after(chat: &Chat, request: &Conversation, text: &str) -> Option<Constraint> {
    let mut constraint = try_constraint(chat, request).unwrap().unwrap();
    for token in said(chat, text) {
        constraint.mask().unwrap().is_none_or(|mask| mask.allows(token)).then(|| constraint.accept(token).unwrap())?;
    }
    Some(constraint)
}

fn allows(request: &Conversation, text: &str) -> bool {
    after(&CHAT, request, text).is_some()
}

fn is_free(request: &Conversation, text: &str) -> bool {
    after(&CHAT, request, text).unwrap().mask().unwrap().is_none()
}

/// One of a mask's tokens, found by whole words: listing a real vocabulary would take most of a test's time.
fn any_allowed(mask: &TokenMask, noise: u32) -> Token {
    let mut rank = noise % mask.0.iter().map(|word| word.count_ones()).sum::<u32>();
    let mut word = 0;
    while let Some(rest) = rank.checked_sub(mask.0[word].count_ones()) {
        (rank, word) = (rest, word + 1);
    }
    (32 * word as Token..).filter(|&token| mask.allows(token)).nth(rank as usize).unwrap()
}

/// The reply of a model that says `start`, then draws among the allowed tokens, and ends its turn when it is free.
pub fn ramble(chat: &Chat, request: &Conversation, start: &str, seed: u64) -> Vec<Event> {
    let mut constraint = after(chat, request, start).unwrap();
    let mut tokens = said(chat, start);
    let is_gemma = chat.template().unwrap().contains("<|turn>");
    let closer = said(chat, if is_gemma { "<|\"|>" } else { "\n</parameter>" });
    let quote = said(chat, "\"")[0];
    let mut urge = [].iter();
    while let Some(mask) = constraint.mask().unwrap().filter(|_| tokens.len() < MAX_TOKENS) {
        let noise = |token| gumbel_noise(seed, tokens.len(), token);
        if urge.len() == 0 && noise(Token::MAX) > 2.0 {
            urge = closer.iter();
        }
        // Left to chance alone, no string would ever end.
        let ending = (noise(quote) > 1.0).then_some(quote);
        let urged = urge.next().copied().into_iter().chain(ending).find(|&token| mask.allows(token));
        let token = urged.unwrap_or_else(|| any_allowed(&mask, noise(Token::MAX - 1).to_bits()));
        if chat.end_tokens().contains(&token) {
            break;
        }
        constraint.accept(token).unwrap();
        tokens.push(token);
    }
    let end = (tokens.len() < MAX_TOKENS).then_some(chat.end_tokens()[0]);
    read(reader(chat, request, &[]), tokens.into_iter().chain(end))
}

#[test]
fn guesses_tried_on_a_fork_get_the_real_masks_and_leave_the_constraint_as_it_was() {
    let request = Conversation { thinking_budget: Some(12), ..formatted(order_schema(), true) };
    let [mut plain, mut forked] = [(); 2].map(|()| after(&CHAT, &request, "").unwrap());
    let draw = |mask: &Option<TokenMask>, seed, position| {
        let allowed = (0..CHAT.tokenizer().token_limit()).filter(|&id| mask.as_ref().is_none_or(|it| it.allows(id)));
        let allowed = allowed.filter(|id| !CHAT.end_tokens().contains(id));
        allowed.max_by_key(|&id| gumbel_noise(seed, position, id).to_bits())
    };
    for position in 0..80 {
        let mask = plain.mask().unwrap();
        assert_eq!(forked.mask().unwrap(), mask, "at {position}");
        let Some(token) = draw(&mask, 0, position) else { break };
        let mut fork = forked.fork();
        fork.accept(token).unwrap();
        plain.accept(token).unwrap();
        let next = fork.mask().unwrap();
        assert_eq!(next, plain.mask().unwrap(), "after {position}");
        if let Some(wrong) = draw(&next, 1, position) {
            fork.accept(wrong).and_then(|()| fork.mask()).unwrap();
        }
        forked.accept(token).unwrap();
    }
}

pub fn order_schema() -> Value {
    json!({
        "type": "object",
        "properties": {
            "note": {"type": "string"},
            "code": {"type": "string", "pattern": "^[0-9]{3}$"},
            "size": {"$ref": "#/$defs/size"},
            "count": {"type": "integer", "minimum": 1, "maximum": 12},
            "extras": {"type": "array", "items": {"$ref": "#/$defs/size"}, "maxItems": 2},
        },
        "required": ["note", "code", "size", "count"],
        "additionalProperties": false,
        "$defs": {"size": {"type": "string", "enum": ["S", "1", "\"XL\" é"]}},
    })
}

#[track_caller]
pub fn assert_is_order(json: &str) {
    let order: Value = serde_json::from_str(json).unwrap();
    let is_size = |size: &Value| ["S", "1", "\"XL\" é"].iter().any(|known| size == known);
    let code = order["code"].as_str().unwrap();
    let extras = order.get("extras").map(|extras| extras.as_array().unwrap());
    assert!(order["note"].is_string() && is_size(&order["size"]), "{json}");
    assert!(code.len() == 3 && code.bytes().all(|digit| digit.is_ascii_digit()), "{json}");
    assert!((1..=12).contains(&order["count"].as_i64().unwrap()), "{json}");
    assert!(extras.is_none_or(|extras| extras.len() <= 2 && extras.iter().all(is_size)), "{json}");
    assert_eq!(order.as_object().unwrap().len(), 4 + usize::from(extras.is_some()), "{json}");
}

pub fn formatted(schema: Value, thinking: bool) -> Conversation {
    Conversation { format: Format::Schema(schema), tools: Vec::new(), ..agent(thinking) }
}

/// An agent with a third tool, the strict `order`.
pub fn shop(parameters: Value, tool_choice: ToolChoice) -> Conversation {
    let mut request = Conversation { tool_choice, ..agent(false) };
    request.tools.push(Tool { name: "order".into(), description: None, parameters, strict: true });
    request
}

#[test]
fn a_schemas_output_lands_in_the_content_and_not_in_the_reasoning() {
    for seed in 0..40 {
        match &ramble(&CHAT, &formatted(order_schema(), true), "Any {text\n</think>", seed)[..] {
            [Event::Reasoning(thought), Event::Content(json), STOP] if thought == "Any {text" => assert_is_order(json),
            events => panic!("{events:?}"),
        }
    }
}

#[test]
fn json_mode_allows_one_object_and_then_only_the_end() {
    let request = Conversation { format: Format::Json, tools: Vec::new(), ..agent(false) };
    assert!(allows(&request, "{\n  \"a\": [1, \"</think>\"]\n}<|im_end|>"));
    for text in ["[", " {", "{<|im_end|>", "{} ", "{\"<|im_start|>"] {
        assert!(!allows(&request, text), "{text}");
    }
}

#[test]
fn whitespace_in_json_is_bounded() {
    let request = formatted(order_schema(), false);
    for run in ["\n\n", "  ", &format!("\n{}", " ".repeat(41))] {
        assert!(!allows(&request, &format!("{{{run}")));
    }
}

#[test]
fn reasoning_before_a_grammar_is_free_but_cannot_end_the_turn() {
    let mask = after(&CHAT, &formatted(order_schema(), true), "Hm").unwrap().mask().unwrap().unwrap();
    assert_eq!(
        (0..TOKENS + 64).filter(|&token| mask.allows(token)).collect::<Vec<_>>(),
        (0..TOKENS).filter(|&token| token != END).collect::<Vec<_>>()
    );
}

#[test]
fn a_token_cannot_slip_past_the_start_of_a_grammar() {
    let chat = load_edited(|folder| edit_tokenizer(folder, |file| add_words(file, &[">x", ">\n"]))).unwrap();
    let cases = [
        (formatted(order_schema(), true), "</think", b'{'),
        (shop(order_schema(), ToolChoice::Auto), "<tool_call>\n<function=order", b'<'),
    ];
    for (request, text, next) in cases {
        let mut constraint = after(&chat, &request, text).unwrap();
        assert!(!constraint.mask().unwrap().unwrap().allows(TOKENS));
        constraint.accept(TOKENS + 1).unwrap();
        let mask = constraint.mask().unwrap().unwrap();
        assert!(mask.allows(next.into()) && !mask.allows(b'x'.into()));
    }
}

#[test]
fn a_spent_budget_closes_the_reasoning_and_frees_the_answer() {
    let budget = |tokens| Conversation { thinking_budget: Some(tokens), ..agent(true) };
    assert!(is_free(&budget(3), "ab") && !allows(&budget(3), "abcd"));
    assert!(is_free(&budget(3), "abc\n</think>\n\n") && is_free(&budget(3), "a</think>long answer"));
    assert!(is_free(&budget(3), "ab😀\n</think>\n\n"), "a character is finished first");
    assert!(is_free(&budget(0), "\n</think>\n\n") && !allows(&budget(0), "a"));
    assert!(try_constraint(&CHAT, &Conversation { thinking: Some(false), ..budget(3) }).unwrap().is_none());
}

#[test]
fn endless_reasoning_leaves_room_for_a_guided_answer() {
    let request = formatted(json!({"const": 7}), true);
    let thought = "a".repeat(MAX_TOKENS * 3 / 4 - 4);
    assert_eq!(ramble(&CHAT, &request, &thought, 0), [reasoning(&thought), content("7"), STOP]);
}

#[test]
fn a_required_or_named_choice_forces_the_opening_of_a_call_and_cannot_end_inside_it() {
    let required = Conversation { tool_choice: ToolChoice::Required, ..agent(true) };
    let named = Conversation { tool_choice: ToolChoice::Named("write".into()), ..agent(true) };
    let opening = |name| format!("R</think>\n\n<tool_call>\n<function={name}>");
    for (request, name) in [(&required, "read"), (&named, "write")] {
        for inside in ["", "\n<parameter=path>\nany text"] {
            let text = opening(name) + inside;
            assert!(allows(request, &text) && !allows(request, &format!("{text}<|im_end|>")), "{text}");
        }
        assert!(is_free(request, &format!("{}\n</function>\n</tool_call>", opening(name))));
    }
    assert!(!allows(&required, &opening("other")) && !allows(&named, &opening("read")));
    assert!(!allows(&required, "R</think>\n\nNo") && !allows(&required, "R</think><|im_end|>"));

    let (draft, write) = (call_text("read", &[]), call_text("write", &[]));
    let events = reply(&named, &format!("{draft}</think>{write}{draft}"));
    assert_eq!(events, [reasoning(&draft), call("write", json!({})), TOOL_CALLS]);
}

#[test]
fn with_tools_and_a_format_the_model_may_call_or_answer() {
    let request = Conversation { format: Format::Json, ..agent(false) };
    assert!(allows(&request, "{}<|im_end|>") && allows(&request, &call_text("read", &[("path", "a")])));
    assert!(!allows(&request, "Sure"));
    assert!(!allows(&Conversation { tool_choice: ToolChoice::None, ..request }, "<tool_call>"));
}

#[test]
fn a_strict_tools_arguments_match_its_schema() {
    for seed in 0..60 {
        let (choice, start) =
            [(ToolChoice::Named("order".into()), ""), (ToolChoice::Auto, "<function=order>")][seed % 2].clone();
        match &ramble(&CHAT, &shop(order_schema(), choice), start, seed as u64)[..] {
            [Event::Call(call), TOOL_CALLS] => assert_is_order(&call.arguments),
            events => panic!("{events:?}"),
        }
    }
}

#[test]
fn a_reply_is_masked_only_inside_its_strict_calls() {
    let request = shop(order_schema(), ToolChoice::Auto);
    let note = "two\nlines </parameter></function></tool_call>";
    let order = call_text("order", &[("note", note), ("code", "\"007\""), ("size", "1"), ("count", "2")]);
    let loose = call_text("write", &[("text", "\n<function=order>\nanything")]);
    for text in ["Let me", &order, &loose, &format!("{order}\n{loose}\n{order}")] {
        assert!(is_free(&request, text), "{text}");
    }
    assert!(!allows(&request, &format!("{order}\n{}", call_text("order", &[]))));
    let arguments = json!({"note": note, "code": "007", "size": "1", "count": 2});
    assert_eq!(reply(&request, &order), [call("order", arguments), TOOL_CALLS]);
    assert!(is_free(&shop(Value::Null, ToolChoice::Auto), &call_text("order", &[])));
}

#[test]
fn an_empty_strict_value_ends_for_the_grammar_where_it_does_for_the_reader() {
    let request = shop(json!({"properties": {"note": {"type": "string"}}}), ToolChoice::Auto);
    let start = "<tool_call>\n<function=order>\n<parameter=note>\n</parameter>";
    assert!(!allows(&request, &format!("{start}more")));
    assert_eq!(ramble(&CHAT, &request, start, 0), [call("order", json!({"note": ""})), TOOL_CALLS]);
}

#[test]
fn tools_that_are_not_strict_are_never_compiled() {
    let wild = json!({"x": {"not": {"$ref": "elsewhere"}, "pattern": "(?=a)", "maxLength": 4_000_000_000_u32}});
    let tools = (0..512).map(|index| tool(&format!("tool{index}"), wild.clone())).collect();
    assert!(try_constraint(&CHAT, &Conversation { tools, ..agent(true) }).unwrap().is_none());
}

#[test]
fn a_continued_answer_goes_on_inside_its_schema() {
    let begun = |text| {
        let messages = vec![user("Go"), Message::assistant(text)];
        Conversation { messages, continue_final: true, ..formatted(json!({"enum": ["north", "south"]}), true) }
    };
    assert_eq!(ramble(&CHAT, &begun("\"so"), "", 0), [content("uth\""), STOP]);
    assert!(matches!(try_constraint(&CHAT, &begun("Sure")), Err(Error::Invalid(_))));
}

#[test]
fn a_schema_that_cannot_be_enforced_is_refused_with_the_cause() {
    let cases = [
        (json!({"type": "array", "uniqueItems": true}), "uniqueItems"),
        (json!({"type": "array", "uniqueItems": true, "x-guidance": {"lenient": true}}), "uniqueItems"),
        (json!({"type": "integer", "minimum": 2, "maximum": 1}), "nsatisfiable"),
        (json!({"type": "string", "format": "colour"}), "colour"),
        (json!({"$ref": "#/$defs/missing"}), "missing"),
        (json!({"$ref": "other.json"}), "other.json"),
        (json!({"type": "text"}), "text"),
        (json!({"const": "a".repeat(2 << 20)}), "1 MiB"),
        (json!({"type": "string", "pattern": "(?=a)"}), "look-around"),
        (json!({"oneOf": [{"type": "object"}, {"type": "object"}]}), "Use anyOf"),
        (json!("object"), "must be an object"),
    ];
    for (schema, cause) in cases {
        let strict = shop(json!({"properties": {"x": schema}}), ToolChoice::Auto);
        for request in [formatted(schema, false), strict] {
            let error = try_constraint(&CHAT, &request).err().unwrap_or_else(|| panic!("{cause} was accepted"));
            assert!(matches!(&error, Error::Schema(problem) if problem.contains(cause)), "{cause}: {error}");
        }
    }
    for parameters in [json!({"anyOf": [{}]}), json!({"required": ["x"]}), json!({"type": "string"})] {
        assert!(matches!(try_constraint(&CHAT, &shop(parameters, ToolChoice::Auto)), Err(Error::Schema(_))));
    }
}

#[test]
fn a_long_chain_of_references_does_not_overflow_the_stack() {
    let chain = |links: usize| {
        let link = |index: usize| (index.to_string(), json!({"$ref": format!("#/$defs/{}", index + 1)}));
        let definitions: Value = (0..links).map(link).chain([(links.to_string(), json!({"const": 7}))]).collect();
        try_constraint(&CHAT, &formatted(json!({"$defs": definitions, "$ref": "#/$defs/0"}), false)).map(drop)
    };
    // A busy machine may run out of time on the longest that is allowed.
    assert!(chain(9_990).err().is_none_or(|error| error.to_string().contains("to compile")));
    assert!(chain(50_000).unwrap_err().to_string().contains("the limit is 20000"));
}
