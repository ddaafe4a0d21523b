//! Base64: the text inside it, and the blocks of it that hold something else.

use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::text::{at, forward, is_blank, is_break, is_random, margin};
use super::tokens::{is_in_base64, runs};
use super::{Folded, Found, Span};
use crate::Kind;

/// Longer than any hash, and shorter than any file.
const SHORTEST_FILE: usize = 160;

/// Adds the block that starts with `run` if it is text in which `inside` finds something. Returns how far it read.
pub(super) fn look_inside(text: &str, run: Range<usize>, inside: fn(&str) -> Vec<Span>, found: &mut Found) -> usize {
    if !starts_as_text(&text[run.clone()]) {
        return run.end;
    }
    let (block, bytes) = decode(text, run);
    if let Some(kind) = inside(&String::from_utf8_lossy(&bytes)).iter().map(|span| span.kind).min() {
        found.add(kind, block.clone());
    }
    block.end
}

/// The blocks that the patterns cannot read, such as pictures and archives, in bytes of the source.
pub fn unread(folded: &Folded) -> Vec<Span> {
    let (text, mut spans, mut read) = (folded.text(), Vec::new(), 0);
    runs(text, 0..text.len(), is_in_base64, |run| {
        if run.start < read {
            return;
        }
        let is_declared = text[..run.start].ends_with(";base64,");
        let (block, bytes) = decode(text, run.clone());
        let written = &text.as_bytes()[block.clone()];
        let is_long = || {
            written.len() >= SHORTEST_FILE
                && written.iter().any(|byte| matches!(byte, b'G'..=b'Z'))
                && (is_random(written) || written.windows(4).any(|part| part == b"AAAA"))
        };
        let is_read = || {
            starts_as_text(&text[run.clone()])
                && str::from_utf8(&bytes).is_ok_and(|inside| !inside.contains('\0') && !inside.starts_with("%PDF"))
        };
        if is_declared || is_long() && !is_read() {
            spans.push(folded.in_source(Span { start: block.start, end: block.end, kind: Kind::Encoded }));
        }
        read = block.end;
    });
    spans
}

fn starts_as_text(run: &str) -> bool {
    let mut head = [0u8; 12];
    // Three letters of ASCII start with one of these.
    run.bytes().step_by(4).take(4).all(|first| matches!(first, b'C' | b'D' | b'I'..=b'Z' | b'a'..=b'f'))
        && STANDARD_NO_PAD.decode_slice(&run[..16], &mut head).is_ok()
        && head.iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace())
}

/// The block whose first line is `line`, with the lines that it is wrapped over and its padding, and what it holds.
fn decode(text: &str, mut line: Range<usize>) -> (Range<usize>, Vec<u8>) {
    let (start, mut joined) = (line.start, text[line.clone()].to_owned());
    while matches!(line.len(), 60 | 64 | 72 | 76) && is_break(at(text, line.end)) {
        let next = forward(text, margin(text, forward(text, line.end, 2, is_break)), 16, is_blank);
        let end = forward(text, next, usize::MAX, is_in_base64);
        if end == next {
            break;
        }
        line = next..end;
        joined += &text[line.clone()];
    }
    let bytes = STANDARD_NO_PAD.decode(&joined).or_else(|_| STANDARD_NO_PAD.decode(&joined[..joined.len() / 4 * 4]));
    (start..forward(text, line.end, 2, |byte| byte == b'='), bytes.unwrap_or_default())
}
