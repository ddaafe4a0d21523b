//! Finding Qwen's tags in text. It takes one character at a time, so how the text was cut cannot matter.

pub(crate) const THINK_END: &str = "</think>";
pub(crate) const FUNCTION_START: &str = "<function=";
const PARAMETER_START: &str = "<parameter=";
const MAX_NAME_BYTES: usize = 256;

const FIXED: [(&str, Kind); 5] = [
    (THINK_END, Kind::ThinkEnd),
    ("<tool_call>", Kind::CallStart),
    ("</tool_call>", Kind::CallEnd),
    ("</function>", Kind::FunctionEnd),
    ("</parameter>", Kind::ParameterEnd),
];
const NAMED: [(&str, Kind); 2] = [(FUNCTION_START, Kind::FunctionStart), (PARAMETER_START, Kind::ParameterStart)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// One character of whitespace.
    Space,
    /// Anything else that is no tag. It holds no line break.
    Text,
    ThinkEnd,
    CallStart,
    CallEnd,
    FunctionStart,
    FunctionEnd,
    ParameterStart,
    ParameterEnd,
}

#[derive(Clone, Debug)]
pub(super) struct Lexeme {
    pub kind: Kind,
    pub text: String,
}

impl Lexeme {
    /// The name in `<function=NAME>` or `<parameter=NAME>`.
    pub fn name(&self) -> &str {
        self.text.split_once('=').and_then(|(_, rest)| rest.strip_suffix('>')).unwrap_or_default()
    }
}

/// Whether a tag can hold `name`.
pub(crate) fn is_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(['<', '>', '\n'])
}

#[derive(Clone, Default)]
pub(super) struct Lexer {
    /// What may still become a tag.
    held: String,
}

impl Lexer {
    /// The lexemes that `letter` completes.
    pub fn push(&mut self, letter: char) -> [Option<Lexeme>; 2] {
        self.held.push(letter);
        if let Some(kind) = whole_tag(&self.held) {
            return [Some(Lexeme { kind, text: std::mem::take(&mut self.held) }), None];
        }
        if may_become_tag(&self.held) {
            return [None, None];
        }
        self.held.pop();
        let before = self.flush();
        if letter == '<' {
            self.held.push(letter);
            return [before, None];
        }
        [
            before,
            Some(Lexeme { kind: if letter.is_whitespace() { Kind::Space } else { Kind::Text }, text: letter.into() }),
        ]
    }

    /// Gives up what is held, as text.
    pub fn flush(&mut self) -> Option<Lexeme> {
        (!self.held.is_empty()).then(|| Lexeme { kind: Kind::Text, text: std::mem::take(&mut self.held) })
    }

    pub fn held(&self) -> &str {
        &self.held
    }
}

fn whole_tag(text: &str) -> Option<Kind> {
    let body = text.strip_suffix('>')?;
    let named = || NAMED.iter().find(|(start, _)| body.strip_prefix(start).is_some_and(is_name));
    FIXED.iter().find(|(tag, _)| *tag == text).or_else(named).map(|(_, kind)| *kind)
}

fn may_become_tag(text: &str) -> bool {
    FIXED.iter().chain(&NAMED).any(|(tag, _)| tag.starts_with(text))
        || NAMED.iter().any(|(start, _)| text.strip_prefix(start).is_some_and(is_name))
}
