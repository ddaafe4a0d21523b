//! The ids of recent spans of text. An agent sends its whole history with every turn, and BPE is slow.

use std::collections::HashMap;
use std::sync::Arc;

use calla_backend::Token;

/// The size of one generation: several full contexts.
const GENERATION_BYTES: usize = 16 << 20;
/// About what the map and the allocator spend on an entry.
const ENTRY_BYTES: usize = 96;

/// Two generations: when the young one is full, whatever was not used during it is dropped.
#[derive(Default)]
pub(super) struct SpanCache {
    young: HashMap<Box<str>, Arc<[Token]>>,
    old: HashMap<Box<str>, Arc<[Token]>>,
    young_bytes: usize,
}

impl SpanCache {
    pub fn get(&mut self, text: &str) -> Option<Arc<[Token]>> {
        if let Some(tokens) = self.young.get(text) {
            return Some(tokens.clone());
        }
        let tokens = self.old.remove(text)?;
        self.insert(text, tokens.clone());
        Some(tokens)
    }

    pub fn insert(&mut self, text: &str, tokens: Arc<[Token]>) {
        if self.young_bytes > GENERATION_BYTES {
            self.old = std::mem::take(&mut self.young);
            self.young_bytes = 0;
        }
        self.young_bytes += ENTRY_BYTES + text.len() + size_of_val(&*tokens);
        self.young.insert(text.into(), tokens);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_in_use_outlives_those_that_are_not() {
        let mut cache = SpanCache::default();
        cache.insert("used", [1].into());
        cache.insert("unused", [2].into());
        for round in 0..40 {
            cache.insert(&format!("{round}{}", " ".repeat(1 << 20)), [].into());
            assert_eq!(cache.get("used").as_deref(), Some(&[1][..]));
        }
        assert_eq!(cache.get("unused"), None);
    }
}
