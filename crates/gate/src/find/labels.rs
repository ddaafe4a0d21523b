//! Where the text names a kind of value.

use std::sync::LazyLock;

use super::lexicon::{Lexicon, Word};
use super::text::{at, before, forward, has, is_spaced_letter, is_word};
use super::vocabulary::{CLEAR, VAGUE};

/// A label this long is not part of another word by chance, so it may be joined to one, as in `Kundentelefonnummer`.
const UNMISTAKABLE: usize = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Password,
    Secret,
    /// A secret only if its value looks random.
    Token,
    Card,
    Id,
    Phone,
    /// A command or a phrase that a user and a password may follow.
    Login,
    /// A harmless number, which is then not taken for an id or a phone's.
    Reference,
}

impl Class {
    pub fn is_credential(self) -> bool {
        matches!(self, Self::Password | Self::Secret | Self::Token)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Label {
    pub start: usize,
    pub end: usize,
    pub class: Class,
    /// Whether it is also an ordinary word.
    pub is_vague: bool,
}

/// Each label's class, and whether it is vague.
static LABELS: LazyLock<Lexicon<(Class, bool)>> = LazyLock::new(|| {
    let mut words = Vec::new();
    for (lists, is_vague) in [(CLEAR, false), (VAGUE, true)] {
        for &(class, list) in lists {
            words.extend(list.split(", ").flat_map(spellings).map(|form| Word {
                may_be_inside: !is_vague && form.len() >= UNMISTAKABLE,
                form,
                meaning: (class, is_vague),
            }));
        }
    }
    Lexicon::new(words)
});

/// The search ignores the case of ASCII alone.
fn spellings(label: &str) -> Vec<String> {
    let mut forms = vec![label.to_owned()];
    if !label.is_ascii() {
        let mut letters = label.chars();
        forms.push(letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect());
        forms.push(label.to_uppercase());
    }
    if label.contains(' ') {
        forms.extend(["_", "-", ""].map(|joint| label.replace(' ', joint)));
    }
    forms
}

/// The labels in order.
pub fn find(text: &str) -> Vec<Label> {
    let label = |start: usize, word: &Word<(Class, bool)>| {
        let (length, (class, is_vague)) = (word.form.len(), word.meaning);
        let mut end = start + length;
        let is_unmistakable = !is_vague && (length >= UNMISTAKABLE || matches!(at(text, start), 0xe0..));
        // Short labels turn up by chance in hashes and other codes.
        let in_code = || {
            before(text, start, 1).is_ascii_digit()
                || is_vague
                    && class != Class::Reference
                    && matches!(at(text, end), b'0'..=b'9' | b'-')
                    && at(text, end + 1).is_ascii_digit()
                || is_vague && at(text, end).is_ascii_digit() && is_word(at(text, end + 1))
        };
        if !is_unmistakable && (!is_edge(text, start) || length <= 4 && in_code()) {
            return None;
        }
        // Chile's id is also every CI system's word for a job.
        if class == Class::Id
            && has(text, start, "run")
            && (&text[start..end] != "RUN" || before(text, start, 1) == b'_')
        {
            return None;
        }
        if !is_edge(text, end) {
            if is_unmistakable && !class.is_credential() {
                end += text[end..]
                    .chars()
                    .take(16)
                    .take_while(|&letter| is_spaced_letter(letter))
                    .map(char::len_utf8)
                    .sum::<usize>();
            } else if !is_vague
                && at(text, end) | 0x20 == b's'
                && forward(text, end, 2, |byte| byte.is_ascii_alphabetic()) == end + 1
            {
                end += 1;
            } else {
                return None;
            }
        }
        Some(Label { start, end, class, is_vague })
    };
    let mut labels = Vec::<Label>::new();
    LABELS.each(text, |start, word| {
        let last = labels.last().copied();
        if last.is_none_or(|last| start >= last.end) {
            labels.extend(label(start, word).map(|label| qualified(text, label, last)));
        }
    });
    labels
}

/// `label`, unless the one before it says whose id it is, as in `order ID number`.
#[inline]
fn qualified(text: &str, label: Label, last: Option<Label>) -> Label {
    let is_harmless = label.class == Class::Id
        && last.is_some_and(|last| {
            last.class == Class::Reference && last.end + 1 >= label.start && b" _-".contains(&at(text, last.end))
        })
        && ["id n", "id_n", "identification"].iter().any(|name| has(text, label.start, name));
    if is_harmless { Label { class: Class::Reference, is_vague: true, ..label } } else { label }
}

/// Whether a word, or a part of a name in camel case, starts or ends at `offset`.
#[inline(always)]
fn is_edge(text: &str, offset: usize) -> bool {
    let (left, right) = (before(text, offset, 1), at(text, offset));
    if left.is_ascii() && right.is_ascii() {
        let starts_part =
            right.is_ascii_uppercase() && (left.is_ascii_lowercase() || at(text, offset + 1).is_ascii_lowercase());
        return !left.is_ascii_alphabetic() || !right.is_ascii_alphabetic() || starts_part;
    }
    !is_between_letters(text, offset)
}

#[inline(never)]
fn is_between_letters(text: &str, offset: usize) -> bool {
    text[..offset].ends_with(is_spaced_letter) && text[offset..].starts_with(is_spaced_letter)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_label_is_seen_across_a_blocks_edge_and_a_long_one_inside_a_word() {
        for (lists, is_vague) in [(CLEAR, false), (VAGUE, true)] {
            for form in lists.iter().flat_map(|(_, list)| list.split(", ")).flat_map(spellings) {
                let filler = if !is_vague && form.len() >= UNMISTAKABLE { "z" } else { " " };
                for place in 56..68 {
                    let mut seen = Vec::new();
                    LABELS.each(&(filler.repeat(place) + &form), |start, word| seen.push((start, word.form.len())));
                    assert!(seen.contains(&(place, form.len())), "{form} at {place}");
                }
            }
        }
    }
}
