//! Text as the patterns see it, with the way back to where each part came from.

use std::borrow::Cow;

use unicode_normalization::char::{decompose_canonical, decompose_compatible, is_combining_mark};

use super::Span;
use super::blocks::{self, Block};
use super::text::{at, backward, before, forward, is_space};
use crate::Error;

/// What `\n` and `\r` become. It ends a line, but unlike a real line break it can lie inside a quoted value.
pub const ESCAPED_BREAK: u8 = 0x0b;
/// Folding at most triples a text, and offsets are kept in 32 bits.
const MAX_TEXT_BYTES: usize = 1 << 30;
/// The zero of each script's decimal digits.
const ZEROS: [u32; 20] = [
    0x660, 0x6f0, 0x7c0, 0x966, 0x9e6, 0xa66, 0xae6, 0xb66, 0xbe6, 0xc66, 0xce6, 0xd66, 0xde6, 0xe50, 0xed0, 0xf20,
    0x1040, 0x1090, 0x17e0, 0x1810,
];

pub struct Folded<'a> {
    text: Cow<'a, str>,
    edits: Vec<Edit>,
}

/// A replacement, as a start and an end on each side.
struct Edit {
    folded: [u32; 2],
    source: [u32; 2],
}

impl<'a> Folded<'a> {
    /// Undoes escapes, drops invisible characters, and makes other forms of ASCII's letters, digits and signs ASCII.
    pub fn plain(source: &'a str) -> Result<Self, Error> {
        let is_sign = |[_, byte, next]: [u8; 3]| {
            (byte == b'\\') | matches!(byte, b'%' | b'&') | (byte == 0x1b) | (byte == b'=') & (next <= b'\r')
        };
        // The first bytes of the letters that `simplify` knows. Most of Russian, Chinese and Korean is not among them.
        let is_lead = |byte| (byte == 0xc2) | (byte & 0xfe == 0xcc) | matches!(byte, 0xd8..=0xe3) | (byte >= 0xef);
        let may_change = |block: &Block| match block.may_have(|bytes| is_sign(bytes) | (bytes[1] as i8 <= 0)) {
            true => block.marks(|bytes| is_sign(bytes) | (bytes[1] == 0) | is_lead(bytes[1])),
            false => 0,
        };
        Self::new(source, may_change, |offset, out| {
            let (letter, length) = match at(source, offset) {
                b'\\' => backslash(source, offset)?,
                b'%' => percent(source, offset)?,
                b'&' => entity(source, offset)?,
                0x1b => return colour(source, offset),
                b'=' => return wrap(source, offset),
                // Every other byte is a NUL in UTF-16 that was read as UTF-8. A lone one parts a list.
                0 if at(source, offset + 2) != 0 && before(source, offset, 2) != 0 => ('\n', 1),
                _ => {
                    let letter = source[offset..].chars().next()?;
                    return simplify(letter, out).then(|| letter.len_utf8());
                }
            };
            match letter {
                '\n' | '\r' => out.push(ESCAPED_BREAK.into()),
                _ if simplify(letter, out) => {}
                _ => out.push(letter),
            }
            Some(length)
        })
    }

    /// Drops accents and the case of letters beyond ASCII, and makes each run of white space one space.
    pub fn loose(source: &'a str) -> Result<Self, Error> {
        Self::new(
            source,
            |block| block.marks(|[_, byte, _]| (byte <= b' ') | (byte >= 0xc0)),
            |offset, out| {
                let letter = source[offset..].chars().next()?;
                if letter.is_ascii() {
                    let length = forward(source, offset, usize::MAX, is_space) - offset;
                    out.push(' ');
                    return (length > 1 || length == 1 && letter != ' ').then_some(length);
                }
                for lower in letter.to_lowercase() {
                    decompose_canonical(lower, |part| match part {
                        'ß' => out.push_str("ss"),
                        'ς' => out.push('σ'),
                        'ı' => out.push('i'),
                        _ if is_combining_mark(part) && part < '\u{900}' => {}
                        _ => out.push(part),
                    });
                }
                (!out.chars().eq([letter])).then(|| letter.len_utf8())
            },
        )
    }

    /// Calls `replace` at each byte that `may_change` marks. It writes what goes there and returns the bytes used up.
    fn new(
        source: &'a str,
        may_change: impl Fn(&Block) -> u64,
        replace: impl Fn(usize, &mut String) -> Option<usize>,
    ) -> Result<Self, Error> {
        if source.len() > MAX_TEXT_BYTES {
            return Err(Error::TooLarge("the text is over 1 GiB"));
        }
        let (mut text, mut edits, mut replacement) = (String::new(), Vec::new(), String::new());
        let mut copied = 0;
        blocks::each(source, 0..source.len(), |block| {
            for (_, offset) in block.places(may_change(block)) {
                replacement.clear();
                let Some(length) = (offset >= copied).then(|| replace(offset, &mut replacement)).flatten() else {
                    continue;
                };
                text.reserve(if edits.is_empty() { source.len() } else { 0 });
                text.push_str(&source[copied..offset]);
                let folded = [text.len(), text.len() + replacement.len()];
                text.push_str(&replacement);
                copied = offset + length;
                edits.push(Edit { folded: folded.map(|end| end as u32), source: [offset as u32, copied as u32] });
            }
        });
        let text = if edits.is_empty() { source.into() } else { (text + &source[copied..]).into() };
        Ok(Self { text, edits })
    }

    pub fn is_unchanged(&self) -> bool {
        self.edits.is_empty()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The whole characters and escapes of the source that `span` came from.
    pub fn in_source(&self, span: Span) -> Span {
        let (start, end) =
            (self.text.floor_char_boundary(span.start) as u32, self.text.ceil_char_boundary(span.end) as u32);
        let after = |edits: usize, offset: u32| match self.edits[..edits].last() {
            Some(edit) => edit.source[1] + offset.saturating_sub(edit.folded[1]),
            None => offset,
        };
        let passed = self.edits.partition_point(|edit| edit.folded[1] <= start);
        let start = match self.edits.get(passed) {
            Some(edit) if edit.folded[0] <= start => edit.source[0],
            _ => after(passed, start),
        };
        let end = after(self.edits.partition_point(|edit| edit.folded[0] < end), end);
        Span { start: start as usize, end: end as usize, kind: span.kind }
    }
}

/// Writes the plain form of `letter`, if it has another.
fn simplify(letter: char, out: &mut String) -> bool {
    match letter as u32 {
        0 | 0xad | 0x334..=0x338 | 0x34f | 0x61c | 0x180e | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f => {}
        0x20e3 | 0xfe00..=0xfe0f | 0xfeff | 0xe0000..=0xe01ef => {}
        0xa0 | 0x2000..=0x200a | 0x202f | 0x205f | 0x3000 => out.push(' '),
        0x85 | 0x2028 | 0x2029 => out.push('\n'),
        0x2010..=0x2013 | 0x2212 => out.push('-'),
        0x2018 | 0x2019 => out.push('\''),
        0xab | 0xbb | 0x201c..=0x201e | 0x300c | 0x300d => out.push('"'),
        0x2460..=0x2468 | 0x24b6..=0x24ea | 0xfb00..=0xfb06 | 0xfe50..=0xfe6b | 0xff01..=0xff5e | 0x1d400..=0x1d7ff => {
            decompose_compatible(letter, |part| out.push(part));
        }
        code @ 0x660..=0x1819 => match ZEROS.iter().find(|&&zero| (zero..zero + 10).contains(&code)) {
            Some(zero) => out.push(char::from(b'0' + (code - zero) as u8)),
            None => return false,
        },
        _ => return false,
    }
    true
}

fn hex(text: &str, start: usize, digits: usize) -> Option<u32> {
    text.as_bytes()
        .get(start..start + digits)?
        .iter()
        .try_fold(0, |sum, &digit| Some(sum * 16 + char::from(digit).to_digit(16)?))
}

/// An escape of JSON or a language like it. JSON inside JSON has more backslashes, so any number count as one.
fn backslash(text: &str, start: usize) -> Option<(char, usize)> {
    let sign = forward(text, start, 16, |byte| byte == b'\\');
    let (letter, end) = match at(text, sign) {
        b'n' | b'r' => ('\n', sign + 1),
        b't' => ('\t', sign + 1),
        byte @ (b'"' | b'\'' | b'/' | b'_') => (byte.into(), sign + 1),
        b'x' => (
            char::from_u32(hex(text, sign + 1, 2)?).filter(|&letter| letter.is_ascii_graphic() || letter == '\0')?,
            sign + 3,
        ),
        b'u' => match hex(text, sign + 1, 4)? {
            high @ 0xd800..0xdc00 => {
                let second = forward(text, sign + 5, 16, |byte| byte == b'\\');
                let low = hex(text, second + 1, 4).filter(|_| at(text, second) == b'u')?;
                (char::decode_utf16([high as u16, low as u16]).next()?.ok()?, second + 5)
            }
            code => (char::from_u32(code)?, sign + 5),
        },
        _ => return None,
    };
    Some((letter, end - start))
}

/// One character of UTF-8 as a URL writes it.
fn percent(text: &str, start: usize) -> Option<(char, usize)> {
    let mut bytes = [hex(text, start + 1, 2)? as u8; 4];
    let length = (bytes[0].leading_ones() as usize).clamp(1, 4);
    for (index, byte) in bytes.iter_mut().enumerate().take(length).skip(1) {
        let sign = start + 3 * index;
        *byte = hex(text, sign + 1, 2).filter(|_| at(text, sign) == b'%')? as u8;
    }
    let letter = str::from_utf8(&bytes[..length]).ok()?.chars().next()?;
    (!letter.is_control() || letter.is_ascii_whitespace()).then_some((letter, 3 * length))
}

/// A character reference of HTML or XML.
fn entity(text: &str, start: usize) -> Option<(char, usize)> {
    let end = forward(text, start + 1, 10, |byte| byte.is_ascii_alphanumeric() || byte == b'#');
    let letter = match text.get(start + 1..end).filter(|_| at(text, end) == b';')? {
        "amp" => '&',
        "quot" => '"',
        "apos" => '\'',
        "lt" => '<',
        "gt" => '>',
        "commat" => '@',
        "nbsp" | "thinsp" => ' ',
        "ndash" => '-',
        "shy" | "zwj" | "zwnj" => '\u{ad}',
        name => {
            let number = name.strip_prefix('#')?;
            let code = number
                .strip_prefix(['x', 'X'])
                .map_or_else(|| number.parse(), |digits| u32::from_str_radix(digits, 16));
            char::from_u32(code.ok()?)?
        }
    };
    Some((letter, end + 1 - start))
}

/// The length of the `=` and the break with which quoted-printable mail wraps a full line.
fn wrap(text: &str, start: usize) -> Option<usize> {
    let end = start + 1 + usize::from(at(text, start + 1) == b'\r');
    let is_full = || (70..=76).contains(&(start - backward(text, start, 80, |byte| byte != b'\n')));
    (text.as_bytes().get(end) == Some(&b'\n') && before(text, start, 1) != b'=' && is_full()).then_some(end + 1 - start)
}

/// The length of a terminal's colour code, whose `m` would otherwise join the next word.
fn colour(text: &str, start: usize) -> Option<usize> {
    let end = forward(text, start + 2, 32, |byte| byte.is_ascii_digit() || byte == b';');
    (at(text, start + 1) == b'[' && matches!(at(text, end), b'm' | b'K')).then_some(end + 1 - start)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_letter_that_has_a_plain_form_is_passed_over() {
        for letter in '\u{80}'..=char::MAX {
            let mut plain = String::new();
            if simplify(letter, &mut plain) {
                assert_eq!(Folded::plain(&letter.to_string()).unwrap().text(), plain, "{letter:?}");
            }
        }
    }
}
