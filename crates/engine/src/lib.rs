//! Tokens in, tokens out: the scheduler and the prefix cache.
