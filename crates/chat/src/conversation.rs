//! A request as every API states it.

use serde_json::{Map, Value};

/// What a model is asked, and how it may answer. Any order of messages is accepted.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Conversation {
    /// Oldest first.
    pub messages: Vec<Message>,
    /// The functions that the model may call.
    pub tools: Vec<Tool>,
    /// Whether it must call one.
    pub tool_choice: ToolChoice,
    /// Ends the turn after its first call (`parallel_tool_calls: false`).
    pub single_call: bool,
    /// The form of the answer.
    pub format: Format,
    /// Whether the model reasons first. `None` leaves that to the template.
    pub thinking: Option<bool>,
    /// The tokens of reasoning after which the model is made to answer.
    pub thinking_budget: Option<usize>,
    /// Continues a final assistant message, where there is one, instead of opening a new turn.
    pub continue_final: bool,
    /// More variables for the template (`chat_template_kwargs`), such as `preserve_thinking`.
    pub variables: Map<String, Value>,
}

/// One message. Text parts are joined with a newline, and adjacent assistant messages are merged.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    /// The roles `system` and `developer`.
    System(String),
    /// What the user says.
    User(String),
    /// All or part of one of the model's turns.
    Assistant {
        /// Empty if there was none, or the client does not send it back.
        reasoning: String,
        /// The answer.
        content: String,
        /// The calls that follow the answer.
        calls: Vec<ToolCall>,
    },
    /// What a tool returned. It belongs to the call with its id, else its name, else its place.
    ToolResult {
        /// The [`ToolCall::id`] that it answers.
        call_id: Option<String>,
        /// The tool's name.
        name: Option<String>,
        /// The result.
        content: String,
    },
}

impl Message {
    /// An assistant message with an answer and nothing else.
    pub fn assistant(content: impl Into<String>) -> Self {
        Self::Assistant { reasoning: String::new(), content: content.into(), calls: Vec::new() }
    }
}

/// A call of a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ToolCall {
    /// The API's name for this call. Calls that the model has just made have none.
    pub id: Option<String>,
    /// The tool's name.
    pub name: String,
    /// The text of a JSON object, so that no digit is rounded. In a request, anything else counts as `{}`.
    pub arguments: String,
}

/// A function that the model may call.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tool {
    /// What the model calls it.
    pub name: String,
    /// What it does.
    pub description: Option<String>,
    /// The JSON Schema of its arguments, or `null`.
    pub parameters: Value,
    /// Whether the arguments are made to match the schema.
    pub strict: bool,
}

/// Whether the model must call a tool.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum ToolChoice {
    /// As it likes.
    #[default]
    Auto,
    /// Nothing that it writes is a call.
    None,
    /// At least one call.
    Required,
    /// One call of this tool.
    Named(String),
}

/// The form of the answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Format {
    /// Anything.
    #[default]
    Text,
    /// Any JSON object.
    Json,
    /// JSON that matches this schema.
    Schema(Value),
}

impl Conversation {
    /// The tools that the reply may call.
    pub(crate) fn callable(&self) -> &[Tool] {
        if self.tool_choice == ToolChoice::None { &[] } else { &self.tools }
    }

    pub(crate) fn must_call(&self) -> bool {
        matches!(self.tool_choice, ToolChoice::Required | ToolChoice::Named(_))
    }

    /// Whether a grammar decides how the answer starts.
    pub(crate) fn is_guided(&self) -> bool {
        self.must_call() || self.format != Format::Text
    }
}
