//! The grammars of answers and of strict calls, in llguidance's dialect of Lark.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::reader::Unquoted;
use crate::{Conversation, Error, Format, Result, Tool, ToolChoice};

const MAX_GRAMMAR_BYTES: usize = 1 << 20;
/// The schema compiler may recurse once for each, so this bounds its stack.
const MAX_SCHEMA_VALUES: usize = 20_000;
/// Enough to indent, but a model that wants to say something else cannot stall in whitespace.
const WHITESPACE: &str = r"[ \t]|\r?\n[ \t]{0,40}";
/// Keywords that a call's list of parameters cannot obey.
const BEYOND_PARAMETERS: [&str; 15] = [
    "$ref",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "enum",
    "const",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "minProperties",
    "maxProperties",
    "patternProperties",
    "propertyNames",
];

/// What may follow the reasoning: JSON, or a call up to its name. `spaced` lets a blank line come first.
pub(super) fn answer(conversation: &Conversation, spaced: bool) -> Result<String> {
    let (mut options, mut rules) = (Vec::new(), String::new());
    let schema = match &conversation.format {
        Format::Text => None,
        Format::Json => Some(json!({"type": "object"})),
        Format::Schema(schema) => Some(schema.clone()),
    };
    if let Some(schema) = schema.filter(|_| !conversation.must_call()) {
        options.push("answer".to_owned());
        rules += &format!("answer: {}\n", json_rule(schema)?);
    }
    let chosen = |tool: &&Tool| !matches!(&conversation.tool_choice, ToolChoice::Named(name) if *name != tool.name);
    let names: Vec<_> = conversation.callable().iter().filter(chosen).map(|tool| literal(&tool.name)).collect();
    if !names.is_empty() {
        options.push("CALL".to_owned());
        rules += &format!("CALL: \"<tool_call>\\n<function=\" ({}) \">\\n\"\n", names.join(" | "));
    }
    within_size(format!("start: {}({})\n{rules}", if spaced { r"/\n{1,2}/? " } else { "" }, options.join(" | ")))
}

/// What follows `<function=NAME>` for a strict tool: its parameters in the schema's order.
pub(super) fn strict_call(tool: &Tool) -> Result<String> {
    let root = &tool.parameters;
    let refuse = |problem: String| Err(Error::Schema(format!("the parameters of {:?} {problem}", tool.name)));
    if !(root.is_null() || root.is_object()) || root.get("type").is_some_and(|name| name != "object") {
        return refuse("must be an object".into());
    }
    if let Some(keyword) = BEYOND_PARAMETERS.iter().find(|keyword| root.get(keyword).is_some()) {
        return refuse(format!("have `{keyword}` at their top level; list them under `properties`, or drop `strict`"));
    }
    let required: BTreeSet<_> = root["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
    if let Some(name) = required.iter().find(|name| root["properties"].get(name).is_none()) {
        return refuse(format!("require {name:?}, which is not under `properties`"));
    }

    let mut start = String::from(r#"start: "\n""#);
    let mut rules = String::from(r"text[lazy]: /\n((?s:.*)\n)?<\/parameter>/") + "\n";
    for (index, (name, schema)) in root["properties"].as_object().into_iter().flatten().enumerate() {
        if !crate::reader::is_name(name) {
            return refuse(format!("include the name {name:.80?}, which a call cannot hold"));
        }
        let value = match Unquoted::of(schema, root) {
            Some(Unquoted::Text { .. }) => "text".to_owned(),
            Some(Unquoted::OneOf(words)) => {
                let words: Vec<_> = words.iter().map(|word| literal(&format!("\n{word}\n</parameter>"))).collect();
                words.join(" | ")
            }
            None => {
                rules += &format!("json_{index}: {}\n", json_rule(standalone(schema, root))?);
                format!(r#""\n" json_{index} "\n</parameter>""#)
            }
        };
        rules += &format!("parameter_{index}: {} ({value}) \"\\n\"\n", literal(&format!("<parameter={name}>")));
        start += &format!(" parameter_{index}{}", if required.contains(name.as_str()) { "" } else { "?" });
        rules = within_size(rules)?;
    }
    Ok(format!("{start} \"</function>\\n</tool_call>\"\n{rules}"))
}

fn literal(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', "\\u007f")
}

fn json_rule(schema: Value) -> Result<String> {
    let count = count_values(&schema);
    if count > MAX_SCHEMA_VALUES {
        return Err(Error::Schema(format!(
            "it has {count} JSON values, and the limit is {MAX_SCHEMA_VALUES}; simplify it"
        )));
    }
    let mut schema = match schema {
        Value::Object(fields) => fields,
        Value::Bool(true) => Map::new(),
        other => return Err(Error::Schema(format!("a schema must be an object, not {:.40}", other.to_string()))),
    };
    // This also replaces any options of the request's, which could turn errors off.
    schema.insert("x-guidance".into(), json!({"whitespace_pattern": WHITESPACE}));
    Ok(format!("%json {}", Value::Object(schema)))
}

fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Object(fields) => fields.values().map(count_values).sum(),
        Value::Array(items) => items.iter().map(count_values).sum(),
        _ => 0,
    }
}

/// One parameter's schema, with whatever it refers to in `root`.
fn standalone(schema: &Value, root: &Value) -> Value {
    let mut schema = schema.clone();
    if !move_references(&mut schema) {
        return schema;
    }
    let mut root = root.clone();
    move_references(&mut root);
    if let Some(fields) = root.as_object_mut() {
        fields.shift_remove("$id");
    }
    json!({"$defs": {"root": root}, "allOf": [schema]})
}

/// Points local references at `#/$defs/root`, and says whether there were any.
fn move_references(schema: &mut Value) -> bool {
    let mut moved = false;
    if let Some(Value::String(reference)) = schema.get_mut("$ref") {
        if reference == "#" || reference.starts_with("#/") {
            reference.replace_range(..1, "#/$defs/root");
        }
        moved = true;
    }
    match schema {
        Value::Array(items) => items.iter_mut().for_each(|item| moved |= move_references(item)),
        Value::Object(fields) => fields.values_mut().for_each(|field| moved |= move_references(field)),
        _ => {}
    }
    moved
}

fn within_size(grammar: String) -> Result<String> {
    if grammar.len() > MAX_GRAMMAR_BYTES {
        return Err(Error::Schema(format!("its grammar is larger than {} MiB; simplify it", MAX_GRAMMAR_BYTES >> 20)));
    }
    Ok(grammar)
}
