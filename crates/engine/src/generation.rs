//! The events of one request, as its caller reads them.

use calla_backend::{Logprobs, Token};
use tokio::sync::mpsc::UnboundedReceiver;

/// What happens to a request, in the order of the variants. Exactly one `Finished` or `Failed` ends it.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    /// The request has left the queue.
    Started {
        /// How many of the prompt's tokens the cache supplied.
        cached_tokens: usize,
    },
    /// The scores of the next few prompt tokens, if asked for. The prompt's first token has none.
    PromptScores(Vec<Logprobs>),
    /// A generated token.
    Token {
        /// Its id.
        token: Token,
        /// Present if [`crate::Request::top_logprobs`] was.
        logprobs: Option<Logprobs>,
        /// Whether it is a stop token, which counts as output but is no part of the text.
        is_stop: bool,
    },
    /// The output is complete.
    Finished(Finish),
    /// The output ends early.
    Failed(Failure),
}

/// Why an output ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finish {
    /// A stop token was drawn.
    Stop,
    /// It reached [`crate::Request::max_tokens`] or the end of the context.
    Length,
}

/// Why a queued request did not finish.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// A step that it was part of failed, or the device did.
    #[error("{0}")]
    Step(String),
    /// Its [`crate::Constraint`] gave an error, or allowed no token.
    #[error("the output could not be kept to its format: {0}")]
    Constraint(String),
    /// The engine was dropped.
    #[error("the engine stopped before the answer was complete")]
    Stopped,
}

/// A queued or running request. Dropping it cancels the request before the next step.
///
/// Unread events pile up here, so a slow reader never holds back the engine.
#[derive(Debug)]
pub struct Generation {
    events: UnboundedReceiver<Event>,
    ended: bool,
}

impl Generation {
    pub(crate) fn new(events: UnboundedReceiver<Event>) -> Self {
        Self { events, ended: false }
    }

    /// The next event, or `None` after the last. No event is lost if the future is dropped.
    pub async fn recv(&mut self) -> Option<Event> {
        let event = self.events.recv().await;
        self.deliver(event)
    }

    /// [`Self::recv`] for a thread that is not running async code.
    pub fn blocking_recv(&mut self) -> Option<Event> {
        let event = self.events.blocking_recv();
        self.deliver(event)
    }

    fn deliver(&mut self, event: Option<Event>) -> Option<Event> {
        if self.ended {
            return None;
        }
        let event = event.unwrap_or(Event::Failed(Failure::Stopped));
        self.ended = matches!(event, Event::Finished(_) | Event::Failed(_));
        Some(event)
    }
}
