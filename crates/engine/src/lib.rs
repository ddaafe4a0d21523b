//! Tokens in, tokens out: the scheduler and the prefix cache.
//!
//! An [`Engine`] owns a [`calla_backend::Backend`] on a thread of its own. Requests join and leave between steps,
//! and what they computed stays cached until its memory is needed.

mod cache;
mod engine;
mod generation;
mod pages;
mod request;
mod running;
mod scheduler;
mod sequence;

pub use engine::{Config, Engine, Stats};
pub use generation::{Event, Failure, Finish, Generation};
pub use request::{Constraint, Refusal, Request};
