//! The `calla` command.

fn main() {}
