//! Private keys in the text forms of PEM, OpenPGP and PuTTY.

use std::ops::Range;

use memchr::memmem;

use super::Found;
use super::text::{before, forward, has, is_space};
use super::tokens::is_in_base64;
use crate::Kind;

/// More than the longest key has, with its armour.
const LONGEST: usize = 32 << 10;
/// A shorter run of base64 may be a word.
const SHORTEST_LINE: usize = 16;

pub fn find(text: &str, found: &mut Found) {
    let bytes = text.as_bytes();
    let mut headers = memmem::find_iter(bytes, "BEGIN ").filter_map(|word| header(text, word)).peekable();
    while let Some(Range { start, end: body }) = headers.next() {
        let next = headers.peek().map_or(bytes.len(), |next| next.start);
        let rest = &bytes[body..next.clamp(body, body + LONGEST)];
        let dashes = body + memmem::find(rest, b"----").unwrap_or(rest.len());
        let footer = forward(text, dashes, 6, |byte| byte == b'-' || byte == b' ');
        let has_key = bytes[body..dashes]
            .split(|&byte| !is_base64(byte))
            .any(|run| run.len() >= SHORTEST_LINE && run.iter().any(u8::is_ascii_uppercase));
        if has(text, footer, "END ") && has_key {
            let title = forward(text, footer, 64, |byte| byte.is_ascii_alphanumeric() || byte == b' ');
            found.add(Kind::PrivateKey, start..forward(text, title, 5, |byte| byte == b'-'));
        } else if let Some(end) = lines(text, body) {
            found.add(Kind::PrivateKey, start..end);
        }
    }
    for label in memmem::find_iter(bytes, "Private-Lines: ") {
        let count = forward(text, label + "Private-Lines: ".len(), 4, |byte| byte.is_ascii_digit());
        if let Some(end) = lines(text, count) {
            found.add(Kind::PrivateKey, forward(text, count, 2, is_space)..end);
        }
    }
}

/// The line that opens a private key, with its dashes, if the `BEGIN` at `word` is in one.
fn header(text: &str, word: usize) -> Option<Range<usize>> {
    let begin = word.checked_sub(3 + usize::from(before(text, word, 1) == b' '))?;
    if !has(text, begin, "---") {
        return None;
    }
    let title = forward(text, begin + 3, 64, |byte| byte.is_ascii_alphanumeric() || byte == b' ');
    let body = forward(text, title, 5, |byte| byte == b'-');
    let start = begin - (1..=2).take_while(|&step| before(text, begin, step) == b'-').count();
    (text[begin..title].contains("PRIVATE KEY") && body > title).then_some(start..body)
}

/// The end of the lines of base64 after `start`, for a key that has no footer.
fn lines(text: &str, start: usize) -> Option<usize> {
    let mut end = None;
    loop {
        let line = forward(text, end.unwrap_or(start), 32, |byte| is_space(byte) || b"\"',".contains(&byte));
        let line_end = forward(text, line, usize::MAX, is_base64);
        if line_end - line < SHORTEST_LINE {
            return if text[line..line_end].ends_with('=') { end.and(Some(line_end)) } else { end };
        }
        end = Some(line_end);
    }
}

fn is_base64(byte: u8) -> bool {
    is_in_base64(byte) || byte == b'='
}
