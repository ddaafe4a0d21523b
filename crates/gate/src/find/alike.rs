//! Look-alikes: what has the form of a finding, or stands near a label, and is something else.
//!
//! A label right before its value is believed. One that is some words away is doubted: the value must then have no
//! everyday form, or the words must lead up to it.

use std::ops::Range;

use super::labels::{Class, Label};
use super::swar::digits_end;
use super::text::{at, backward, before, forward, has, is_break, is_one_of, is_quote, is_word, last_part, word_before};
use super::vocabulary::{ABOUT, FILLERS, LINKS, OF_VERSIONS, TOPICS};

fn words(text: &str, range: Range<usize>) -> impl Iterator<Item = &[u8]> {
    let bytes = text.as_bytes().get(range).unwrap_or_default();
    bytes.split(|byte| byte.is_ascii() && !byte.is_ascii_alphabetic()).filter(|word| !word.is_empty())
}

/// Whether the words between a label and a value have turned to something else, as in `password policy` and `card reader`.
fn changes_topic(text: &str, gap: Range<usize>) -> bool {
    before(text, backward(text, gap.end, 2, |byte| byte == b' '), 1) != b':'
        && words(text, gap).any(|word| TOPICS.has(word))
}

/// Whether the word after `gap` is no secret's value, but another matter's or the name of who got the secret.
pub fn is_astray(text: &str, gap: Range<usize>) -> bool {
    let lead = text.as_bytes().get(gap.clone()).unwrap_or_default();
    ["sent to ", "ailed to ", "signed to ", "issued to ", "belongs to "]
        .iter()
        .any(|phrase| lead.ends_with(phrase.as_bytes()))
        || changes_topic(text, gap)
}

/// The last word of `name`, less any digits after it.
pub fn last_word(text: &str, name: Range<usize>) -> &[u8] {
    let end = backward(text, name.end, name.len(), |byte| byte.is_ascii_digit());
    last_part(&text.as_bytes()[backward(text, end, end - name.start, |byte| byte.is_ascii_alphabetic())..end])
}

/// Whether what follows a number's label makes it the name of something about that number, as in `phone_verified`.
pub fn is_about(text: &str, rest: Range<usize>) -> bool {
    let word = last_word(text, rest);
    ABOUT.has(word) && !is_one_of(word, &["id", "ids"])
}

/// Whether a word comes right before `start` that does not lead up to a value, and so is that value's own name.
pub fn follows_noun(text: &str, start: usize) -> bool {
    let word = word_before(text, start);
    before(text, start, 1) == b' '
        && before(text, start, 2).is_ascii_alphabetic()
        && !matches!(before(text, start, word.len() + 2), b'-' | b'\'' | 0x80..)
        && !LINKS.has(word)
}

/// Whether the number at `start` is not the one that `label` names.
pub fn is_unrelated(text: &str, label: &Label, start: usize) -> bool {
    let (gap, word) = (label.end..start, word_before(text, start));
    let distance = words(text, gap.clone()).filter(|word| !FILLERS.has(word)).count();
    let end = digits_end(text, start, 16);
    let is_timestamp =
        matches!(end - start, 10 | 13) && at(text, start) == b'1' && matches!(at(text, start + 1), b'4'..=b'9');
    let follows_state = word.len() == 2 && word.iter().all(u8::is_ascii_uppercase) && before(text, start, 5) == b',';
    let is_programs =
        || is_one_of(word_before(text, label.start), &["api", "rpc", "system", "function", "method", "tool"]);
    if label.class != Class::Card && is_about(text, label.end..forward(text, label.end, gap.len(), is_word))
        || label.is_vague && (is_timestamp && is_one_of(word, &["at"]) || is_programs())
        || follows_state && end - start == 5
    {
        return true;
    }
    if distance == 0 {
        return false;
    }
    let second = digits_end(text, end + 1, 16);
    let has_two_groups = second > end + 1 && !at(text, second + 1).is_ascii_digit();
    let is_fraction = has_two_groups && at(text, end) == b'.' && end - start <= 3 && at(text, start) != b'0';
    let is_postcode = has_two_groups && at(text, end) == b'-' && [end - start, second - end] == [5, 5];
    let is_code = before(text, start, 1) == b'-' && before(text, start, 2).is_ascii_uppercase() && word.len() >= 2;
    let has_name = word.len() >= 4 && follows_noun(text, start) && !FILLERS.has(word) || before(text, start, 1) == b'#';
    (is_timestamp || is_fraction || is_postcode)
        && !LINKS.has(word)
        && before(text, start, 2) != b':'
        && !is_quote(before(text, start, 1))
        || is_code && (distance >= 2 || label.class == Class::Phone && word.len() > 2)
        || has_name && distance >= 2
        || changes_topic(text, gap)
}

/// Whether `value` may be a hash, a UUID, a ticket's code or a user's name: it has one case, and no unusual sign.
pub fn is_plain(value: &[u8]) -> bool {
    value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:#/".contains(byte))
        && !(value.iter().any(u8::is_ascii_lowercase) && value.iter().any(u8::is_ascii_uppercase))
}

/// Whether `value` is a hardware address or a fingerprint, a version, a measure, or a constant of a program.
pub fn is_technical(value: &[u8]) -> bool {
    let is_pairs = |sign: u8| {
        value.len() >= 17
            && value.split(|&byte| byte == sign).all(|pair| pair.len() == 2 && pair.iter().all(u8::is_ascii_hexdigit))
    };
    let is_number = |part: &[u8]| (1..=5).contains(&part.len()) && part.iter().all(u8::is_ascii_digit);
    // As in `v1`, `pkg-1` and `Chrome/120`. A name that runs into its digits is how people make passwords.
    let is_major = |first: &[u8]| {
        let last = first.rsplit(|byte| b"-/@=^~:_".contains(byte)).next().unwrap_or(first);
        is_number(last.strip_prefix(b"v").unwrap_or(last))
    };
    let mut parts = value.split(|&byte| byte == b'.');
    let is_version = parts.next().is_some_and(is_major)
        && parts.next().is_some_and(is_number)
        && parts.next().is_some_and(|third| third.first().is_some_and(u8::is_ascii_digit));
    let unit = &value[value.iter().take_while(|byte| byte.is_ascii_digit() || b".,-".contains(byte)).count()..];
    let is_measure = unit.len() < value.len()
        && is_one_of(
            unit,
            &[
                "bit",
                "bits",
                "byte",
                "bytes",
                "day",
                "days",
                "hours",
                "min",
                "minutes",
                "ms",
                "character",
                "characters",
                "chars",
                "digit",
                "digits",
            ],
        );
    let is_constant = value.iter().filter(|&&byte| byte == b'_').count() >= 2
        && value.iter().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || b"_,;".contains(byte))
        && value.split(|&byte| byte == b'_').all(|part| part.len() <= 14);
    is_pairs(b':') || is_pairs(b'-') || is_version || is_measure || is_constant
}

/// Whether a sum with two decimals after `point` starts at `start`, as `58 682 594.46` does.
pub fn is_amount(text: &str, start: usize, point: u8) -> bool {
    let mut end = digits_end(text, start, 4);
    let (is_grouped, sign) = (end - start <= 3 && at(text, start) != b'0', at(text, end));
    for _ in 0..4 {
        if is_grouped
            && sign != point
            && b" .".contains(&sign)
            && at(text, end) == sign
            && digits_end(text, end + 1, 4) == end + 4
        {
            end += 4;
        }
    }
    end > start + 4
        && at(text, end) == point
        && digits_end(text, end + 1, 3) == end + 3
        && !(b".,-".contains(&at(text, end + 3)) && at(text, end + 4).is_ascii_digit())
}

/// The end of the date and time at `start`, if they are written as logs write them.
#[inline]
pub fn timestamp_end(text: &str, start: usize) -> Option<usize> {
    let &[b'1' | b'2', _, _, _, b'-', b'0' | b'1', _, b'-', b'0'..=b'3', _, b'T' | b' ', b'0'..=b'2', _, b':', _, _] =
        text.as_bytes().get(start..)?.first_chunk::<16>()?
    else {
        return None;
    };
    let minutes = digits_end(text, start + 14, 2);
    let has_seconds = at(text, minutes) == b':' && digits_end(text, minutes + 1, 3) == minutes + 3;
    Some(if has_seconds { minutes + 3 } else { minutes })
}

/// Whether the unquoted number at `start` is a record's key, as in `"id": 7`, `rowId: 7` and `job_id=7`.
pub fn is_record_key(text: &str, start: usize) -> bool {
    let sign = backward(text, start, 2, |byte| byte == b' ');
    let word = word_before(text, start);
    b":=".contains(&before(text, sign, 1)) && word != b"ID" && is_one_of(last_part(word), &["id", "pk", "ts"])
}

/// Whether the words near `number` on its line are about software.
pub fn is_among_versions(text: &str, number: Range<usize>) -> bool {
    let start = backward(text, number.start, 48, |byte| !is_break(byte));
    let end = forward(text, number.end, 20, |byte| !is_break(byte));
    words(text, start..end).any(|word| OF_VERSIONS.has_start_of(word))
        || ["-rc", "-beta", "-alpha", "-dev", "-snapshot", "+"].iter().any(|suffix| has(text, number.end, suffix))
}
