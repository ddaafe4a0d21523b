//! One turn: what is asked, and the running account of the answer.

use std::collections::HashMap;
use std::str::FromStr;
use std::time::Instant;

use calla_chat::{Conversation, Finish, Message, ToolCall};
use calla_gate::{Kind, Tokens};
use serde::{Deserialize, Serialize};

use crate::private::{self, Lookout};
use crate::{Error, Event, Local, Outcome, Private, Result, Side, Task, User};

/// Who answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// The local model. Nothing leaves.
    #[default]
    Local,
    /// The cloud model, through the gate.
    Cloud,
    /// The cloud model, which asks the local one about files that it never sees.
    Hybrid,
}

impl FromStr for Mode {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        match text {
            "local" => Ok(Self::Local),
            "cloud" => Ok(Self::Cloud),
            "hybrid" => Ok(Self::Hybrid),
            _ => Err("write `local`, `cloud` or `hybrid`"),
        }
    }
}

/// A conversation that waits for its next reply.
#[derive(Clone, Default)]
pub struct Turn {
    /// Who answers.
    pub mode: Mode,
    /// With no attachment's text in it.
    pub conversation: Conversation,
    /// All of the conversation's.
    pub attachments: Vec<Attachment>,
    /// Lets the mode `local` use the granted folders, as `hybrid` does.
    pub reads_folders: bool,
    /// What [`Event::Private`] has told of the earlier replies, perhaps in another process.
    pub private: Vec<Private>,
    /// For a conversation whose name may change: what any such one has found is a finding in all of them.
    pub shares_findings: bool,
    /// For the cloud.
    pub tuning: Tuning,
}

/// A file that came with a message.
#[derive(Clone)]
pub struct Attachment {
    /// The place of that user message in the conversation.
    pub message: usize,
    /// What the user calls it.
    pub name: String,
    /// Any kind of file that the gate can read.
    pub bytes: Vec<u8>,
}

/// The sampling settings that both cloud APIs take. Those left unset are not sent.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    /// The output limit.
    pub max_tokens: Option<usize>,
    /// Higher is more varied.
    pub temperature: Option<f32>,
    /// The share of probability to draw from.
    pub top_p: Option<f32>,
    /// Texts that end the answer.
    pub stop: Vec<String>,
}

/// An attachment's text.
pub(crate) struct Attached {
    message: usize,
    /// No two are the same.
    pub name: String,
    pub text: String,
}

pub(crate) fn in_full(file: &Attached) -> String {
    framed(&file.name, &file.text)
}

pub(crate) fn by_name(file: &Attached) -> String {
    format!("[Attached, and kept on my machine: {}]\n\n", quoted(&file.name))
}

/// A file's text for a prompt.
pub(crate) fn framed(name: &str, text: &str) -> String {
    format!("<file name={}>\n{}\n</file>\n\n", quoted(name), text.trim_end())
}

/// In JSON's escapes, which the gate sees through. Rust's own would hide a name that has combining marks.
pub(crate) fn quoted(name: &str) -> String {
    serde_json::Value::from(name).to_string()
}

impl Turn {
    pub(crate) fn read_attachments(&self) -> Result<Vec<Attached>> {
        let mut files = Vec::<Attached>::new();
        for Attachment { message, name, bytes } in &self.attachments {
            if !matches!(self.conversation.messages.get(*message), Some(Message::User(_))) {
                return Err(Error::Invalid(format!("{} is attached to no message of the user's", quoted(name))));
            }
            let text = calla_gate::extract(bytes).map_err(|cause| Error::Unreadable { name: name.clone(), cause })?;
            let is_taken = files.iter().any(|file| file.name == *name);
            let name = if is_taken { format!("{name} ({})", files.len() + 1) } else { name.clone() };
            files.push(Attached { message: *message, name, text: text.into() });
        }
        Ok(files)
    }

    /// The text of all the earlier replies.
    pub(crate) fn replies(&self) -> String {
        let replies = self.conversation.messages.iter().filter_map(|message| match message {
            Message::Assistant { content, .. } => Some(content.as_str()),
            _ => None,
        });
        replies.collect::<Vec<_>>().join("\n")
    }

    /// The conversation with each attachment, as `shown`, at the start of its message.
    pub(crate) fn with(&self, files: &[Attached], shown: fn(&Attached) -> String) -> Conversation {
        let mut conversation = self.conversation.clone();
        for file in files.iter().rev() {
            if let Message::User(text) = &mut conversation.messages[file.message] {
                text.insert_str(0, &shown(file));
            }
        }
        conversation
    }
}

/// What one model said in one step.
pub(crate) struct Reply {
    pub reasoning: String,
    pub content: String,
    pub calls: Vec<ToolCall>,
    pub finish: Finish,
    pub tokens: Tokens,
    /// When its first piece came.
    pub began: Option<Instant>,
}

impl Default for Reply {
    fn default() -> Self {
        let (reasoning, content, calls, tokens, began) = Default::default();
        Self { reasoning, content, calls, finish: Finish::Stop, tokens, began }
    }
}

/// A turn in progress.
pub(crate) struct Work<'a> {
    pub turn: &'a Turn,
    pub local: &'a dyn Local,
    pub user: &'a dyn User,
    pub cloud_tokens: Tokens,
    pub local_tokens: Tokens,
    /// The local tokens that no entry of the ledger holds yet.
    pub unrecorded: Tokens,
    /// Values that are findings in this turn's requests, with or without a label.
    pub watched: HashMap<String, Kind>,
    /// Values that the reply may come to hold.
    pub expected: Lookout,
    /// Those that it does hold.
    pub revealed: Vec<Private>,
    /// Whether the user has been told that the model pass cannot judge.
    pub knows_of_reader: bool,
    /// Whether an earlier step has put text in the reply.
    has_spoken: bool,
}

impl<'a> Work<'a> {
    pub fn new(turn: &'a Turn, local: &'a dyn Local, user: &'a dyn User) -> Self {
        let (cloud_tokens, local_tokens, unrecorded, expected, revealed, knows_of_reader, has_spoken) =
            Default::default();
        let watched = turn.private.iter().map(|private| (private.value.clone(), private.kind)).collect();
        Self {
            turn,
            local,
            user,
            cloud_tokens,
            local_tokens,
            unrecorded,
            watched,
            expected,
            revealed,
            knows_of_reader,
            has_spoken,
        }
    }

    /// Follows the findings of `file` that are in `part`, which the local model has read or written.
    pub fn follow(&mut self, file: &str, part: &str) -> Result<()> {
        for Private { value, kind } in private::repeated(file, part)? {
            self.expected.add(&value, kind);
            self.watched.insert(value, kind);
        }
        Ok(())
    }

    pub fn check_stop(&self) -> Result<()> {
        if self.user.has_left() { Err(Error::Stopped) } else { Ok(()) }
    }

    pub fn local_step(&self, title: String) -> Result<()> {
        self.user.tell(Event::Step { by: Side::Local, model: self.local.describe()?.name, title });
        Ok(())
    }

    /// Adds to a step's reply, and shows the piece as the task calls for.
    pub fn hear(&mut self, reply: &mut Reply, task: Task, piece: calla_chat::Event) {
        reply.began.get_or_insert_with(Instant::now);
        match piece {
            calla_chat::Event::Reasoning(text) | calla_chat::Event::Content(text) if text.is_empty() => {}
            calla_chat::Event::Reasoning(text) => {
                reply.reasoning += &text;
                if task == Task::Reply {
                    self.user.tell(Event::Reasoning { text });
                }
            }
            calla_chat::Event::Content(text) if task == Task::Reply => {
                let follows_a_step = std::mem::replace(&mut self.has_spoken, true) && reply.content.is_empty();
                reply.content += &text;
                for private in self.expected.take_from(&reply.content, reply.content.len() - text.len()) {
                    self.revealed.push(private.clone());
                    self.user.tell(Event::Private(private));
                }
                self.user.tell(Event::Text { text: if follows_a_step { format!("\n\n{text}") } else { text } });
            }
            calla_chat::Event::Content(text) => {
                reply.content += &text;
                self.user.tell(Event::Detail { text });
            }
            calla_chat::Event::Call(call) => reply.calls.push(call),
            calla_chat::Event::Finish(finish) => reply.finish = finish,
        }
    }

    pub fn generate(&mut self, conversation: &Conversation, task: Task) -> Result<Reply> {
        self.check_stop()?;
        let (local, mut reply) = (self.local, Reply::default());
        let tokens = local.generate(conversation, task, &mut |piece| self.hear(&mut reply, task, piece))?;
        self.local_tokens += tokens;
        self.unrecorded += tokens;
        Ok(Reply { tokens, ..reply })
    }

    pub fn reply_locally(&mut self, conversation: &Conversation) -> Result<Outcome> {
        self.local_step("Answering".into())?;
        let reply = self.generate(conversation, Task::Reply)?;
        Ok(self.end_with(reply))
    }

    /// Hands the last step's calls to the user, whose tools they are.
    pub fn end_with(&self, reply: Reply) -> Outcome {
        reply.calls.into_iter().for_each(|call| self.user.tell(Event::Call(call)));
        let rate = |began: Instant| (reply.tokens.output - 1) as f64 / began.elapsed().as_secs_f64();
        Outcome {
            finish: reply.finish,
            local: self.local_tokens,
            cloud: self.cloud_tokens,
            reply: reply.tokens,
            tokens_per_second: reply.began.filter(|_| reply.tokens.output > 1).map(rate),
        }
    }
}
