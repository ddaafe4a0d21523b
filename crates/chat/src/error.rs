//! What can go wrong between a conversation and its tokens.

use calla_model::LoadError;

/// The result of this crate's functions.
pub type Result<T> = std::result::Result<T, Error>;

/// A bad checkpoint or a bad request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A file of the checkpoint is missing or damaged.
    #[error("{0}")]
    File(String),
    /// A base model was asked to chat.
    #[error(
        "this model has no chat template, so it can only continue raw text\n\
         Use `/v1/completions`, or choose the model's instruct version."
    )]
    NoTemplate,
    /// The request contradicts itself, or asks for what the model cannot do.
    #[error("{0}")]
    Invalid(String),
    /// The template refused the conversation, or went past a limit.
    #[error("the model's chat template cannot render this conversation: {0}")]
    Template(String),
    /// A response format or a strict tool cannot be compiled.
    #[error("this schema cannot be enforced: {0}")]
    Schema(String),
    /// The prompt does not fit.
    #[error("prompt is too long: {tokens} tokens > {limit} maximum")]
    TooLong {
        /// The prompt's length. Far past the limit, it is estimated from the part that was read.
        tokens: usize,
        /// The most that were allowed.
        limit: usize,
    },
    /// A grammar failed in the middle of a reply.
    #[error("the reply's grammar failed: {0}")]
    Grammar(String),
}

impl Error {
    /// Whether the caller must change the request, as opposed to a fault of the server's.
    pub fn is_bad_request(&self) -> bool {
        !matches!(self, Self::File(_) | Self::Grammar(_))
    }
}

impl From<LoadError> for Error {
    fn from(error: LoadError) -> Self {
        Self::File(error.to_string())
    }
}
