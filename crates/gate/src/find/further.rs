//! Values that lie some words from their label: in an answer, in markup, in a command or in a row of SQL.

use std::ops::Range;

use memchr::memmem;

use super::labels::{Class, Label};
use super::plausible::{self, Setting};
use super::text::{
    Set, at, backward, before, count_digits, forward, has, is_break, is_one_of, is_quote, is_random, is_space, is_word,
    word_before,
};
use super::vocabulary::{FILLERS, LINKS, OTHER_NAMES};
use super::{Found, alike, credentials, nearby, tables};

const REACH: usize = 96;
const LONGEST_WORD: usize = 256;
/// A value that is given to any other name belongs to that name.
const VALUE_NAMES: &[&str] = &["value", "default", "val", "content", "data", "text", "new", "old"];

/// Takes the first word within two lines of `label` that is unmistakably a value of its class. Returns how far it read.
pub fn in_passage(text: &str, label: &Label, found: &mut Found) -> usize {
    static ENDS: Set = Set::of(b" \t\n\r\x0b\"'`<>=,;|");
    let is_inside = |byte| !ENDS.has(byte) && byte < 0xe0;
    let name_end = forward(text, label.end, 32, is_word);
    let suffix = forward(text, label.end, 1, |byte| byte == b'_');
    if name_end > label.end && !FILLERS.has(&text.as_bytes()[suffix..name_end]) {
        return label.end;
    }
    if label.class.is_credential() && credentials::class_of(text, label, label.end).is_none() {
        return label.end;
    }
    let (mut start, mut breaks, mut is_answer) = (name_end, 0, false);
    // The last word so far, if there is any.
    let mut previous: Option<&[u8]> = None;
    let mut is_open = label.class.is_credential();
    // `password of the applicant:` is all one label.
    let phrase_end = forward(text, name_end, 40, |byte| byte.is_ascii_alphabetic() || byte == b' ');
    while start < text.len().min(label.end + REACH) && breaks < 2 {
        let end = forward(text, start, LONGEST_WORD, is_inside);
        let first = start + usize::from(at(text, start) == b'(');
        let last = backward(text, end, end - start, |byte| b".:)]?".contains(&byte));
        is_answer |= breaks == 0 && before(text, end, 1) == b'?';
        is_open |= is_answer || before(text, end, 1) == b'{' || at(text, end) == b'>';
        let sign = backward(text, start, 8, |byte| byte == b' ' || is_quote(byte));
        // A chat's `ann: ` names no value.
        let is_named = (before(text, sign, 1) == b'=' || before(text, sign, 1) == b':' && !is_answer)
            && sign > phrase_end + 1
            && !is_one_of(word_before(text, sign), VALUE_NAMES);
        let is_name = at(text, end) == b'=' && !b"=\"\n ".contains(&at(text, end + 1)) || before(text, end, 1) == b':';
        let word = text.as_bytes().get(first..last).unwrap_or_default();
        let is_own = || {
            let Some(previous) = previous else { return true };
            if !label.class.is_credential() {
                return !alike::is_unrelated(text, label, first);
            }
            let is_led_up_to = LINKS.has(previous) || is_answer && !alike::follows_noun(text, first);
            let is_set_off = !label.is_vague && !alike::follows_noun(text, first) && !is_break(before(text, first, 1));
            !OTHER_NAMES.has(word_before(text, first))
                && (!alike::is_plain(word) || (is_led_up_to || is_set_off) && !alike::is_astray(text, label.end..first))
        };
        if is_open
            && !word.is_empty()
            && !is_named
            && !is_name
            && is_striking(label.class, word)
            && is_own()
            && take(text, label.class, first..last, found)
        {
            return end;
        }
        if word.iter().any(u8::is_ascii_alphabetic) {
            previous = Some(if before(text, end, 1) == b':' { b"is" } else { word });
        }
        let ends_sentence = end > start + 1 && before(text, end, 1) == b'.' && before(text, end, 2) != b'.';
        if ends_sentence && !is_answer || at(text, end) == b';' {
            break;
        }
        breaks += usize::from(is_break(at(text, end)) && at(text, end) != b'\r');
        // What a question or `is` leads up to may come after an empty line.
        let leads_on = is_answer || before(text, end, 1) == b':' || end == start + 2 && has(text, start, "is");
        start = if leads_on && at(text, end) == b'\n' { forward(text, end, 4, is_break) } else { end + 1 };
    }
    label.end
}

fn take(text: &str, class: Class, word: Range<usize>, found: &mut Found) -> bool {
    if class.is_credential() {
        return plausible::take(text, class, word, Setting::Mentioned, found);
    }
    nearby::number(text, class, forward(text, word.start, 2, |byte| b"+(".contains(&byte)), found).is_some()
}

/// Whether a word stands out from prose as a value of `class` would.
fn is_striking(class: Class, value: &[u8]) -> bool {
    if !class.is_credential() {
        return count_digits(value) > 0;
    }
    let letters = value.iter().filter(|byte| byte.is_ascii_alphabetic()).count();
    let number =
        value.iter().rev().skip_while(|byte| b"!#@$".contains(byte)).take_while(|byte| byte.is_ascii_digit()).count();
    let is_striking = value.len() >= 8
        && letters >= 3
        && (is_random(value)
            || count_digits(value) > 0 && value.iter().any(|byte| b"!$%^&".contains(byte))
            || number >= 3
            || number > 0 && value.len() >= 12);
    let is_code =
        value.windows(2).any(|pair| pair == b"::") || b"-@:".contains(&value[0]) || value.starts_with(b"CVE-");
    let is_likely = if class == Class::Password { !value.contains(&b'/') } else { value.len() >= 20 };
    is_striking && is_likely && !is_code
}

/// Takes the password in `mysql -pSECRET`, `curl -u ann:SECRET` or `log in as ann / SECRET`. Returns how far it read.
pub fn in_login(text: &str, label: &Label, found: &mut Found) -> usize {
    let end = forward(text, label.end, 2 * REACH, |byte| !is_break(byte));
    let word_end = |start| forward(text, start, LONGEST_WORD, |byte| !is_space(byte) && !is_quote(byte));
    if has(text, label.start, "net user ") {
        let start = forward(text, word_end(label.end + 1), 3, |byte| byte == b' ' || is_quote(byte));
        plausible::take(text, Class::Password, start..word_end(start), Setting::Mentioned, found);
    } else if text[label.start..].starts_with("sudo -S") {
        // It reads the password from the pipe.
        let stop = backward(text, label.start, 4, |byte| b" |".contains(&byte) || is_quote(byte));
        let start = backward(text, stop, LONGEST_WORD, |byte| !is_space(byte) && !is_quote(byte));
        plausible::take(text, Class::Password, start..stop, Setting::Mentioned, found);
    }
    for space in (label.end..end).filter(|&offset| at(text, offset) == b' ' && b"-/".contains(&at(text, offset + 1))) {
        let Some(flag) =
            [" -p ", " -p", " -a ", " -w ", " / ", " -u ", " --user "].into_iter().find(|flag| has(text, space, flag))
        else {
            continue;
        };
        let quoted = forward(text, space + flag.len(), 1, is_quote);
        let mut start = quoted;
        let stop = word_end(start);
        if flag.contains('u') {
            start = forward(text, start, stop - start, |byte| byte != b':') + 1;
        }
        let stop = if is_quote(at(text, stop)) {
            stop
        } else {
            backward(text, stop, stop.saturating_sub(start), |byte| b".,)".contains(&byte))
        };
        plausible::take(text, Class::Password, start..stop, Setting::Mentioned, found);
    }
    end
}

/// Takes the values of labelled columns in `INSERT INTO t (a, b) VALUES (1, 2), (3, 4)`.
pub fn in_sql(text: &str, labels: &[Label], found: &mut Found) {
    for word in ["VALUES", "values"] {
        let mut read = 0;
        for keyword in memmem::find_iter(text.as_bytes(), word) {
            let close = backward(text, keyword, 8, is_space);
            if close <= read || before(text, close, 1) != b')' {
                continue;
            }
            let open = backward(text, close - 1, close - 1 - read, |byte| {
                is_word(byte) || is_space(byte) || b",`\"[]".contains(&byte)
            });
            let (mut columns, mut start) = (Vec::new(), open);
            for name in text.as_bytes()[open..close - 1].split(|&byte| byte == b',') {
                let end = start + name.len();
                let own = labels[labels.partition_point(|label| label.start < start)..]
                    .iter()
                    .take_while(|label| label.end <= end);
                columns.push(own.filter_map(|label| tables::class_of(text, label, end)).last());
                start = end + 1;
            }
            read = keyword + word.len();
            if columns.iter().any(Option::is_some) {
                read = rows(text, read, &columns, found);
            }
        }
    }
}

/// Reads the rows at `offset`, and returns their end.
fn rows(text: &str, mut offset: usize, columns: &[Option<Class>], found: &mut Found) -> usize {
    loop {
        offset = forward(text, offset, 32, |byte| is_space(byte) || byte == b',');
        if at(text, offset) != b'(' {
            return offset;
        }
        for class in columns {
            let start = forward(text, offset + 1, 32, is_space);
            let (cell, setting) = if at(text, start) == b'\'' {
                let mut end = forward(text, start + 1, usize::MAX, |byte| byte != b'\'');
                while at(text, end + 1) == b'\'' {
                    end = forward(text, end + 2, usize::MAX, |byte| byte != b'\'');
                }
                (start + 1..end, Setting::Literal)
            } else {
                (start..forward(text, start, 64, |byte| !b",)".contains(&byte)), Setting::Mentioned)
            };
            let cell = cell.start.min(text.len())..cell.end.min(text.len());
            match *class {
                Some(class) if class.is_credential() => _ = plausible::take(text, class, cell.clone(), setting, found),
                Some(class) => _ = tables::number(text, class, cell.clone(), found),
                None => {}
            }
            offset = forward(text, cell.end, 64, |byte| !b",)".contains(&byte));
            if at(text, offset) != b',' {
                break;
            }
        }
        offset += 1;
    }
}
