//! The value that follows the name of a password or a key, in config files, code, commands and sentences.

use std::ops::Range;

use super::fold::ESCAPED_BREAK;
use super::labels::{Class, Label};
use super::plausible::{Setting, is_code, take};
use super::text::{
    after_type, at, backward, before, forward, has, holds_one_of, is_blank, is_break, is_one_of, is_quote, is_space,
    is_word, last_part, margin, word_before,
};
use super::vocabulary::{ABOUT, LINKS, PUBLIC};
use super::{Found, alike};
use crate::Kind;

const LONGEST: usize = 4096;

/// Takes the value that follows `label`, and returns the end of what it read, unless the value may lie further on.
pub fn after(text: &str, label: &Label, found: &mut Found) -> Option<usize> {
    let name_end = forward(text, label.end, 32, |byte| is_word(byte) || byte == b'-');
    let Some(mut class) = class_of(text, label, name_end) else { return Some(label.end) };
    let (start, mut setting) = introduction(text, label, name_end)?;
    let is_given = setting != Setting::Mentioned && at(text, start) != b'<';
    let word = forward(text, start + usize::from(is_quote(at(text, start))), 8, |byte| byte.is_ascii_alphabetic());
    let scheme = &text.as_bytes()[backward(text, word, word - start, |byte| byte.is_ascii_alphabetic())..word];
    let value = if at(text, word) == b' ' && is_one_of(scheme, &["bearer", "basic", "token", "bot", "apikey"]) {
        (class, setting) = (Class::Secret, Setting::Mentioned);
        bare(text, word + 1, false)
    } else if let Some(value) = quoted(text, start) {
        setting = if setting == Setting::Assigned { Setting::Literal } else { setting };
        value
    } else {
        let name = backward(text, label.start, 64, |byte| is_word(byte) || b"-./:@".contains(&byte));
        let lead = backward(text, name, 40, |byte| is_blank(byte) || b"-+>#".contains(&byte));
        let line = backward(text, lead, 220, |byte| !is_break(byte));
        let starts_line = is_break(before(text, line, 1)) && margin(text, line) >= lead
            || is_one_of(word_before(text, name), &["export", "set", "env"]);
        let in_string = before(text, line, 1) == ESCAPED_BREAK || is_quote(before(text, lead, 1));
        let value = bare(text, start, starts_line && !in_string && setting == Setting::Assigned);
        let is_variable = !text.as_bytes()[label.start..label.end].iter().any(u8::is_ascii_lowercase)
            && before(text, start, 1) == b'=';
        let ends_line = is_break(at(text, forward(text, value.end, 8, is_blank)));
        let is_connection =
            before(text, start, 1) == b'=' && b";?&".contains(&before(text, label.start, 1)) || has(text, name, "--");
        if setting == Setting::Assigned
            && (is_variable || is_connection || starts_line && ends_line && !is_code(text, value.clone()))
        {
            setting = Setting::Literal;
        }
        value
    };
    let is_pin = text[label.start..label.end].eq_ignore_ascii_case("pin") && (4..=13).contains(&value.len());
    if is_pin && value.clone().all(|offset| at(text, offset).is_ascii_digit()) {
        found.add(Kind::Password, value.clone());
    }
    // `pass` and `pin` are ordinary words and names too.
    let is_doubtful = label.is_vague && class == Class::Password && !b"_-.".contains(&before(text, label.start, 1));
    let setting = if is_doubtful || setting == Setting::Literal && name_end > label.end + 2 {
        Setting::Mentioned
    } else {
        setting
    };
    // The passage is read on for what is in brackets, and past what is another matter's.
    let written = text.as_bytes().get(value.clone()).unwrap_or_default();
    if setting == Setting::Mentioned
        && (matches!(written, [b'(', .., b')']) || alike::is_plain(written) && alike::is_astray(text, name_end..start))
    {
        return None;
    }
    if is_cache_key(text, label, written) {
        return Some(value.end);
    }
    // A long value is read once, whatever it is.
    (take(text, class, value.clone(), setting, found) || value.len() > 32)
        .then_some(value.end)
        .or(is_given.then_some(label.end))
}

/// Whether a plain `key` near a cache is given two or more words and a digest, as build tools name their entries.
fn is_cache_key(text: &str, label: &Label, value: &[u8]) -> bool {
    if &text[label.start..label.end] != "key" || !is_space(before(text, label.start, 1)) {
        return false;
    }
    let mut parts = value.rsplit(|&byte| byte == b'-');
    let is_name = |part: &[u8]| part.len() <= 10 && !part.iter().all(u8::is_ascii_hexdigit);
    parts.next().is_some_and(|digest| digest.iter().all(u8::is_ascii_hexdigit))
        && parts.clone().count() >= 2
        && parts.all(is_name)
        && word_before(text, label.start).is_empty()
        && holds_one_of(&text.as_bytes()[label.start.saturating_sub(160)..label.start], &["cache"])
}

/// The class of the name that holds `label` and ends at `name_end`, if it names a secret.
pub fn class_of(text: &str, label: &Label, name_end: usize) -> Option<Class> {
    let last = alike::last_word(text, label.end..name_end);
    let more_words = text.as_bytes()[label.end..name_end].iter().filter(|byte| b"_-".contains(byte)).count();
    let is_about = more_words > 2 || ABOUT.has(last);
    let first = word_before(text, label.start);
    let is_public = match label.class {
        Class::Token => {
            // The word must be a part of the name, and not the value of the field before.
            (1..=2).any(|back| before(text, label.start, back).is_ascii_alphabetic())
                && !b",;".contains(&before(text, label.start, 1))
                && (PUBLIC.has(first) || PUBLIC.has(last_part(first)))
                || is_one_of(last, &["sha", "md", "hash", "digest"])
                || has(text, label.start, "key")
                    && is_one_of(first, &["for", "from", "with"])
                    && holds_one_of(
                        &text.as_bytes()[backward(text, label.start, 40, |byte| !is_break(byte))..label.start],
                        &["cache"],
                    )
        }
        // Kubernetes refers to a secret by its name.
        Class::Secret => {
            has(text, label.start, "secret")
                && label.end == label.start + 6
                && is_one_of(last_part(first), &["existing", "pull"])
        }
        _ => false,
    };
    (!is_about && !is_public).then_some(label.class)
}

/// Where the value after a name starts.
fn introduction(text: &str, label: &Label, name_end: usize) -> Option<(usize, Setting)> {
    let blanks = |offset| forward(text, offset, 40, is_blank);
    let closed = forward(text, name_end, 3, |byte| is_quote(byte) || b"]*#".contains(&byte));
    let sign = blanks(closed);
    let assigned = |offset| Some((blanks(offset), Setting::Assigned));
    match [at(text, sign), at(text, sign + 1)] {
        [b':', b':'] => None,
        [b'=', b'>' | b'='] | [b':' | b'?', b'='] if is_space(at(text, sign + 2)) || is_quote(at(text, sign + 2)) => {
            assigned(sign + 2)
        }
        [b':', b'*'] if has(text, sign, ":** ") => assigned(sign + 3),
        [b':', b'}'] => assigned(sign + 2),
        [b')', b':'] if at(text, sign + 2) == b' ' => Some((blanks(sign + 2), Setting::Mentioned)),
        [b':', _] => {
            // A type may come first, or the value may be on the next line.
            let start = blanks(sign + 1);
            if let Some(equals) = after_type(text, start) {
                return assigned(equals + 1);
            }
            let next = forward(text, start + usize::from(b"|>".contains(&at(text, start))), 40, is_space);
            if is_break(at(text, start)) || is_break(at(text, start + 1)) {
                Some((next, Setting::Mentioned))
            } else {
                assigned(start)
            }
        }
        [b'=', _] => assigned(sign + 1),
        [b'>', _] if sign == closed && before(text, label.start, 1) != b'/' => Some((sign + 1, Setting::Literal)),
        [b'(', quote] if sign == name_end && is_quote(quote) => Some((sign + 1, Setting::Mentioned)),
        [b',', _] if closed > name_end && is_quote(at(text, blanks(sign + 1))) => {
            Some((blanks(sign + 1), Setting::Mentioned))
        }
        [b',' | b';' | b'|', _] if sign == name_end && !is_blank(at(text, sign + 1)) || at(text, sign) == b'|' => {
            Some((blanks(sign + 1), Setting::Mentioned))
        }
        _ => {
            // A name and a value as two fields, as in Kubernetes and XML.
            let field = forward(text, closed, 40, |byte| is_space(byte) || b",\"".contains(&byte));
            if has(text, field, "value") {
                let sign = forward(text, field + 5, 1, is_quote);
                return b":=".contains(&at(text, sign)).then(|| (blanks(sign + 1), Setting::Assigned));
            }
            sentence(text, label, sign).filter(|&start| start > name_end).map(|start| (start, Setting::Mentioned))
        }
    }
}

/// The start of the value in `password hunter2` and `the password for the router is hunter2`.
fn sentence(text: &str, label: &Label, first: usize) -> Option<usize> {
    let (mut start, mut value) = (first, None);
    for _ in 0..if label.is_vague { 2 } else { 7 } {
        if let Some(link) = ["是", "为", "は"].iter().find(|link| has(text, start, link)) {
            return Some(forward(text, start + link.len(), 2, |byte| b": ".contains(&byte)));
        }
        let end =
            forward(text, start, 24, |byte| byte.is_ascii_alphabetic() || !byte.is_ascii() || b"-'".contains(&byte));
        let has_colon = at(text, end) == b':';
        if end == start || is_quote(at(text, start)) || at(text, end + usize::from(has_colon)) != b' ' {
            return if start == first || value == Some(start) { Some(start) } else { value };
        }
        let is_link = has_colon || LINKS.has(&text.as_bytes()[start..end]);
        start = end + 1 + usize::from(has_colon);
        value = is_link.then_some(start).or(value);
    }
    value
}

/// The inside of the string at `start`. A quote ends it only before a sign that can follow a string.
fn quoted(text: &str, start: usize) -> Option<Range<usize>> {
    let start = start + usize::from(b"bru".contains(&at(text, start)) && is_quote(at(text, start + 1)));
    let quote = Some(at(text, start)).filter(|&byte| is_quote(byte))?;
    let first = forward(text, start, 3, |byte| byte == quote);
    let mut end = first;
    while end < first + LONGEST && !matches!(at(text, end), b'\n' | b'\r') {
        let next = at(text, end + 1);
        if at(text, end) == quote
            && (is_space(next) || is_quote(next) || !next.is_ascii() || b",;.:)]}>/|".contains(&next))
        {
            break;
        }
        end += 1;
    }
    let is_empty = first == start + 2 && !at(text, first).is_ascii_alphanumeric();
    Some(if is_empty { first..first } else { first..end })
}

/// The value at `start` that no quotes bound. On a line of its own it may hold any sign.
fn bare(text: &str, start: usize, has_line: bool) -> Range<usize> {
    let is_inside = |byte| match has_line {
        true => !is_space(byte) || byte == ESCAPED_BREAK,
        false => !is_space(byte) && !is_quote(byte) && byte != b'<' && byte < 0xe0,
    };
    // The next field of a query or a connection string.
    let starts_field = |sign: usize| {
        let name = || forward(text, sign + 1, 24, |byte| byte.is_ascii_alphabetic() || b"_ ".contains(&byte));
        b"&;,".contains(&at(text, sign)) && name() > sign + 1 && at(text, name()) == b'='
    };
    let end =
        (start..start + LONGEST).find(|&end| !is_inside(at(text, end)) || starts_field(end)).unwrap_or(start + LONGEST);
    let is_opened = (start..end).any(|offset| b"([{".contains(&at(text, offset)));
    let is_closing =
        |byte| b",;".contains(&byte) || !has_line && (b".:".contains(&byte) || !is_opened && b")]}".contains(&byte));
    start..backward(text, end.min(text.len()), end - start, is_closing).max(start)
}
