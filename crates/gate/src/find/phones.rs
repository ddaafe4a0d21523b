//! Phone numbers: with a country code, after a label, or in a layout that little else has.

use std::ops::Range;

use super::alike;
use super::checksums::Digits;
use super::swar::digits_end;
use super::text::{at, before, forward, has, is_word, value_of};
use super::words::Words;

/// The most that E.164 allows.
const MOST_DIGITS: usize = 15;
/// None is also a verb, or a currency that is written before its amount, since those follow real numbers too.
static UNITS: Words = Words::of(&[
    "b", "byte", "bytes", "kb", "mb", "gb", "ms", "ns", "km", "kg", "eur", "usd", "gbp", "pln", "rub", "kr", "euros",
    "dollars", "times", "rows", "people", "kib", "mib", "gib", "hz", "bps", "yen", "pounds", "seconds", "tokens",
    "packets", "events", "items", "units", "users", "params",
]);

/// Groups of digits with the signs that phone numbers have between them.
#[derive(Default)]
struct Groups {
    lengths: [u8; 8],
    count: usize,
    digits: usize,
    /// The group in brackets.
    bracketed: Option<usize>,
    dots: usize,
    slashes: usize,
    end: usize,
    /// Whether more groups follow than a number can have.
    goes_on: bool,
}

impl Groups {
    /// The groups from the digit at `start`, if they end where a word does.
    #[inline(always)]
    fn read(text: &str, start: usize, most: usize) -> Option<Self> {
        let mut groups = Self::default();
        let (mut next, mut sign) = (start, 0);
        loop {
            let end = digits_end(text, next, most + 1);
            // Most groups are followed by one sign and more digits.
            if let Some(&[joint @ (b' ' | b'-' | b'.'), b'0'..=b'9']) = text.as_bytes().get(end..end + 2)
                && sign != b'('
                && groups.digits + end - next < 10
                && groups.count < groups.lengths.len()
            {
                groups.push(sign, next..end);
                (sign, next) = (joint, end + 1);
                continue;
            }
            let closes = at(text, end) == b')' && (before(text, next, 1) == b'(' || before(text, next, 2) == b'(');
            let is_other = at(text, end).is_ascii_alphabetic() && extension(text, end) == end
                || at(text, end) == b':' && at(text, end + 1).is_ascii_digit()
                || sign == b'(' && !closes;
            if is_other || groups.digits + end - next > most || groups.count == groups.lengths.len() {
                groups.goes_on = !is_other || !matches!(sign, b' ' | b'(');
                break;
            }
            groups.push(sign, next..end);
            let gap = end + usize::from(closes);
            (sign, next) = match [at(text, gap), at(text, gap + 1), at(text, gap + 2)] {
                [sign @ (b' ' | b'-' | b'.'), b'0'..=b'9', _] => (sign, gap + 1),
                [b' ', sign @ (b'-' | b'/'), b' '] if groups.digits < 9 => (sign, gap + 3),
                [b' ' | b'-', b'(', _] if groups.digits < 6 => (b'(', gap + 2),
                [b'(', ..] if groups.digits < 6 => (b'(', gap + 1),
                [b'/', b' ', _] | [b' ', b' ', _] if groups.digits < 6 => (b' ', gap + 2),
                // A number with a country code is sure enough to be followed over a line's end.
                [b'\n', ..] if groups.digits < 9 && before(text, start, 1) == b'+' && groups.count > 1 => {
                    (b' ', gap + 1)
                }
                [b' ', b' ' | b'\n', _] | [b'\r', b'\n', _]
                    if groups.digits < 9 && before(text, start, 1) == b'+' && groups.count > 1 =>
                {
                    (b' ', gap + 2)
                }
                [b'/', ..] if groups.digits >= 9 => (0, end),
                [sign @ (b' ' | b'-' | b'.' | b'/'), ..] => (sign, gap + 1),
                _ => (0, gap),
            };
            if !at(text, next).is_ascii_digit() {
                break;
            }
            groups.bracketed = groups.bracketed.or(closes.then(|| groups.count - 1));
            // A whole number is not joined to a later one that a space sets off.
            let is_date = || {
                let field = digits_end(text, next, 8);
                b"-/.".contains(&at(text, field)) && at(text, field + 1).is_ascii_digit()
            };
            if sign == b' ' && groups.digits >= 10 && (end - start == groups.digits || is_date()) {
                break;
            }
        }
        (groups.count > 0).then_some(groups)
    }

    /// Adds the group of `digits` that follows `sign`.
    fn push(&mut self, sign: u8, digits: Range<usize>) {
        self.lengths[self.count] = (digits.end - digits.start) as u8;
        self.count += 1;
        self.digits += digits.end - digits.start;
        self.dots += usize::from(sign == b'.');
        self.slashes += usize::from(sign == b'/');
        self.end = digits.end;
    }

    fn lengths(&self) -> &[u8] {
        &self.lengths[..self.count]
    }

    fn range(&self, text: &str, start: usize) -> Range<usize> {
        let start = start - usize::from(before(text, start, 1) == b'+');
        let opens = self.bracketed == Some(0)
            || before(text, start, 1) == b'(' && self.bracketed.is_some() && at(text, start) == b'+';
        start - usize::from(opens && before(text, start, 1) == b'(')..extension(text, self.end)
    }

    /// A date, an amount or a measure.
    fn is_other(&self, text: &str, start: usize) -> bool {
        self.count >= 3 && is_date(text, start)
            || has_unit(text, self.end)
            || before(text, start, 1) == b'$'
            || self.dots == 1 && alike::is_amount(text, start, b'.')
    }
}

/// Whether the number that ends at `end` counts or measures something.
pub fn has_unit(text: &str, end: usize) -> bool {
    let unit = end + usize::from(at(text, end) == b' ');
    match at(text, unit) {
        b'%' => true,
        b'A'.. => {
            UNITS.has(&text.as_bytes()[unit..forward(text, unit, 8, |byte| byte.is_ascii_alphabetic())])
                || ["€", "₽", "zł", "Kč", "руб"].iter().any(|sign| has(text, unit, sign))
        }
        _ => false,
    }
}

/// Whether a date in figures starts at `start`.
pub fn is_date(text: &str, start: usize) -> bool {
    let separator = at(text, digits_end(text, start, 5));
    if !matches!(separator, b'-' | b'/' | b'.') {
        return false;
    }
    let field = |start: usize| {
        let end = digits_end(text, start, 5);
        (value_of(text, start..end), end - start, end)
    };
    let (first, first_length, end) = field(start);
    let (second, second_length, end) = field(end + 1);
    let (third, third_length, last) = field(end + 1);
    let is_whole = at(text, end) == separator && !(at(text, last) == separator && at(text, last + 1).is_ascii_digit());
    is_whole
        && match (first_length, second_length, third_length) {
            (4, 1 | 2, 1 | 2) => (1900..2100).contains(&first) && second <= 12 && third <= 31,
            (1 | 2, 1 | 2, 2 | 4) => {
                first <= 31 && second <= 31 && (third_length == 2 || (1900..2100).contains(&third))
            }
            _ => false,
        }
}

/// The end of `x123` or ` ext. 123` at `end`, or `end`.
fn extension(text: &str, end: usize) -> usize {
    let word = end + usize::from(at(text, end) == b' ');
    if !matches!(at(text, word) | 0x20, b'e' | b'x') {
        return end;
    }
    let Some(sign) = ["ext. ", "ext.", "ext ", "x"].iter().find(|sign| has(text, word, sign)) else { return end };
    let digits = word + sign.len();
    let last = digits_end(text, digits, 6);
    if last > digits && !is_word(at(text, last)) { last } else { end }
}

/// The number whose country code starts at `start`, after a plus sign.
#[inline]
pub fn international(text: &str, start: usize) -> Option<Range<usize>> {
    let plus = start.checked_sub(if before(text, start, 1) == b' ' { 2 } else { 1 })?;
    (at(text, plus) == b'+').then(|| after_plus(text, plus, start))?
}

fn after_plus(text: &str, plus: usize, start: usize) -> Option<Range<usize>> {
    let is_sum = before(text, plus, 1).is_ascii_digit()
        || plus + 2 == start && before(text, plus, 1) == b' ' && !b":.".contains(&before(text, plus, 2));
    if at(text, start) == b'0' || is_sum {
        return None;
    }
    let groups = Groups::read(text, start, MOST_DIGITS + 1)?;
    let has_long_code = matches!(
        [at(text, start), at(text, start + 1)],
        [b'2', b'4' | b'9'] | [b'3', b'5' | b'7'] | [b'5', b'0' | b'9'] | [b'6', b'7'..=b'9']
    );
    let fewest = match groups.lengths() {
        _ if at(text, start) == b'1' || at(text, start) == b'7' => 11,
        [_, _] if groups.dots == 1 => 11,
        [3, _, ..] => 8,
        [_] if has_long_code => 8,
        [_] => 10,
        _ => 9,
    };
    let range = groups.range(text, start);
    (groups.digits >= fewest && !groups.is_other(text, start)).then(|| range.start.min(plus)..range.end)
}

/// The number at `start` if something else says that it is a phone's.
pub fn labelled(text: &str, start: usize) -> Option<Range<usize>> {
    let groups = Groups::read(text, start, MOST_DIGITS)?;
    let is_fraction = groups.count == 2 && groups.dots == 1 && groups.lengths[1] < 4;
    let is_address = groups.dots >= 3
        && groups.lengths().iter().all(|&length| length <= 3)
        && groups.lengths().iter().any(|&length| length != 2)
        && groups.count == 4;
    let is_day = groups.lengths() == [8]
        && (has(text, start, "19") || has(text, start, "20"))
        && Digits::new(&text.as_bytes()[start..groups.end]).has_date(4, 6);
    let is_cut = groups.goes_on
        && (groups.digits < 9 || at(text, groups.end) == b'-' && at(text, groups.end + 1).is_ascii_digit());
    let is_years = groups.lengths() == [4, 4]
        && [start, groups.end - 4].iter().all(|&year| (1900..2100).contains(&value_of(text, year..year + 4)));
    (groups.digits + groups.count.min(2) >= 8
        && !is_years
        && !is_fraction
        && !is_address
        && !is_day
        && !is_cut
        && !groups.is_other(text, start))
    .then(|| groups.range(text, start))
}

/// The number at `start` if a signature's `T:`, `M:` or the like comes before it.
pub fn in_signature(text: &str, start: usize) -> Option<Range<usize>> {
    let lead = [4, 3, 2, 1].map(|distance| before(text, start, distance));
    matches!(lead, [b'\n' | b'\r' | b' ', b'T' | b'M' | b'P' | b'F' | b'C', b':' | b'.', b' '])
        .then(|| labelled(text, start))?
}

/// The number at `start` if its layout alone says that it is a phone's.
pub fn national(text: &str, start: usize) -> Option<Range<usize>> {
    let (separator, previous) = (before(text, start, 1), before(text, start, 2));
    let is_joined = match separator {
        b'-' | b'.' | b'/' => {
            previous.is_ascii_alphanumeric() && !(separator == b'.' && previous.is_ascii_alphabetic())
        }
        b':' => previous.is_ascii_digit(),
        b' ' => previous.is_ascii_digit() && at(text, start + 2) == b' ',
        b'_' | b'#' | b'\\' => true,
        _ => false,
    };
    if is_joined {
        return None;
    }
    let groups = Groups::read(text, start, MOST_DIGITS).filter(|groups| !groups.goes_on && groups.digits >= 7)?;
    let (first, second) = (at(text, start), at(text, start + 1));
    let is_plain = groups.dots == 0 && groups.slashes == 0;
    let fits = match (groups.lengths(), first) {
        (&[area, ..], _) if groups.bracketed == Some(0) => {
            let is_year = area == 4 && matches!([first, second], [b'1', b'9'] | [b'2', b'0']);
            (2..=6).contains(&area)
                && !is_year
                && (8..=13).contains(&groups.digits)
                && (groups.dots == 0 || groups.count > 2)
        }
        (&[1..=3, 1..=5, ..], _) if groups.bracketed == Some(1) => groups.digits >= 10,
        // The prefix for calling abroad.
        (&[2..=5, _, ..], b'0') if second == b'0' => {
            groups.digits >= 11 && is_plain && has_country(text, start) && groups.lengths() != [4; 3]
        }
        // The prefix for calling another area.
        (&[10 | 11], b'0') => second != b'0' && !has(text, start, "0123456789"),
        (&[_, _], b'0') if groups.dots == 1 => false,
        (&[2..=6, ref rest @ ..], b'0') if !rest.is_empty() => {
            let is_list = rest.len() > 4
                || rest == [4, 4] && groups.lengths[0] == 4
                || rest.iter().filter(|&&length| length == 1).count() > 1;
            let is_postcode = groups.lengths() == [5, 4] && at(text, start + 5) == b'-';
            (9..=12).contains(&groups.digits)
                && !is_list
                && !is_postcode
                && groups.slashes <= 1
                && rest.last() != Some(&1)
        }
        ([1, 2 | 3, 3, 3] | [1, 2 | 3, 3, 2, 2] | [1, 3, 3, 4], b'0') | ([2, 3, 4], b'2'..=b'9') => is_plain,
        ([3, 3, 4], b'2'..=b'9') | ([1, 3, 3, 4], b'1') => {
            groups.slashes == 0 && (groups.dots != 1 || at(text, groups.end - 5) == b'.')
        }
        ([3, 7] | [3, 4, 3], b'3') | ([3, 3, 2, 2] | [2, 4 | 5, 4], b'2'..=b'9') | ([1, 3, 3, 2, 2], b'7' | b'8') => {
            is_plain
        }
        ([3, 3, 3], b'5'..=b'9') | ([3, 2, 2, 2] | [2, 3, 2, 2] | [3, 2, 3], b'2'..=b'9') | ([5, 5], b'6'..=b'9') => {
            is_plain
        }
        ([3, 4], b'2'..=b'9') => {
            let is_range = at(text, start + 2) == b'0' && has(text, start + 5, "000") || has(text, start + 1, "00-");
            at(text, start + 3) == b'-'
                && !is_range
                && !text[..start].ends_with('〒')
                && !has(text, start + 4, "19")
                && !has(text, start + 4, "20")
        }
        ([3, 2, 2] | [2, 2, 2, 2], b'2'..=b'9') => is_plain,
        ([11] | [3, 4, 4], b'1') => second >= b'3' && is_plain,
        _ => false,
    };
    let is_joined_after = matches!(at(text, groups.end), b'_' | b'-' | b'/') && is_word(at(text, groups.end + 1));
    let has_cents = first != b'0'
        && groups.lengths() == [3; 3]
        && at(text, groups.end) == b','
        && at(text, groups.end + 1).is_ascii_digit()
        && at(text, groups.end + 3) <= b' ';
    (fits && !is_joined_after && !has_cents && !groups.is_other(text, start)).then(|| groups.range(text, start))
}

/// Whether `00` at `start` is followed by a digit that a country code can start with.
fn has_country(text: &str, start: usize) -> bool {
    let code = start + 2 + usize::from(at(text, start + 2) == b' ');
    // A dump of bytes has nothing but pairs.
    matches!(at(text, code), b'1'..=b'9')
        && !(code > start + 2 && [5, 8, 11].iter().all(|step| at(text, start + step) == b' '))
}
