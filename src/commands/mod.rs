//! One module for each command, with its `Args` and its `run`.

pub mod bench;
pub mod doctor;
pub mod list;
pub mod pull;
pub mod rm;
pub mod run;
pub mod serve;
