//! Numbers that a label next to them gives away.

use std::ops::Range;

use super::labels::{Class, Label};
use super::swar::digits_end;
use super::text::{
    after_type, at, backward, before, count_digits, forward, has, is_blank, is_break, is_one_of, is_space,
};
use super::vocabulary::FILLERS;
use super::{Found, alike, credentials, further, network, numbers, phones};
use crate::Kind;

/// The most bytes between a label and its value.
const REACH: usize = 64;

pub fn find(text: &str, labels: &[Label], found: &mut Found) {
    // A label inside a value is no label, and a line is searched once for a login.
    let (mut read, mut logins_read) = (0, 0);
    for (index, label) in labels.iter().enumerate() {
        if label.start < read {
            continue;
        }
        if label.class == Class::Login {
            logins_read = if label.start < logins_read { logins_read } else { further::in_login(text, label, found) };
            continue;
        }
        let next = &labels[index + 1..];
        let end = if label.class.is_credential() {
            credentials::after(text, label, found)
        } else {
            numbers_near(text, label, next, found)
        };
        // A label right after this one looks further for both.
        let looks_further = || {
            (!label.is_vague || label.class == Class::Token)
                && next.first().is_none_or(|next| next.class != label.class || next.start > label.end + 12)
        };
        read = end.or_else(|| looks_further().then(|| further::in_passage(text, label, found))).unwrap_or(read);
    }
}

/// Takes the numbers next to `label`, and returns the end of what is its own.
fn numbers_near(text: &str, label: &Label, next: &[Label], found: &mut Found) -> Option<usize> {
    // Logs are full of these.
    if label.class == Class::Reference && at(text, label.end) == b'=' {
        found.references.push(label.end + 1 + usize::from(at(text, label.end + 1) == b'"'));
        return None;
    }
    let rival = next.iter().take(4).find(|next| !next.is_vague || next.class == Class::Reference);
    let limit = rival.map_or(text.len(), |rival| rival.start).min(label.end + REACH);
    if label.class == Class::Reference {
        found.references.extend(value_after(text, label, limit));
        return None;
    }
    let is_own = |&start: &usize| !alike::is_unrelated(text, label, start);
    match value_after(text, label, limit).filter(is_own).and_then(|start| number(text, label.class, start, found)) {
        Some(first) => Some(rest_of_list(text, label.class, first, found)),
        None if label.is_vague => None,
        None => number(text, label.class, value_before(text, label)?, found).map(|_| label.end),
    }
}

/// Takes the word at `start` and those joined to it as a value of `class`, if they can be one.
pub fn number(text: &str, class: Class, start: usize, found: &mut Found) -> Option<Range<usize>> {
    let (kind, range) = match class {
        Class::Card => (Kind::Card, start..numbers::card(text, start, |_| true)?),
        Class::Phone => (Kind::Phone, phones::labelled(text, start).filter(|_| at(text, start).is_ascii_digit())?),
        Class::Id => (Kind::NationalId, id(text, start)?),
        _ => {
            found.references.push(start);
            return None;
        }
    };
    found.add(kind, range.clone());
    Some(range)
}

/// The start of the first word with a digit after `label`, unless the label has lost its hold by then.
fn value_after(text: &str, label: &Label, limit: usize) -> Option<usize> {
    let is_capitals = !text.as_bytes()[label.start..label.end].iter().any(u8::is_ascii_lowercase);
    let mut words_left: usize = match label.class {
        Class::Reference => 0,
        _ if !label.is_vague => 6,
        Class::Phone => 2,
        _ => usize::from(is_capitals),
    };
    // `phone2` is a label, and `tel5551234567` a label and a value.
    let suffix = digits_end(text, label.end, 2);
    let mut offset = if suffix == label.end + 1 { suffix } else { label.end };
    let (mut assigned, mut last_word, mut is_introduced) = (false, label.end - label.start, true);
    while offset < limit {
        let end = forward(text, offset, 32, |byte| byte.is_ascii_alphabetic() || !byte.is_ascii());
        if at(text, end).is_ascii_digit() {
            let start = backward(text, end, end - offset, |byte| byte.is_ascii_alphabetic());
            if label.is_vague && start < end && before(text, start, 1) == b'_' {
                return None;
            }
            return (is_introduced || !label.is_vague || is_capitals).then_some(start);
        }
        if end > offset {
            let word = &text.as_bytes()[offset..end];
            // `call_id` and `phone id` are a record's key.
            if label.class == Class::Phone && is_one_of(word, &["id"]) && !has(text, label.start, "caller") {
                return None;
            }
            is_introduced = FILLERS.has(word);
            words_left = words_left.checked_sub(usize::from(!is_introduced))?;
            (offset, last_word) = (end, word.len());
            continue;
        }
        let next = at(text, offset + 1);
        match at(text, offset) {
            b':' | b'=' if next == b'=' => {}
            b':' | b'=' if assigned && !is_introduced => return None,
            b':' | b'=' => {
                (assigned, is_introduced) = (true, true);
                offset = if next == b'}' {
                    offset + 1
                } else {
                    (next == b' ').then(|| after_type(text, offset + 2)).flatten().unwrap_or(offset)
                };
            }
            b',' | b';' | b'|' | b'&' if assigned => return None,
            b'.' | b'!' if is_space(next) && last_word > 4 && before(text, offset, 1) != b'.' => return None,
            b'@' | b'}' => return None,
            // The value may be on the next line, or the line may have been wrapped.
            byte if is_break(byte) && label.class == Class::Reference => return None,
            byte if is_break(byte) => {
                let line = forward(text, offset, 16, is_space);
                let is_next = at(text, line).is_ascii_digit() || b"+(\"'-[<".contains(&at(text, line));
                let is_row = text.as_bytes()[label.end..offset].iter().any(|byte| b",;|\t".contains(byte));
                if !is_next || !is_introduced || is_row || b",;\t".contains(&before(text, label.start, 1)) && !assigned
                {
                    return None;
                }
            }
            _ => {}
        }
        offset += 1;
    }
    None
}

/// The start of the number in `555 0123 (mobile)` or `123456789 is my SSN`.
fn value_before(text: &str, label: &Label) -> Option<usize> {
    let lead = &text.as_bytes()[..label.start];
    let links = [" (", " is my ", " is his ", " is her ", " is the ", " is their ", " as my ", " as the "];
    let end = label.start - links.iter().find(|link| lead.ends_with(link.as_bytes()))?.len();
    let start = backward(text, end, 24, |byte| byte.is_ascii_digit() || b" -./()".contains(&byte));
    let start = forward(text, start, end - start, |byte| !byte.is_ascii_digit());
    (start < end && !before(text, start, 1).is_ascii_alphanumeric()).then_some(start)
}

/// Takes the further values of about the same length in `555 0123, 555 0188 or 555 0199`, and returns their end.
fn rest_of_list(text: &str, class: Class, first: Range<usize>, found: &mut Found) -> usize {
    let digits = count_digits(&text.as_bytes()[first.clone()]);
    let mut end = first.end;
    loop {
        let gap = forward(text, end, 16, |byte| is_space(byte) || b",/\"'(+".contains(&byte));
        let word = forward(text, gap, 4, |byte| byte.is_ascii_alphabetic());
        let has_link = is_one_of(&text.as_bytes()[gap..word], &["or", "and", "oder", "ou", "o"]);
        let start = if has_link { forward(text, word, 3, |byte| is_blank(byte) || b"(+".contains(&byte)) } else { gap };
        let has_comma =
            text.as_bytes()[end..gap].windows(2).any(|pair| matches!(pair, [b',' | b'/', b' ' | b'"' | b'\n']));
        let mut next = Found::default();
        match number(text, class, start, &mut next).filter(|_| has_link || has_comma) {
            Some(range) if count_digits(&text.as_bytes()[range.clone()]).abs_diff(digits) <= 2 => end = range.end,
            _ => return end,
        }
        found.spans.append(&mut next.spans);
    }
}

/// An id of any country: groups of digits and capitals.
fn id(text: &str, start: usize) -> Option<Range<usize>> {
    let word_end = |offset| forward(text, offset, 24, |byte| byte.is_ascii_alphanumeric());
    let part = |range: Range<usize>| text.as_bytes().get(range).unwrap_or_default();
    let mut end = word_end(start);
    let mut signs = end - start;
    while signs > 0 && matches!(at(text, end), b' ' | b'-' | b'.' | b'/' | b'+' | b'(') {
        let (separator, next) = (at(text, end), word_end(end + 1));
        let group = part(end + 1..next);
        let is_suffix = (1..=2).contains(&group.len())
            && group.iter().all(u8::is_ascii_uppercase)
            && (separator != b' ' || group != b"I");
        let is_apart = separator == b' '
            && (signs >= 9 && signs == end - start && group.len() > 2
                || phones::is_date(text, end + 1)
                || at(text, next) == b':');
        let is_check = group.len() == 1 && at(text, next) == b')';
        if count_digits(group) == 0 && !is_suffix && !(separator == b'-' && group == b"k")
            || is_apart
            || signs + group.len() > 20
            || separator == b'(' && !is_check
        {
            break;
        }
        (end, signs) = (next + usize::from(separator == b'('), signs + group.len());
    }
    // The capitals of `AB 12 34 56 C` and `V-12345678`.
    let prefix = backward(text, start.saturating_sub(1), 3, |byte| byte.is_ascii_uppercase());
    let has_prefix = matches!(before(text, start, 1), b' ' | b'-')
        && (2..=3).contains(&(start - prefix))
        && !before(text, prefix, 1).is_ascii_alphanumeric();
    let is_label = is_one_of(part(prefix..start.saturating_sub(1)), &["id", "no", "nr", "ni", "cf", "rg", "tc", "is"]);
    let value = part(start..end);
    let (digits, small) = (count_digits(value), value.iter().filter(|byte| byte.is_ascii_lowercase()).count());
    let is_range = matches!(value, [b'1' | b'2', b'9' | b'0', _, _, b'-' | b'/', b'1' | b'2', b'9' | b'0', _, _]);
    let is_amount =
        matches!(value, [.., b'.', _, _]) && value.iter().filter(|byte| !byte.is_ascii_digit()).count() == 1;
    let is_one_word = signs == value.len();
    let is_id = (7..=20).contains(&signs)
        && if small == 0 {
            digits >= 4 || digits >= 2 && is_one_word
        } else {
            digits >= 6 && (is_one_word || small == 1)
        };
    let is_other = value.starts_with(b"0x")
        || is_range
        || is_amount
        || alike::is_amount(text, start, b'.')
        || phones::is_date(text, start) && signs <= 8
        || network::ipv4(text, start).is_some()
        || at(text, end) == b'@';
    (is_id && !is_other && !at(text, end).is_ascii_alphanumeric())
        .then_some(if has_prefix && !is_label { prefix } else { start }..end)
}
