//! Small steps through text, which the patterns share. An offset outside the text reads as a line's end.

use std::ops::Range;

use super::fold::ESCAPED_BREAK;
use super::swar::digits_end;

/// A set of bytes that takes one look-up to ask, where a chain of comparisons would be mispredicted.
pub struct Set([bool; 256]);

impl Set {
    pub const fn of(bytes: &[u8]) -> Self {
        let (mut set, mut index) = ([false; 256], 0);
        while index < bytes.len() {
            set[bytes[index] as usize] = true;
            index += 1;
        }
        Self(set)
    }

    /// ASCII's letters and digits, and `signs`.
    pub const fn alphanumeric_and(signs: &[u8]) -> Self {
        let (Self(mut set), mut index) = (Self::of(signs), 0);
        while index < 256 {
            set[index] |= (index as u8).is_ascii_alphanumeric();
            index += 1;
        }
        Self(set)
    }

    pub fn has(&self, byte: u8) -> bool {
        self.0[usize::from(byte)]
    }
}

/// One of ASCII's letters, told with no branch.
pub fn is_letter(byte: u8) -> bool {
    (byte | 0x20).wrapping_sub(b'a') < 26
}

pub fn is_alphanumeric(byte: u8) -> bool {
    const { &Set::alphanumeric_and(b"") }.has(byte)
}

pub fn at(text: &str, offset: usize) -> u8 {
    text.as_bytes().get(offset).copied().unwrap_or(b'\n')
}

/// The byte `distance` before `offset`.
pub fn before(text: &str, offset: usize, distance: usize) -> u8 {
    at(text, offset.wrapping_sub(distance))
}

/// The end of the run of at most `limit` accepted bytes that starts at `start`.
#[inline]
pub fn forward(text: &str, start: usize, limit: usize, accept: impl Fn(u8) -> bool) -> usize {
    let (mut end, last) = (start, start.saturating_add(limit).min(text.len()));
    while end < last && accept(text.as_bytes()[end]) {
        end += 1;
    }
    end
}

/// The start of the run of at most `limit` accepted bytes that ends at `end`.
#[inline]
pub fn backward(text: &str, end: usize, limit: usize, accept: impl Fn(u8) -> bool) -> usize {
    let (mut lead, first) = (&text.as_bytes()[..end], end.saturating_sub(limit));
    while let [rest @ .., byte] = lead
        && lead.len() > first
        && accept(*byte)
    {
        lead = rest;
    }
    lead.len()
}

/// Whether `word` is at `offset`, in any case.
pub fn has(text: &str, offset: usize, word: &str) -> bool {
    text.as_bytes().get(offset..offset + word.len()).is_some_and(|bytes| bytes.eq_ignore_ascii_case(word.as_bytes()))
}

/// The end of what `cat -n`, `grep -n` and their like put before the line at `start`, or `start`.
pub fn margin(text: &str, start: usize) -> usize {
    let digits = forward(text, start, 8, |byte| byte == b' ');
    let end = digits_end(text, digits, 8);
    if let Some(sign) = ["\t", "→", ":", "|", " | ", " │ "].iter().find(|sign| end > digits && has(text, end, sign))
    {
        return end + sign.len();
    }
    let path = forward(text, start, 200, |byte| const { &Set::alphanumeric_and(b"_./\\-") }.has(byte));
    if at(text, path) != b':' {
        return start;
    }
    let end = digits_end(text, path + 1, 8);
    if end > path + 1 && at(text, end) == b':' { end + 1 } else { start }
}

/// The word that ends at `offset` or a little punctuation before it.
pub fn word_before(text: &str, offset: usize) -> &[u8] {
    let end = backward(text, offset, 5, |byte| byte.is_ascii() && !byte.is_ascii_alphanumeric() && !is_break(byte));
    &text.as_bytes()[backward(text, end, 24, |byte| byte.is_ascii_alphabetic())..end]
}

/// The `=` that follows, if a type starts at `start`, as in `let pin: &str = `.
pub fn after_type(text: &str, start: usize) -> Option<usize> {
    let end = forward(text, start, 16, |byte| byte.is_ascii_alphabetic() || b"&?".contains(&byte));
    Some(forward(text, end, 40, is_blank)).filter(|&equals| equals > start && has(text, equals, "= "))
}

/// The last part of a name in camel case.
pub fn last_part(word: &[u8]) -> &[u8] {
    let joint = word.windows(2).rposition(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    &word[joint.map_or(0, |joint| joint + 1)..]
}

/// Whether `word`, in any case, is one of `list`, which is in small letters.
#[inline(always)]
pub fn is_one_of(word: &[u8], list: &[&str]) -> bool {
    let Some(first) = word.first().map(u8::to_ascii_lowercase) else { return false };
    list.iter().any(|listed| {
        listed.len() == word.len() && listed.as_bytes()[0] == first && word.eq_ignore_ascii_case(listed.as_bytes())
    })
}

/// Whether one of `list` is anywhere in `value`, in any case.
pub fn holds_one_of(value: &[u8], list: &[&str]) -> bool {
    (0..value.len()).any(|start| {
        let first = value[start].to_ascii_lowercase();
        let starts =
            |word: &[u8]| value.get(start..start + word.len()).is_some_and(|part| part.eq_ignore_ascii_case(word));
        list.iter().any(|word| word.as_bytes()[0] == first && starts(word.as_bytes()))
    })
}

pub fn is_break(byte: u8) -> bool {
    matches!(byte, b'\n' | b'\r' | ESCAPED_BREAK)
}

pub fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t')
}

pub fn is_space(byte: u8) -> bool {
    is_blank(byte) || is_break(byte)
}

pub fn is_quote(byte: u8) -> bool {
    matches!(byte, b'"' | b'\'' | b'`')
}

pub fn is_word(byte: u8) -> bool {
    const { &Set::alphanumeric_and(b"_") }.has(byte)
}

/// A letter of a script that puts spaces between its words.
pub fn is_spaced_letter(letter: char) -> bool {
    letter.is_alphabetic() && (letter < '\u{800}' || ('\u{1e00}'..'\u{2000}').contains(&letter))
}

/// The number that a few digits make.
pub fn value_of(text: &str, digits: Range<usize>) -> u32 {
    digits.fold(0, |sum, offset| sum * 10 + u32::from(at(text, offset) & 0xf))
}

pub fn count_digits(value: &[u8]) -> usize {
    value.iter().filter(|byte| byte.is_ascii_digit()).count()
}

/// Whether `value` looks drawn at random, as words joined into a name do not: its runs of one class of character are
/// short.
pub fn is_random(value: &[u8]) -> bool {
    let is_change = |pair: &&[u8]| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
    };
    let parts = value.split(|byte| !byte.is_ascii_alphanumeric());
    let changes = parts.clone().map(|part| part.windows(2).filter(is_change).count());
    let longest_run = 5 + count_digits(value).div_ceil(2).min(2);
    let in_words: usize = value.split(|byte| !byte.is_ascii_lowercase()).map(<[u8]>::len).filter(|&run| run >= 3).sum();
    changes.clone().any(|count| count >= 3)
        && changes.sum::<usize>() * longest_run >= parts.map(|part| part.len().saturating_sub(1)).sum()
        && (in_words * 5 <= value.len() * 3 || !value.iter().any(u8::is_ascii_uppercase))
}
