//! Searches that test eight bytes at once. Numbers and cells are short, so a loop over bytes would spend its time on the
//! mispredicted branch that ends it.

use super::text::at;

const ONES: u64 = u64::from_le_bytes([1; 8]);
const TOPS: u64 = ONES << 7;

/// The top bit of each byte that is not from `first` to `first + count`, a range that ignores some low bits.
fn outside(bytes: u64, first: u8, count: u8) -> u64 {
    let distances = bytes ^ (ONES * u64::from(first));
    (((distances & !TOPS) + ONES * u64::from(0x80 - count)) | distances) & TOPS
}

/// The offset of the first byte from `start` on whose top bit `mark` sets, or of the end, or one past `last`.
#[inline]
fn first(bytes: &[u8], mut start: usize, last: usize, mark: impl Fn(u64) -> u64) -> usize {
    while let Some(block) = bytes.get(start..).and_then(<[u8]>::first_chunk) {
        let marks = mark(u64::from_le_bytes(*block));
        start += marks.trailing_zeros() as usize / 8;
        if marks != 0 || start > last {
            return start;
        }
    }
    start + bytes.iter().skip(start).take_while(|&&byte| mark(byte.into()) & 0x80 == 0).count()
}

/// The end of the run of at most `limit` digits that starts at `start`.
#[inline]
pub fn digits_end(text: &str, start: usize, limit: usize) -> usize {
    let last = start.saturating_add(limit);
    first(text.as_bytes(), start, last, |bytes| outside(bytes, b'0', 10)).min(last)
}

/// The value and the length of the first four digits or fewer at `start`.
#[inline]
pub fn short_number(text: &str, start: usize) -> Option<(u32, usize)> {
    let rest = text.as_bytes().get(start..)?;
    let bytes = rest.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|place| at(text, start + place)));
    let bytes = u32::from_le_bytes(bytes);
    let length = outside(bytes.into(), b'0', 10).trailing_zeros() / 8;
    let digits = (bytes & 0x0f0f_0f0f).checked_shl(32 - 8 * length)?;
    let pairs = (digits * 10 + (digits >> 8)) & 0x00ff_00ff;
    Some(((pairs & 0xff) * 100 + (pairs >> 16), length as usize))
}

/// The first `byte` from `start` on, or `end` if there is none before that.
#[inline]
pub fn next_byte(text: &str, start: usize, end: usize, byte: u8) -> usize {
    first(text.as_bytes(), start, end, |bytes| outside(bytes, byte, 1) ^ TOPS).min(end)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_at_every_place_is_told_as_a_plain_loop_tells_it() {
        for (letter, place) in ('\0'..='\u{17f}').flat_map(|letter| (0..20).map(move |place| (letter, place))) {
            let among = |filler: &str| format!("{}{letter}{}", filler.repeat(place), filler.repeat(19 - place));
            let (digits, dashes) = (among("7"), among("-"));
            let run = digits.bytes().take_while(u8::is_ascii_digit).count();
            assert_eq!([digits_end(&digits, 0, usize::MAX), digits_end(&digits, 0, 9)], [run, run.min(9)]);
            for start in 0..digits.len() + 2 {
                let written = Vec::from_iter(digits.bytes().skip(start).take(4).take_while(u8::is_ascii_digit));
                let value = str::from_utf8(&written).unwrap().parse().ok();
                assert_eq!(short_number(&digits, start), value.map(|value| (value, written.len())));
            }
            assert_eq!(next_byte(&dashes, 0, 18, b','), dashes.find(',').unwrap_or(18).min(18));
        }
    }
}
