//! The patterns. Each is one pass over the folded text that looks only a bounded way around a candidate, so the time
//! is linear in the size whatever the text.

mod alike;
mod blocks;
mod checksums;
mod credentials;
mod encoded;
mod fold;
mod further;
mod iban;
mod ids;
mod labels;
mod lexicon;
mod nearby;
mod network;
mod numbers;
mod phones;
mod plausible;
mod private_keys;
mod rows;
mod shapes;
mod swar;
mod tables;
mod terms;
mod text;
mod tokens;
mod vocabulary;
mod words;

use std::ops::Range;

pub use self::encoded::unread;
pub use self::fold::Folded;
pub use self::terms::Terms;
use crate::Kind;

/// A finding in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub start: usize,
    pub end: usize,
    pub kind: Kind,
}

/// What the patterns have seen so far.
#[derive(Default)]
struct Found {
    spans: Vec<Span>,
    /// Numbers with a likely form and no label. They give way to any other finding, and to `references`.
    guesses: Vec<Span>,
    /// Where values start that a label calls something harmless, such as an order's number.
    references: Vec<usize>,
}

impl Found {
    fn add(&mut self, kind: Kind, Range { start, end }: Range<usize>) {
        self.spans.push(Span { start, end, kind });
    }

    fn guess(&mut self, kind: Kind, Range { start, end }: Range<usize>) {
        self.guesses.push(Span { start, end, kind });
    }

    fn settle(self) -> Vec<Span> {
        let Self { mut spans, mut guesses, mut references } = self;
        merge(&mut spans);
        if guesses.is_empty() {
            return spans;
        }
        references.sort();
        guesses.retain(|guess| {
            let next = spans.get(spans.partition_point(|span| span.end < guess.end));
            next.is_none_or(|span| span.start > guess.start) && references.binary_search(&guess.start).is_err()
        });
        spans.append(&mut guesses);
        spans
    }
}

/// What the patterns find in `source`, in its bytes and in no order.
pub fn patterns(source: &str, folded: &Folded) -> Vec<Span> {
    let mut spans = in_folded(folded.text(), Some(|decoded| in_folded(decoded, None)));
    // Plain ASCII needs no mending, which would fetch each finding from memory again.
    if !(folded.is_unchanged() && source.is_ascii()) {
        spans.iter_mut().for_each(|span| *span = folded.in_source(*span));
    }
    debug_assert!(spans.iter().all(|span| span.end <= source.len()));
    // Folding `%2F` or `%20` would cut a URL's password in two.
    if folded.text().len() != source.len() {
        let mut found = Found::default();
        network::url_passwords(source, &mut found);
        let in_password = |offset| {
            let next = found.spans.get(found.spans.partition_point(|password| password.end <= offset));
            next.is_some_and(|password| password.start <= offset)
        };
        spans.retain(|span| span.kind != Kind::Email || !in_password(span.start));
        spans.append(&mut found.spans);
    }
    spans
}

fn in_folded(text: &str, in_base64: Option<fn(&str) -> Vec<Span>>) -> Vec<Span> {
    let mut found = Found::default();
    numbers::find(text, &mut found);
    let numbers = std::mem::take(&mut found.spans);
    network::url_passwords(text, &mut found);
    network::emails(text, &mut found);
    network::ipv6(text, &mut found);
    private_keys::find(text, &mut found);
    tokens::find(text, in_base64, &mut found);
    let labels = labels::find(text);
    nearby::find(text, &labels, &mut found);
    tables::find(text, &labels, &numbers, &mut found);
    further::in_sql(text, &labels, &mut found);
    found.spans.extend(numbers);
    found.settle()
}

/// Sorts the spans and joins those that overlap, so that masking leaves no part of either.
pub fn merge(spans: &mut Vec<Span>) {
    spans.retain(|span| span.start < span.end);
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            (kept.end, kept.kind) = (kept.end.max(next.end), kept.kind.min(next.kind));
        }
        overlaps
    });
}
