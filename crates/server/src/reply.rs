//! The one stream of events that every wire format is written from, and that stream collected.

use std::time::Duration;

use calla_backend::{Logprobs, Token};
pub use calla_chat::Finish;
use calla_chat::{Tokenizer, ToolCall};

/// JSON has no infinity. OpenAI reports an impossible token as this.
const IMPOSSIBLE: f32 = -9999.0;

pub enum Event {
    Piece(Piece),
    /// A token's log-probabilities, ahead of its text.
    Score(Score),
    /// The end of one prompt's reply. The next prompt's, if there is one, follows.
    End(Ending),
}

pub enum Piece {
    Reasoning(String),
    Content(String),
    /// A whole call. Each format makes up its own id.
    Call(ToolCall),
}

pub struct Ending {
    pub finish: Finish,
    pub usage: Usage,
    /// From leaving the queue to the first token.
    pub prefill: Duration,
    /// From the first token to the last.
    pub decode: Duration,
}

/// Counts of tokens.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    /// Includes `cached`.
    pub prompt: usize,
    pub cached: usize,
    /// Includes `reasoning`.
    pub output: usize,
    pub reasoning: usize,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.prompt += more.prompt;
        self.cached += more.cached;
        self.output += more.output;
        self.reasoning += more.reasoning;
    }
}

pub struct Score {
    pub own: Candidate,
    /// Best first.
    pub top: Vec<Candidate>,
}

pub struct Candidate {
    token: Token,
    pub bytes: Vec<u8>,
    /// A prompt's first token has none.
    pub logprob: Option<f32>,
}

impl Score {
    pub fn new(tokenizer: &Tokenizer, token: Token, logprobs: Option<Logprobs>) -> Self {
        let candidate = |token, logprob: Option<f32>| Candidate {
            token,
            bytes: tokenizer.bytes(token).into(),
            logprob: logprob.map(|logprob| logprob.max(IMPOSSIBLE)),
        };
        let top = logprobs.iter().flat_map(|logprobs| &logprobs.top);
        let top = top.map(|&(token, logprob)| candidate(token, Some(logprob))).collect();
        Self { own: candidate(token, logprobs.map(|logprobs| logprobs.own)), top }
    }
}

impl Candidate {
    /// Parts of characters are spelled as OpenAI does, so that two of them never share a name.
    pub fn name(&self, as_id: bool) -> String {
        match str::from_utf8(&self.bytes) {
            Ok(text) if !as_id && !text.is_empty() => text.into(),
            Err(_) if !as_id => self.bytes.iter().fold("bytes:".into(), |name, byte| name + &format!("\\x{byte:02x}")),
            _ => format!("token_id:{}", self.token),
        }
    }
}

/// One prompt's events, collected.
pub struct Reply {
    /// No two neighbours are texts of one kind.
    pub pieces: Vec<Piece>,
    pub scores: Vec<Score>,
    pub ending: Ending,
}

impl Reply {
    /// All the reasoning, all the content and all the calls.
    pub fn parts(&self) -> (String, String, Vec<&ToolCall>) {
        let (mut reasoning, mut content, mut calls) = (String::new(), String::new(), Vec::new());
        for piece in &self.pieces {
            match piece {
                Piece::Reasoning(text) => reasoning.push_str(text),
                Piece::Content(text) => content.push_str(text),
                Piece::Call(call) => calls.push(call),
            }
        }
        (reasoning, content, calls)
    }
}

impl Piece {
    /// Adds `next` to this piece if both are texts of one kind.
    pub fn absorb(&mut self, next: &Self) -> bool {
        match (self, next) {
            (Self::Reasoning(text), Self::Reasoning(more)) | (Self::Content(text), Self::Content(more)) => {
                text.push_str(more);
                true
            }
            _ => false,
        }
    }
}
