//! Finding the vocabulary's words. Four bytes rule out most starts with one look-up, and the rest have few candidates.

use std::cmp::Reverse;

use super::blocks::{self, Block};
use super::text::is_letter;

const KEYS: usize = 1 << 15;
/// The first three of four bytes.
const THREE: u32 = 0xff_ffff;
/// Wherever a word this long starts, it covers one of the groups of four bytes that the text falls into.
const SHORTEST_INSIDE: usize = 7;

pub struct Word<T> {
    /// Of two bytes or more, and starting with a letter or an apostrophe.
    pub form: String,
    /// Whether it counts inside a run of letters too. It then has [`SHORTEST_INSIDE`] bytes or more.
    pub may_be_inside: bool,
    pub meaning: T,
}

pub struct Lexicon<T> {
    words: Vec<Word<T>>,
    /// By the key of a word's first three bytes, a bit for each fourth.
    fourths: Box<[u8; KEYS]>,
    /// By the key of four bytes of a word that may be inside another, a bit for how far before them it starts.
    leads: Box<[u8; KEYS]>,
    /// By key and then longest first.
    candidates: Vec<Candidate>,
    /// The first candidate of each key.
    firsts: Vec<u16>,
}

/// A word that may start with the bytes of a key.
struct Candidate {
    key: u16,
    word: u16,
    /// Its first eight bytes, and the bits of them that no case changes.
    head: [u64; 2],
}

/// A hash of the bits of up to four bytes that no case changes.
fn key(bytes: u32) -> usize {
    ((bytes & 0x5f5f_5f5f).wrapping_mul(0x9e37_79b1) >> (32 - KEYS.ilog2())) as usize
}

fn may_start(byte: u8) -> bool {
    (byte >= 0xc0) | is_letter(byte) | (byte == b'\'')
}

/// The first `N` of `bytes`, with zeros after their end.
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    bytes.first_chunk().copied().unwrap_or_else(|| std::array::from_fn(|place| bytes.get(place).copied().unwrap_or(0)))
}

impl<T> Lexicon<T> {
    pub fn new(words: Vec<Word<T>>) -> Self {
        let (mut fourths, mut leads, mut candidates) = (Box::new([0; KEYS]), Box::new([0; KEYS]), Vec::new());
        for (index, word) in words.iter().enumerate() {
            let form = word.form.as_bytes();
            assert!(may_start(form[0]) && form.len() >= if word.may_be_inside { SHORTEST_INSIDE } else { 2 });
            let fixed = form.iter().map(|byte| if byte.is_ascii_alphabetic() { !0x20 } else { u8::MAX });
            let mask = u64::from_le_bytes(padded(&Vec::from_iter(fixed)));
            let head = [u64::from_le_bytes(padded(form)) & mask, mask];
            // Any bytes may follow a short word.
            let fourth = form.get(3).map_or(u8::MAX, |&byte| 1 << (byte % 8));
            for third in form.get(2).map_or(0..=0x5f, |&byte| byte..=byte) {
                let key = key(u32::from_le_bytes([form[0], form[1], third, 0]));
                fourths[key] |= fourth;
                candidates.push(Candidate { key: key as u16, word: index as u16, head });
            }
            for lead in (0..4).filter(|_| word.may_be_inside && form[0].is_ascii()) {
                leads[key(u32::from_le_bytes(padded(&form[lead..])))] |= 0b1000 >> lead;
            }
        }
        candidates.sort_by_key(|candidate| (candidate.key, Reverse(words[usize::from(candidate.word)].form.len())));
        let mut firsts = vec![0; KEYS];
        for (index, candidate) in candidates.iter().enumerate().rev() {
            firsts[usize::from(candidate.key)] = u16::try_from(index).expect("the words are few");
        }
        Self { words, fourths, leads, candidates, firsts }
    }

    /// Calls `visit` with each offset at which a word starts, in any case, and the longest such word.
    pub fn each(&self, text: &str, mut visit: impl FnMut(usize, &Word<T>)) {
        blocks::each(text, 0..text.len(), |block| {
            let is_small = |byte: u8| byte.wrapping_sub(b'a') < 26;
            let starts = block.marks(|[previous, byte, _]| may_start(byte) & !(is_letter(previous) & is_small(byte)));
            // These are gathered with no branch, which would be mispredicted at each of them.
            let likely = block.places(starts | self.inside(block)).fold(0, |likely, (place, _)| {
                let bytes = block.four(place);
                likely | u64::from(self.fourths[key(bytes & THREE)] >> ((bytes >> 24) % 8) & 1) << place
            });
            for (place, start) in block.places(likely) {
                if let Some(word) = self.longest(&text.as_bytes()[start..], key(block.four(place) & THREE)) {
                    visit(start, word);
                }
            }
        });
    }

    /// The places at which a word may start inside another.
    fn inside(&self, block: &Block) -> u64 {
        (0..16).rev().fold(0, |marks, group| marks << 4 | u64::from(self.leads[key(block.four(4 * group + 3))]))
    }

    /// The longest word with this `key` that `rest` starts with.
    fn longest(&self, rest: &[u8], key: usize) -> Option<&Word<T>> {
        let bytes = u64::from_le_bytes(padded(rest));
        let candidates = self.candidates[usize::from(self.firsts[key])..].iter();
        let own = candidates.take_while(|candidate| usize::from(candidate.key) == key);
        own.filter(|Candidate { head: [head, mask], .. }| bytes & mask == *head)
            .map(|candidate| &self.words[usize::from(candidate.word)])
            .find(|word| {
                let form = word.form.as_bytes();
                form.len() <= 8 || rest.get(8..form.len()).is_some_and(|tail| tail.eq_ignore_ascii_case(&form[8..]))
            })
    }
}
