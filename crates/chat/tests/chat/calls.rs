//! Tool calls in a reply, as models really write them.

use calla_chat::{Conversation, Event, Format, ToolChoice};
use serde_json::{Value, json};

use crate::support::*;

fn read_a() -> (String, Event) {
    (call_text("read", &[("path", "a")]), call("read", json!({"path": "a"})))
}

fn answer(text: &str) -> Vec<Event> {
    reply(&agent(false), text)
}

#[track_caller]
fn assert_stays_text(text: &str) {
    assert_eq!(answer(text), [content(text), STOP]);
}

/// The JSON that `text` becomes in a parameter with this schema.
fn typed(schema: Value, text: &str) -> String {
    let mut tool = tool("f", json!({"x": schema}));
    tool.parameters["$defs"] =
        json!({"map": {"type": "object"}, "loop": {"anyOf": [{"$ref": "#/$defs/loop"}, {"type": "null"}]}});
    match &reply(&Conversation { tools: vec![tool], ..agent(false) }, &call_text("f", &[("x", text)]))[..] {
        [Event::Call(call), TOOL_CALLS] => call.arguments["{\"x\":".len()..call.arguments.len() - 1].to_owned(),
        events => panic!("{events:?}"),
    }
}

#[test]
fn parallel_calls_come_one_by_one_in_order_between_trimmed_text() {
    let (text, read) = read_a();
    let events = answer(&format!(" First. \n\n{text}\n{}\n Last. \n", call_text("write", &[])));
    assert_eq!(events, [content("First."), read, call("write", json!({})), content("\n\nLast."), TOOL_CALLS]);
}

#[test]
fn a_call_is_sent_whole_the_moment_it_is_complete() {
    let (text, read) = read_a();
    let mut reader = reader(&CHAT, &agent(false), &[]);
    let sent: Vec<_> = bytes(&text).into_iter().map(|token| reader.push(token)).collect();
    assert_eq!(sent[text.rfind(">\n</tool_call>").unwrap()], sent.concat());
    assert_eq!(sent.concat(), [read]);
}

#[test]
fn a_quoted_call_tag_does_not_eat_the_answer() {
    assert_stays_text("Use <tool_call> to call, and </tool_call> to end.");
    assert_stays_text("It starts <tool_call>\n<function=read> and goes on.");
    assert_stays_text("It ends with <tool_call>");
    assert_stays_text("Inline <function=read>\n</function>");
    let (text, read) = read_a();
    assert_eq!(answer(&format!("<tool_call> {text}")), [content("<tool_call>"), read, TOOL_CALLS]);
}

#[test]
fn an_undeclared_name_is_passed_on_unless_the_call_is_doubtful() {
    let text = call_text("remove", &[("n", "1")]);
    assert_eq!(answer(&text), [call("remove", json!({"n": 1})), TOOL_CALLS]);
    assert_eq!(reply(&agent(true), &text), [reasoning(&text), STOP]);
}

#[test]
fn with_no_tools_or_a_choice_of_none_nothing_is_a_call() {
    let (text, _) = read_a();
    for request in [
        Conversation { tools: Vec::new(), ..agent(false) },
        Conversation { tool_choice: ToolChoice::None, ..agent(false) },
    ] {
        assert_eq!(reply(&request, &text), [content(&text), STOP]);
    }
}

#[test]
fn a_turns_only_call_is_not_lost_in_the_reasoning() {
    let (text, read) = read_a();
    for end in ["", "\n", "\n</think>\n\n"] {
        let events = reply(&agent(true), &format!("Plan.\n{text}\n{text}{end}"));
        assert_eq!(events, [reasoning("Plan."), read.clone(), read.clone(), TOOL_CALLS]);
    }
}

#[test]
fn a_call_drafted_in_the_reasoning_stays_there_verbatim() {
    let (text, read) = read_a();
    let draft = format!("Maybe {text}");
    assert_eq!(
        reply(&agent(true), &format!("{draft}  No.</think>Hi")),
        [reasoning(&format!("{draft}  No.")), content("Hi"), STOP]
    );
    assert_eq!(reply(&agent(true), &format!("{draft}\n</think>\n\nHi")), [reasoning(&draft), content("Hi"), STOP]);
    assert_eq!(reply(&agent(true), &format!("{draft}\n</think>\n\n{text}")), [reasoning(&draft), read, TOOL_CALLS]);
    assert_eq!(cut_reply(&agent(true), &draft), [reasoning(&draft), LENGTH]);
    let unclosed = "<tool_call><function=read><parameter=path>a";
    assert_eq!(reply(&agent(true), &format!("{unclosed}</think>Hi")), [reasoning(unclosed), content("Hi"), STOP]);
}

#[test]
fn a_call_in_a_code_fence_is_an_example_unless_the_turn_ends_with_it() {
    let (text, read) = read_a();
    assert_stays_text(&format!("So:\n```xml\n{text}\n```"));
    assert_stays_text(&format!("~~~~\n~~~\n```\n{text}\n~~~~\nSee?"));
    assert_eq!(answer(&format!("```\n{text}\n")), [content("```"), read.clone(), TOOL_CALLS]);
    for code in ["```\ncode\n  ```", "```inline```"] {
        assert_eq!(
            answer(&format!("{code}\n{text}\nOk")),
            [content(code), read.clone(), content("\n\nOk"), TOOL_CALLS]
        );
    }
}

#[test]
fn a_call_with_no_opening_tag_is_real_only_at_the_end() {
    let (text, read) = read_a();
    let bare = text.strip_prefix("<tool_call>\n").unwrap();
    assert_eq!(answer(&format!("Look.\n{bare}\n</think>")), [content("Look."), read.clone(), TOOL_CALLS]);
    assert_eq!(answer(&format!("{bare}\n{text}")), [read.clone(), read.clone(), TOOL_CALLS]);
    assert_eq!(answer(&format!("{bare}\n{text}\nOk")), [content(bare), read, content("\n\nOk"), TOOL_CALLS]);
    assert_stays_text(&format!("{bare}\n</think> is the syntax."));
    assert_stays_text("<function=read>\n<parameter=path>\nunclosed");
}

#[test]
fn values_keep_their_indentation_ampersands_and_tags() {
    let values = [
        "\n    indented\n",
        "a && b &amp; <c> \\n",
        "</parameter> and </function> or </tool_call> or </think>",
        "<tool_call>\n<function=read>\n<parameter=other>\n<parameter=text>\nx <parameter=path>",
        "ends in </parameter>",
        "",
    ];
    for value in values {
        assert_eq!(
            answer(&call_text("write", &[("text", value)])),
            [call("write", json!({"text": value})), TOOL_CALLS]
        );
    }
}

#[test]
fn missing_and_stray_closing_tags_are_forgiven() {
    let bodies = [
        "<parameter=path>\na\n<parameter=lines>\n2\n</parameter>\n</function>\n</tool_call>",
        "<parameter=path>\na\n</parameter>\n<parameter=lines>\n2\n</function>\n</tool_call>",
        "<parameter=path>a</parameter><parameter=lines>2</parameter></tool_call>",
        "<parameter=path>a</parameter><parameter=lines>2</parameter>\n",
        "<parameter=path>a</parameter><parameter=lines>2</parameter></function></parameter></function>\n</tool_call></tool_call>",
    ];
    for body in bodies {
        let events = answer(&format!("<tool_call><function=read>\n{body}"));
        assert_eq!(events, [call("read", json!({"path": "a", "lines": 2})), TOOL_CALLS], "{body}");
    }
}

#[test]
fn parameters_come_in_any_order_and_the_last_of_a_key_wins() {
    let mut request = agent(false);
    request.tools[0].parameters["required"] = json!(["path"]);
    let events = reply(&request, &call_text("read", &[("lines", "1"), ("path", "7"), ("lines", "2")]));
    assert_eq!(events, [call("read", json!({"lines": 2, "path": "7"})), TOOL_CALLS]);
}

#[test]
fn a_call_cut_short_is_dropped_and_the_reply_ends_with_length() {
    let (text, read) = read_a();
    for end in "<tool_call>".len()..text.find("</function>").unwrap() + "</function".len() {
        assert_eq!(cut_reply(&agent(false), &format!("{text}\n{}", &text[..end])), [read.clone(), LENGTH]);
    }
    assert_eq!(cut_reply(&agent(false), &text[..text.len() - 3]), [read, LENGTH]);
    assert_eq!(answer("Hi<tool_call><function=read><parameter=path>\nunclosed"), [content("Hi"), LENGTH]);
}

#[test]
fn without_parallel_calls_the_turn_ends_after_one() {
    let (text, read) = read_a();
    for thinking in [false, true] {
        assert_eq!(
            reply(&Conversation { single_call: true, ..agent(thinking) }, &text.repeat(2)),
            [read.clone(), TOOL_CALLS]
        );
    }
}

#[test]
fn a_json_answer_may_quote_a_call() {
    let (text, read) = read_a();
    let request = Conversation { format: Format::Json, ..agent(false) };
    let quoting = r#"{"a": "<tool_call><function=read></function>"}"#;
    assert_eq!(reply(&request, quoting), [content(quoting), STOP]);
    assert_eq!(reply(&request, &format!("{text}\nNot JSON.")), [read, TOOL_CALLS]);
}

#[test]
fn an_object_behind_any_of_or_a_reference_arrives_as_an_object() {
    let schemas = [
        json!({"anyOf": [{"type": "object"}, {"type": "null"}]}),
        json!({"oneOf": [{"type": "string"}, {"$ref": "#/$defs/map"}]}),
        json!({"allOf": [{"$ref": "#/$defs/map"}]}),
        json!({"type": ["string", "object"]}),
        json!({}),
    ];
    for schema in schemas {
        assert_eq!(typed(schema, "{\"b\": \"x \\\\\",\n \"a\": [\"\\\" \"]}"), r#"{"b":"x \\","a":["\" "]}"#);
    }
}

#[test]
fn a_value_has_only_the_types_that_its_schema_allows() {
    let cases = [
        (json!({"type": "string"}), "12", r#""12""#),
        (json!({"type": "string"}), r#""a""#, r#""\"a\"""#),
        (json!({"type": ["string", "null"]}), "null", "null"),
        (json!({"type": ["string", "null"]}), "true", r#""true""#),
        (json!({"type": ["string", "boolean"]}), "True", r#""True""#),
        (json!({"type": ["string", "integer"]}), "1.0", r#""1.0""#),
        (json!({"enum": ["1", "2"]}), "1", r#""1""#),
        (json!({"enum": [1, "a"]}), "1", "1"),
        (json!({"$ref": "#/$defs/loop"}), "1", r#""1""#),
        (json!({"$ref": "#/$defs/loop"}), "None", "null"),
        (json!({}), "1, 2", r#""1, 2""#),
        (json!({}), "", r#""""#),
    ];
    for (schema, text, expected) in cases {
        assert_eq!(typed(schema, text), expected);
    }
}

#[test]
fn a_date_in_an_integer_field_stays_a_string() {
    assert_eq!(typed(json!({"type": "integer"}), "2024-01-05"), r#""2024-01-05""#);
}

#[test]
fn python_literals_are_read_where_a_string_is_not_allowed() {
    assert_eq!(typed(json!({"type": "boolean"}), "False"), "false");
    let literal = r#"{'a': (1, None,), "True": 'it\'s "\xe9"\n\d', }"#;
    assert_eq!(typed(json!({"type": "object"}), literal), r#"{"a":[1,null],"True":"it's \"é\"\n\\d"}"#);
}

#[test]
fn whole_floats_become_integers_and_no_digit_is_rounded() {
    for (text, expected) in [
        ("3.0", "3"),
        ("-1.50e2", "-150"),
        ("0.0", "0"),
        ("2.5", "\"2.5\""),
        ("9007199254740993.0", "9007199254740993"),
    ] {
        assert_eq!(typed(json!({"type": "integer"}), text), expected);
    }
    for digits in ["123456789012345678901234567890", "0.10000000000000000000000010"] {
        assert_eq!(typed(json!({"type": "number"}), digits), digits);
    }
}
