//! Text in Unicode's encodings, or in the older one that its bytes suggest.

use std::borrow::Cow;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::Unreadable;

/// The bytes, from the first that is not ASCII, by which an older encoding is told.
const SAMPLE_BYTES: usize = 64 << 10;
const MARK: char = '\u{feff}';

/// The text, less a byte-order mark.
pub fn text(bytes: &[u8]) -> Result<Cow<'_, str>, Unreadable> {
    let strict = |encoding: &'static Encoding| encoding.decode_without_bom_handling_and_without_replacement(bytes);
    // With no mark, the zeros of the first ASCII character give the encoding away.
    let text = match bytes {
        [0xff, 0xfe, 0, 0, ..] | [1..=0x7f, 0, 0, 0, ..] => utf32(bytes, u32::from_le_bytes),
        [0, 0, 0xfe, 0xff, ..] | [0, 0, 0, 1..=0x7f, ..] => utf32(bytes, u32::from_be_bytes),
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => strict(UTF_16LE).filter(|_| !has_narrow_line(bytes)),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => strict(UTF_16BE).filter(|_| !has_narrow_line(bytes)),
        _ if !is_text(bytes) => None,
        _ => match strict(UTF_8) {
            Some(Cow::Borrowed(text)) => return Ok(text.trim_start_matches(MARK).into()),
            _ => Some(not_utf8(bytes).into()),
        },
    };
    let mut text = text.filter(|text| is_text(text.as_bytes())).ok_or(Unreadable::Unknown)?.into_owned();
    text.drain(..text.len() - text.trim_start_matches(MARK).len());
    Ok(text.into())
}

/// Text has no NUL, and few other control characters than white space and a terminal's escapes.
fn is_text(bytes: &[u8]) -> bool {
    let controls = bytes.iter().take(SAMPLE_BYTES).filter(|byte| matches!(byte, 1..=6 | 0x0e..=0x19)).count();
    memchr::memchr(0, bytes).is_none() && controls * 32 <= bytes.len().clamp(32, SAMPLE_BYTES)
}

/// Whether UTF-16 ends in a line of ASCII that another program appended, which would read as Chinese.
fn has_narrow_line(bytes: &[u8]) -> bool {
    bytes.ends_with(b"\n")
        && bytes.len() > 8
        && bytes[bytes.len() - 8..].iter().all(|&byte| byte.is_ascii() && byte != 0)
}

fn utf32(bytes: &[u8], unit: fn([u8; 4]) -> u32) -> Option<Cow<'_, str>> {
    let (units, []) = bytes.as_chunks() else { return None };
    units.iter().map(|&bytes| char::from_u32(unit(bytes))).collect()
}

fn not_utf8(bytes: &[u8]) -> String {
    let (mut wide, mut faults) = (0, 0);
    for chunk in bytes.utf8_chunks() {
        wide += chunk.valid().bytes().filter(|&byte| byte >= 0xc0).count();
        faults += usize::from(!chunk.invalid().is_empty());
    }
    // UTF-8 that was cut, or had a stray byte pasted in.
    if wide >= faults {
        return String::from_utf8_lossy(bytes).into();
    }
    let first_fault = Encoding::utf8_valid_up_to(bytes);
    let sample =
        &bytes[first_fault - bytes[..first_fault].iter().rev().take(64).take_while(|&&byte| byte != b'\n').count()..];
    let mut detector = EncodingDetector::new(Iso2022JpDetection::Deny);
    detector.feed(&sample[..sample.len().min(SAMPLE_BYTES)], sample.len() <= SAMPLE_BYTES);
    detector.guess(None, Utf8Detection::Deny).decode_without_bom_handling(bytes).0.into()
}
