//! A list of words that is asked often, and so turns most others away with one look-up.

use super::text::is_one_of;

pub struct Words {
    /// In small letters.
    list: &'static [&'static str],
    /// By first letter and length, a bit for each last letter.
    outlines: [[u32; 8]; 32],
    /// By first letter, a bit for each second.
    heads: [u32; 32],
}

impl Words {
    pub const fn of(list: &'static [&'static str]) -> Self {
        let (mut outlines, mut heads, mut index) = ([[0; 8]; 32], [0; 32], 0);
        while index < list.len() {
            let word = list[index].as_bytes();
            outlines[word[0] as usize % 32][word.len() % 8] |= 1 << (word[word.len() - 1] % 32);
            heads[word[0] as usize % 32] |= if word.len() > 1 { 1 << (word[1] % 32) } else { u32::MAX };
            index += 1;
        }
        Self { list, outlines, heads }
    }

    /// Whether `word`, in any case, is listed.
    #[inline]
    pub fn has(&self, word: &[u8]) -> bool {
        let (Some(&first), Some(last)) = (word.first(), word.last()) else { return false };
        self.outlines[usize::from(first) % 32][word.len() % 8] >> (last % 32) & 1 == 1 && is_one_of(word, self.list)
    }

    /// Whether `text`, in any case, starts with a listed word.
    pub fn has_start_of(&self, text: &[u8]) -> bool {
        let Some(&first) = text.first() else { return false };
        let starts =
            |word: &&str| text.get(..word.len()).is_some_and(|head| head.eq_ignore_ascii_case(word.as_bytes()));
        self.heads[usize::from(first) % 32] >> (text.get(1).unwrap_or(&0) % 32) & 1 == 1 && self.list.iter().any(starts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_listed_word_is_turned_away_and_no_other_let_in() {
        let list = &["n", "no", "é", "nummer", "número", "是", "ninety-nine"];
        let words = Words::of(list);
        let ends = ["", "n", "O", "s", "0", "é"];
        for (stem, end) in
            list.iter().chain(&["", "Q", "NUMMER", "numbered"]).flat_map(|stem| ends.map(|end| (stem, end)))
        {
            let word = format!("{stem}{end}");
            let small = word.to_ascii_lowercase();
            assert_eq!(words.has(word.as_bytes()), list.contains(&small.as_str()), "{word}");
            assert_eq!(
                words.has_start_of(word.as_bytes()),
                list.iter().any(|listed| small.starts_with(listed)),
                "{word}"
            );
        }
    }
}
