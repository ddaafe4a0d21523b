//! The model folder: pull, verify, list and remove.
