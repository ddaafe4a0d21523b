//! The inside of one call, from `<function=NAME>` on. It is not XML: values are raw, and may hold any tag.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::json;

use super::lexer::{Kind, Lexeme};
use super::value::to_json;
use crate::{Tool, ToolCall};

/// What a lexeme did to a call.
pub(super) enum Progress {
    Open,
    Complete,
    /// It was no call after all.
    Broken,
}

#[derive(Clone)]
struct OpenValue {
    key: String,
    text: String,
    /// A closing tag and its place in `text`, while only whitespace follows it.
    closer: Option<(Kind, usize)>,
}

#[derive(Clone)]
pub(super) struct OpenCall {
    tool: Arc<Tool>,
    /// Keys and raw values, in the order in which the keys first came.
    values: Vec<(String, String)>,
    places: HashMap<String, usize>,
    open: Option<OpenValue>,
}

impl OpenCall {
    pub fn new(tool: Arc<Tool>) -> Self {
        Self { tool, values: Vec::new(), places: HashMap::new(), open: None }
    }

    pub fn name(&self) -> &str {
        &self.tool.name
    }

    pub fn push(&mut self, lexeme: &Lexeme) -> Progress {
        if let Some(value) = &mut self.open {
            let at_line_start = value.text.ends_with('\n');
            let end = match (value.closer, lexeme.kind) {
                // The grammar of a strict call closes every value in this one way.
                (_, kind) if self.tool.strict => {
                    (kind == Kind::ParameterEnd && at_line_start).then_some(value.text.len())
                }
                (Some((Kind::ParameterEnd, at)), Kind::ParameterStart | Kind::FunctionEnd | Kind::CallEnd)
                | (Some((Kind::FunctionEnd, at)), Kind::CallEnd) => Some(at),
                (_, Kind::ParameterStart) => {
                    let key = lexeme.name();
                    let unused = key != value.key && !self.places.contains_key(key);
                    (at_line_start && unused && self.tool.declarations(key).next().is_some())
                        .then_some(value.text.len())
                }
                _ => None,
            };
            let Some(end) = end else {
                match lexeme.kind {
                    Kind::Space => {}
                    Kind::ParameterEnd | Kind::FunctionEnd => value.closer = Some((lexeme.kind, value.text.len())),
                    _ => value.closer = None,
                }
                value.text.push_str(&lexeme.text);
                return Progress::Open;
            };
            self.close_value(end);
        }
        match lexeme.kind {
            Kind::Space | Kind::ParameterEnd => Progress::Open,
            Kind::ParameterStart => {
                self.open = Some(OpenValue { key: lexeme.name().into(), text: String::new(), closer: None });
                Progress::Open
            }
            Kind::FunctionEnd | Kind::CallEnd => Progress::Complete,
            _ => Progress::Broken,
        }
    }

    /// The model ended its turn here. That completes the call if its last value is closed.
    pub fn end_turn(&mut self) -> bool {
        if let Some(OpenValue { closer: Some((Kind::ParameterEnd, at)), .. }) = self.open {
            self.close_value(at);
        }
        self.open.is_none() && !self.values.is_empty()
    }

    fn close_value(&mut self, end: usize) {
        let Some(OpenValue { key, text, .. }) = self.open.take() else { return };
        let text = text[..end].strip_prefix('\n').unwrap_or(&text[..end]);
        let text = text.strip_suffix('\n').unwrap_or(text).to_owned();
        match self.places.get(&key) {
            Some(&place) => self.values[place].1 = text,
            None => {
                self.places.insert(key.clone(), self.values.len());
                self.values.push((key, text));
            }
        }
    }

    pub fn finish(self) -> ToolCall {
        let field = |(key, text): &(String, String)| format!("{}:{}", json!(key), to_json(text, self.tool.types(key)));
        let fields: Vec<_> = self.values.iter().map(field).collect();
        ToolCall { id: None, name: self.tool.name.clone(), arguments: format!("{{{}}}", fields.join(",")) }
    }
}
