//! Whether a value can be a secret.
//!
//! The hard part is to tell `password = hunter2` from `password = form.password`. How a value is introduced sets how
//! much it must look like a secret.

use std::ops::Range;

use super::labels::Class;
use super::text::{at, before, count_digits, forward, has, holds_one_of, is_blank, is_one_of, is_random, is_word};
use super::{Found, alike, phones};
use crate::Kind;

/// What code and examples put where a secret would be.
const NOT_VALUES: &[&str] = &[
    "none",
    "null",
    "nil",
    "true",
    "false",
    "undefined",
    "yes",
    "required",
    "optional",
    "string",
    "text",
    "bytes",
    "bool",
    "boolean",
    "number",
    "integer",
    "varchar",
    "empty",
    "default",
    "value",
    "hidden",
    "unset",
    "todo",
    "unknown",
    "enabled",
    "disabled",
    "include",
    "omit",
    "same-origin",
    "prompt",
    "await",
    "lambda",
    "function",
    "self",
    "this",
    "object",
    "invalid",
    "incorrect",
    "wrong",
    "expired",
    "missing",
    "changed",
    "unchanged",
    "updated",
    "filtered",
    "masked",
    "removed",
    "omitted",
    "encrypted",
    "sensitive",
    "files",
    "compat",
    "valid",
    "revoked",
    "rotated",
    "present",
    "configured",
];
const LABEL_WORDS: &[&str] = &[
    "password",
    "passwd",
    "passphrase",
    "pwd",
    "secret",
    "token",
    "key",
    "credential",
    "auth",
    "passwort",
    "kennwort",
    "wachtwoord",
    "senha",
];
/// These make a quoted phrase a message about a password.
const PROSE: &[&str] = &["pass", "the ", " is ", " to ", "not ", " be ", " at ", "charact"];

/// How a value is introduced.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setting {
    /// As a quoted string, a cell or a config file's value. It cannot be code.
    Literal,
    /// After `=` or `:`, where it may be code.
    Assigned,
    /// In a sentence, where the next word may be any word.
    Mentioned,
}

/// Adds `value` if it can be a secret of `class`.
pub fn take(text: &str, class: Class, range: Range<usize>, setting: Setting, found: &mut Found) -> bool {
    let Some(value) = text.as_bytes().get(range.clone()).filter(|value| value.len() >= 4) else { return false };
    let (digits, spaces) = (count_digits(value), value.iter().filter(|&&byte| is_blank(byte)).count());
    let has_letter = value.iter().any(u8::is_ascii_alphabetic);
    // Stars around a word are Markdown's.
    let has_sign = value[..value.len() - 1].iter().any(|byte| b"!@#$%^&+?~".contains(byte))
        || value[2..value.len() - 2].contains(&b'*');
    let is_mixed = has_letter && (digits > 0 || has_sign) && spaces == 0;
    let is_token = || {
        value.len() >= 16
            && is_random(value)
            && value.iter().all(|&byte| is_word(byte) || b"-.+/=~:|%!*$".contains(&byte))
    };
    let is_secret = match (class, setting) {
        (Class::Token, _) | (Class::Secret, Setting::Mentioned) => {
            is_token() && (class == Class::Secret || setting != Setting::Mentioned || value.len() >= 20)
        }
        (Class::Secret, Setting::Literal) => {
            !is_name(value) && (is_token() || spaces == 0 && value.len() >= if is_mixed { 8 } else { 12 })
        }
        (Class::Secret, _) => {
            is_token() && !is_name(value)
                || !value.ends_with(b"()")
                    && value.len() >= 8
                    && is_mixed
                    && !is_name(value)
                    && !is_code(text, range.clone())
        }
        (_, Setting::Literal) if spaces > 0 => {
            (digits > 0 || spaces >= 2 && value.iter().all(|&byte| byte.is_ascii_lowercase() || byte == b' '))
                && spaces < 8
                && !holds_one_of(value, PROSE)
        }
        (_, Setting::Literal) => !is_name(value) && (value.is_ascii() || digits > 0),
        (_, Setting::Assigned) => {
            (is_mixed || digits == value.len() || is_random(value)) && !is_code(text, range.clone())
        }
        (_, Setting::Mentioned) => {
            value.len() >= 6 && (is_mixed || spaces == 0 && is_random(value)) && !is_code(text, range.clone())
        }
    };
    if !is_secret {
        return false;
    }
    // When it was set, as after `password_changed`.
    let is_time = phones::is_date(text, range.start)
        && value.iter().all(|byte| b"0123456789-/.:+ TZ".contains(byte))
        && (value.contains(&b':') || setting != Setting::Literal);
    let is_technical = || (setting != Setting::Literal || class == Class::Token) && alike::is_technical(value);
    // The next field of a log, as in `key created: id=7`.
    let name = value.iter().take_while(|byte| byte.is_ascii_lowercase() || **byte == b'_').count();
    let is_field = setting != Setting::Literal && name >= 2 && value.get(name) == Some(&b'=') && name + 2 < value.len();
    let is_field = is_field && !has_sign && before(text, range.start, 1) != b'=';
    let is_secret = !is_field && !is_time && !is_technical() && !is_stand_in(value) && !is_location(value);
    if is_secret {
        found.add(if class == Class::Password { Kind::Password } else { Kind::Secret }, range);
    }
    is_secret
}

/// Whether a string is the name of a field or a constant, such as `Password` or `CLIENT_SECRET`.
fn is_name(value: &[u8]) -> bool {
    let is_words = value.iter().all(|&byte| byte.is_ascii_alphabetic() || b"_-.:".contains(&byte));
    let is_constant = value.contains(&b'_') && value.iter().all(|&byte| is_word(byte) && !byte.is_ascii_lowercase());
    let has_label = holds_one_of(value, LABEL_WORDS);
    is_one_of(value, LABEL_WORDS)
        || is_constant && (is_words || has_label)
        || is_words && has_label && !value.iter().all(u8::is_ascii_lowercase)
}

/// Whether an unquoted value reads as an expression: a call, an index, a path of names, or a name of several words.
pub fn is_code(text: &str, range: Range<usize>) -> bool {
    if range.len() <= 10 && has(text, range.start, "0x") {
        return true;
    }
    let start = forward(text, range.start, 2, |byte| b"&*!$@:(#".contains(&byte)).min(range.end);
    let end = forward(text, start, range.end - start, |byte| is_word(byte) || b".:->?".contains(&byte));
    let Some(name) = text.as_bytes().get(start..end).filter(|name| !is_random(name)) else { return false };
    let is_path = name.windows(2).any(|pair| b"._:>".contains(&pair[0]) && pair[1].is_ascii_alphabetic());
    let is_camel = name.windows(2).any(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase());
    let is_call = end < range.end
        && b"([<{".contains(&at(text, end))
        && (name.len() > 2 || end == range.start || b")]".contains(&before(text, range.end, 1)))
        || has(text, end, "!(")
        || has(text, end, "![");
    let closes = range.end <= end + 2
        || b")]>}".contains(&before(text, range.end, 1))
        || is_path
        || count_digits(&text.as_bytes()[range.clone()]) == 0;
    is_call && closes
        || end == range.end
            && (is_path && count_digits(name) <= 2
                || count_digits(name) == 0 && (is_camel || start > range.start || b",;".contains(&at(text, end))))
}

/// Whether `value` holds the place of a secret: a variable, a template's field or an example's blank.
pub fn is_stand_in(value: &[u8]) -> bool {
    let is_variable = match value {
        [b'$', b'(', inside @ ..] => {
            inside.contains(&b')') || inside.iter().all(|&byte| is_word(byte) || b"-<".contains(&byte))
        }
        [] | [b'$' | b'#' | b'%' | b'{', b'{' | b'(', ..] | [b'%', b's' | b'v'] | [b'%', b's', .., b'%', b's'] => true,
        [b'<', .., b'>']
        | [b'{', .., b'}']
        | [b'[', .., b']']
        | [b'%', .., b'%']
        | [b'(', .., b')']
        | [b'_', b'_', .., b'_'] => true,
        [b'$', name @ ..] => {
            name.iter().all(|&byte| is_word(byte) || byte == b':')
                && (count_digits(name) == 0 || !name.iter().any(u8::is_ascii_lowercase))
        }
        _ => false,
    };
    is_variable
        || is_blanked(value)
        || is_one_of(value, NOT_VALUES)
        || holds_one_of(value, &["your", "redacted", "placeholder", "_here", "-here", "replace", "${", "{{"])
}

/// Whether most of `value` has been struck out.
pub fn is_blanked(value: &[u8]) -> bool {
    let struck = value.iter().filter(|byte| b"xX*.".contains(byte)).count();
    struck * 2 > value.len() || value.ends_with(b"...") || value.starts_with("•".as_bytes())
}

/// A URL, a path, a reference to a store of secrets, a public key or an algorithm's name.
fn is_location(value: &[u8]) -> bool {
    let is_path =
        (value.starts_with(b"/") || value.starts_with(b"./") || value.starts_with(b"~/")) && !is_random(value);
    let is_file = [
        ".pem", ".json", ".txt", ".key", ".yml", ".yaml", ".py", ".js", ".jpg", ".png", ".pdf", ".csv", ".zip", ".gz",
        ".xml", ".html", ".pub",
    ]
    .iter()
    .any(|ending| value.ends_with(ending.as_bytes()));
    let is_algorithm = ["sha", "md5", "utf", "base64", "argon", "pbkdf", "aes", "scram"].iter().any(|name| {
        value.get(..name.len()).is_some_and(|head| head.eq_ignore_ascii_case(name.as_bytes()))
            && !value.get(name.len()).is_some_and(u8::is_ascii_alphabetic)
    });
    let is_reference =
        ["arn:", "env:", "file:", "vault:", "projects/", ".../", "AAAAB3Nza", "AAAAC3Nza", "AAAAE2Vj", "ssh-", "h1:"]
            .iter()
            .any(|lead| value.starts_with(lead.as_bytes()));
    is_path || is_reference || is_file || is_algorithm || value.windows(3).any(|part| part == b"://")
}
