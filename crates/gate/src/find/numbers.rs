//! One pass over the words that hold a digit, for all that can be known without a label.

use std::ops::Range;
use std::sync::LazyLock;

use super::checksums::{Digits, luhn};
use super::shapes::Shapes;
use super::swar::digits_end;
use super::text::{Set, at, backward, before, forward, is_alphanumeric, is_letter, is_space};
use super::{Found, alike, blocks, iban, ids, network, phones};
use crate::Kind;

type Check = fn(&Digits) -> bool;

/// The layouts of the national ids, and the check of each.
static IDS: LazyLock<(Shapes, Vec<Check>)> = LazyLock::new(|| {
    let layouts = ids::SCHEMES.iter().flat_map(|&(layouts, check)| layouts.iter().map(move |&layout| (layout, check)));
    (Shapes::new(layouts.clone().map(|(layout, _)| layout)), layouts.map(|(_, check)| check).collect())
});

pub fn find(text: &str, found: &mut Found) {
    // Where the search goes on, and where the last finding ended.
    let (mut next, mut taken) = (0, 0);
    blocks::each(text, 0..text.len(), |block| {
        let digits = block.marks(|[_, byte, _]| byte.is_ascii_digit());
        if digits == 0 {
            return;
        }
        let words = digits | block.marks(|[_, byte, _]| is_letter(byte));
        while let Some(digit) = block.next(digits, next) {
            let (start, first_end, end) = match (block.run_start(words, digit), block.run_end(words, digit)) {
                (Some(start), Some(end)) => (start.max(next), block.run_end(digits, digit).unwrap_or(end), end),
                _ => {
                    let first_end = digits_end(text, digit, usize::MAX);
                    let end = forward(text, first_end, usize::MAX, is_alphanumeric);
                    (backward(text, digit, digit - next, is_alphanumeric), first_end, end)
                }
            };
            next = end;
            // Most numbers are short, and stand alone or before a word.
            let (length, is_joined) = (end - start, const { &Set::of(b" -./+()\n\r") }.has(at(text, end)));
            if (length < 8) & !is_joined | (length > 34) {
                continue;
            }
            let word_follows = at(text, end + 1).is_ascii_lowercase() | at(text, end + 2).is_ascii_lowercase();
            // A hash or a measure. Only a phone's extension goes on in small letters.
            let has_letters = const { &Set::of(b"abcdfghijklmnopqrstuvw") }.has(at(text, first_end));
            if (start == digit) & (has_letters | (length < 7) & word_follows) {
                continue;
            }
            let end = if start < digit {
                lettered(text, start, found)
            } else if before(text, start, 1) == b'.' && before(text, start, 2).is_ascii_digit() && start > taken + 1 {
                None // a fraction
            } else {
                numeric(text, start..first_end, taken, found)
            };
            if let Some(end) = end {
                (next, taken) = (end.max(next), end);
            }
        }
    });
}

/// The digits in what may be one number that opens with `first`, counted up to the most that any check asks for.
fn digits_ahead(text: &str, first: Range<usize>) -> usize {
    static ENDS: Set = Set::of(b":,=\"abcdefghijklmnopqrstuvwxyz");
    let (mut digits, mut others, may_wrap) = (first.len(), 0, first.len() == 4);
    for &byte in &text.as_bytes()[first.end..text.len().min(first.start + 24)] {
        (digits, others) = if byte.is_ascii_digit() { (digits + 1, 0) } else { (digits, others + 1) };
        if digits == 12 || others > 3 || ENDS.has(byte) || byte == b'\n' && !may_wrap {
            break;
        }
    }
    digits
}

#[inline(never)]
fn lettered(text: &str, start: usize, found: &mut Found) -> Option<usize> {
    if let Some(end) = iban::end(text, start) {
        found.add(Kind::Iban, start..end);
        return Some(end);
    }
    at(text, start).is_ascii_uppercase().then(|| national_id(text, start, found))?
}

/// Takes the number that opens with the given digits, if it is one of any kind, and returns its end.
#[inline(never)]
fn numeric(
    text: &str,
    Range { start, end: first_end }: Range<usize>,
    taken: usize,
    found: &mut Found,
) -> Option<usize> {
    let (separator, previous) = (before(text, start, 1), before(text, start, 2));
    let follows_digits = previous.is_ascii_digit() && start > taken + 1;
    let first_end = first_end.min(start + 8);
    if let Some(end) = alike::timestamp_end(text, start) {
        return Some(end);
    }
    if let Some(end) = (at(text, first_end) == b'.').then(|| network::ipv4(text, start)).flatten() {
        found.add(Kind::IpAddress, start..end);
        return Some(end);
    }
    // One of a row of like numbers, from which some stretch would pass any check.
    let in_a_row = || {
        let first = backward(text, start - 1, 8, |byte| byte.is_ascii_digit());
        let length = first_end - start;
        length < 8 && start - 1 - first == length && matches!(before(text, first, 1), b' ' | b'\n' | b'\t' | b'[')
    };
    if follows_digits && (separator == b'-' || separator == b' ' && in_a_row()) {
        return None;
    }
    // Some ids open with a group of capitals.
    if previous.is_ascii_uppercase() && matches!(separator, b' ' | b'-') {
        let first = backward(text, start - 1, 3, |byte| byte.is_ascii_uppercase());
        let prefixes =
            [first, first.saturating_sub(4)].into_iter().filter(|&first| !is_alphanumeric(before(text, first, 1)));
        if let Some(end) = prefixes.filter(|&first| first >= taken).find_map(|first| national_id(text, first, found)) {
            return Some(end);
        }
    }
    if let Some(number) = phones::international(text, start) {
        found.add(Kind::Phone, number.clone());
        return Some(number.end);
    }
    let digits = digits_ahead(text, start..first_end);
    let is_unbroken = || at(text, digits_end(text, start, 20)) != b'-' && first_end - start == 8;
    if digits < 7
        || digits < 12 && first_end - start == 4 && phones::is_date(text, start)
        || is_unbroken() && alike::is_record_key(text, start)
    {
        return None;
    }
    if let Some(end) = (digits == 12).then(|| card(text, start, is_issued)).flatten() {
        // One in ten of all long numbers passes the check, so a label may clear one of a rare length.
        if is_unbroken() && end - start < 15 {
            found.guess(Kind::Card, start..end)
        } else {
            found.add(Kind::Card, start..end)
        }
        return Some(end);
    }
    if let Some(end) = national_id(text, start, found) {
        return Some(end);
    }
    let number = phones::national(text, start).or_else(|| phones::in_signature(text, start))?;
    found.guess(Kind::Phone, number.clone());
    Some(number.end)
}

fn national_id(text: &str, start: usize, found: &mut Found) -> Option<usize> {
    let (shapes, checks) = &*IDS;
    let (mut longest, mut read): (_, Option<(usize, Digits)>) = (None, None);
    shapes.each(&text.as_bytes()[start..], |layout, length| {
        let end = start + length;
        read.take_if(|(read_to, _)| *read_to != end);
        let (_, digits) = read.get_or_insert_with(|| (end, Digits::new(&text.as_bytes()[start..end])));
        if checks[layout](digits)
            && !digits.is_one_digit_repeated()
            && !is_part(text, start, end)
            && !phones::has_unit(text, end)
            && !alike::is_amount(text, start, b',')
        {
            longest = Some(end);
        }
    });
    found.guess(Kind::NationalId, start..longest?);
    longest
}

/// Whether the number from `start` to `end` goes on, as the same groups or as a fraction.
fn is_part(text: &str, start: usize, end: usize) -> bool {
    let separator = at(text, end);
    let joins = matches!(separator, b'-' | b'.') || separator == b' ' && text.as_bytes()[start..end].contains(&b' ');
    let group = digits_end(text, end + 1, 8);
    // A date or a time may follow a spaced number.
    joins
        && group > end + 1
        && !(separator == b' ' && (b"/-:.".contains(&at(text, group)) && at(text, group + 1).is_ascii_digit()))
}

/// The end of the card's number that starts at `start`: unbroken, or in groups that start with one of four.
pub fn card(text: &str, start: usize, is_known: fn(&Digits) -> bool) -> Option<usize> {
    let digits_from = |offset| digits_end(text, offset, 20);
    let passes = |end: usize| {
        let digits = Digits::new(&text.as_bytes()[start..end]);
        // A column with a gap in it is saved with `.0` after each number.
        let is_fraction =
            at(text, end) == b'.' && at(text, forward(text, end + 1, 2, |byte| byte == b'0')).is_ascii_digit();
        !at(text, end).is_ascii_alphanumeric()
            && !is_fraction
            && !phones::has_unit(text, end)
            && is_known(&digits)
            && luhn(&digits)
            && !digits.is_one_digit_repeated()
    };
    let mut end = digits_from(start);
    if end - start != 4 {
        return ((12..=19).contains(&(end - start)) && passes(end)).then_some(end);
    }
    let (mut count, mut best) = (4, None);
    while count < 19 {
        let next = forward(text, end, 3, |byte| byte != b'\t' && is_space(byte) || matches!(byte, b'-' | b'.'));
        let length = digits_from(next) - next;
        if next == end || length == 0 || length > 6 || count < 12 && length < 4 {
            break;
        }
        (end, count) = (next + length, count + length);
        if (12..=19).contains(&count) && (count <= 16 || count == 19 || best.is_none()) && passes(end) {
            best = Some(end);
        }
        if length != 4 && count >= 12 {
            break;
        }
    }
    best.filter(|&end| !(at(text, end) == b'-' && at(text, end + 1).is_ascii_alphanumeric()))
}

/// Whether a network issues numbers that start so and are this long.
fn is_issued(digits: &Digits) -> bool {
    matches!(
        (digits.number(0..4), digits.len()),
        (4000..=4999, 13 | 16 | 19)                              // Visa
            | (5100..=5599 | 2221..=2720 | 2200..=2205, 16)      // Mastercard, Mir
            | (3400..=3499 | 3700..=3799 | 1800 | 2131, 15)      // American Express, JCB
            | (3000..=3059 | 3600..=3699 | 3800..=3999, 14 | 16) // Diners Club
            | (3500..=3599 | 8100..=8299 | 8600 | 9792, 16)      // JCB, RuPay, Uzcard, Troy
            | (5000..=5099 | 5600..=6999, 16 | 19)               // Maestro, Discover, UnionPay, Elo, Verve
            | (5018 | 5020 | 5038 | 5893 | 6304 | 6759 | 6761..=6763, 12..=19) // Maestro
    )
}
