//! Text in blocks of 64 bytes, which are tested with vector instructions and give a bit for each byte. A pass then
//! spends a branch only on the places that matter to it.

use std::ops::Range;

const LENGTH: usize = 64;
/// The byte before a block, its own, and seven after it.
const WINDOW: usize = LENGTH + 8;

pub struct Block<'a> {
    start: usize,
    /// What lies outside the text reads as a line's end.
    window: &'a [u8; WINDOW],
    /// The places that were asked for.
    inside: u64,
}

/// Calls `visit` with each block of a `part` of `text`, in order.
#[inline]
pub fn each(text: &str, part: Range<usize>, mut visit: impl FnMut(&Block)) {
    let (bytes, mut start) = (text.as_bytes(), part.start);
    while start < part.end {
        let copy;
        let window = match bytes.get(start.wrapping_sub(1)..).and_then(<[u8]>::first_chunk) {
            Some(window) => window,
            None => {
                copy = padded(text, start);
                &copy
            }
        };
        visit(&Block { start, window, inside: u64::MAX >> LENGTH.saturating_sub(part.end - start) });
        start += LENGTH;
    }
}

/// Whether a byte in a `part` of `text` is `wanted`.
#[inline]
pub fn any(text: &str, part: Range<usize>, wanted: impl Fn([u8; 3]) -> bool) -> bool {
    let mut any = false;
    each(text, part, |block| any = any || block.may_have(&wanted) && block.marks(&wanted) & block.inside != 0);
    any
}

#[cold]
fn padded(text: &str, start: usize) -> [u8; WINDOW] {
    let known = &text.as_bytes()[start.saturating_sub(1)..text.len().min(start + WINDOW - 1)];
    let mut window = [b'\n'; WINDOW];
    window[usize::from(start == 0)..][..known.len()].copy_from_slice(known);
    window
}

impl Block<'_> {
    /// Whether [`Self::marks`] would give any, which is quicker to tell.
    #[inline]
    pub fn may_have(&self, wanted: impl Fn([u8; 3]) -> bool) -> bool {
        (0..LENGTH).fold(0, |any, place| any | u8::from(wanted(self.around(place)))) != 0
    }

    /// A bit for each byte that is `wanted`, which gets it between its neighbours and should have no branch.
    #[inline]
    pub fn marks(&self, wanted: impl Fn([u8; 3]) -> bool) -> u64 {
        let mut flags = [0u8; LENGTH];
        for (place, flag) in flags.iter_mut().enumerate() {
            *flag = wanted(self.around(place)).into();
        }
        // The product gathers the low bits of eight bytes in its top one.
        let gather = |flags: &[u8; 8]| u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        flags.as_chunks().0.iter().rev().fold(0, |marks, flags| marks << 8 | gather(flags))
    }

    /// The places in the block that `marks` names, each with its offset in the text.
    #[inline]
    pub fn places(&self, marks: u64) -> impl Iterator<Item = (usize, usize)> {
        let (mut marks, start) = (marks & self.inside, self.start);
        std::iter::from_fn(move || {
            let place = (marks != 0).then(|| marks.trailing_zeros() as usize)?;
            marks &= marks - 1;
            Some((place, start + place))
        })
    }

    /// The offset in the text of the first byte from `start` on that `marks` names.
    #[inline]
    pub fn next(&self, marks: u64, start: usize) -> Option<usize> {
        let passed = u32::try_from(start.saturating_sub(self.start)).ok()?;
        self.places(marks & u64::MAX.checked_shl(passed)?).next().map(|(_, offset)| offset)
    }

    /// The end of the run of `marks` from `offset` on, unless it goes on to the block's own.
    #[inline]
    pub fn run_end(&self, marks: u64, offset: usize) -> Option<usize> {
        let others = !marks >> (offset - self.start);
        (others != 0).then(|| offset + others.trailing_zeros() as usize)
    }

    /// The start of the run of `marks` that holds `offset`, unless it goes back to the block's own.
    #[inline]
    pub fn run_start(&self, marks: u64, offset: usize) -> Option<usize> {
        let others = !marks << (LENGTH - 1 - (offset - self.start));
        (others != 0).then(|| offset + 1 - others.leading_zeros() as usize)
    }

    /// The four bytes from `place` on, the first lowest.
    #[inline]
    pub fn four(&self, place: usize) -> u32 {
        u32::from_le_bytes(*self.window[1 + place % LENGTH..].first_chunk().expect("the window is longer"))
    }

    #[inline]
    fn around(&self, place: usize) -> [u8; 3] {
        [self.window[place], self.window[place + 1], self.window[place + 2]]
    }
}

#[cfg(test)]
mod tests {
    use super::super::text::{at, before};
    use super::*;

    #[test]
    fn every_place_of_a_text_of_any_length_is_seen_once_with_its_neighbours() {
        for length in 0..3 * LENGTH + 10 {
            let text: String = (0..length).map(|place| ['a', '\n', 'b'][place * place / 7 % 3]).collect();
            let wanted = |[previous, byte, next]: [u8; 3]| (previous < byte) ^ (next == b'\n');
            let (part, mut seen) = (length % 3..length - length % 2, Vec::new());
            each(&text, part.clone(), |block| {
                seen.extend(block.places(block.marks(wanted)).map(|(place, offset)| (offset, block.four(place))));
            });
            let four = |offset| u32::from_le_bytes([0, 1, 2, 3].map(|step| at(&text, offset + step)));
            let around = |offset| [before(&text, offset, 1), at(&text, offset), at(&text, offset + 1)];
            let plain = part.filter(|&offset| wanted(around(offset))).map(|offset| (offset, four(offset)));
            assert_eq!(seen, Vec::from_iter(plain), "{length} bytes");
        }
    }
}
