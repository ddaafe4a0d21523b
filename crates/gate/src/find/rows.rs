//! Where a table's rows and cells begin and end.

use std::ops::Range;

use super::blocks;
use super::fold::ESCAPED_BREAK;
use super::swar::next_byte;
use super::text::{at, backward, before, forward, is_blank, is_break};

/// A quoted cell may hold line breaks, but a stray quote must not swallow the table.
const LONGEST_QUOTED: usize = 4096;

/// Sets `cells` to those of the row that starts as `line`, less their quotes and margins, and returns the row's end.
/// At most `most_broken` of them hold line breaks.
pub fn split(
    text: &str,
    mut line: Range<usize>,
    separator: u8,
    most_broken: usize,
    cells: &mut Vec<Range<usize>>,
) -> usize {
    let bytes = text.as_bytes();
    let is_margin = |byte| byte != separator && is_blank(byte) || byte == b' ';
    cells.clear();
    let mut start = line.start;
    // Most cells have neither a margin nor quotes.
    let mut is_plain = separator != b' ';
    blocks::each(text, line.clone(), |block| {
        let separators = if is_plain { block.marks(|[_, byte, _]| byte == separator) } else { 0 };
        for (_, end) in block.places(separators) {
            is_plain &= at(text, start) > b'"' && before(text, end, 1) > b' ';
            if !is_plain {
                break;
            }
            cells.push(start..end);
            start = end + 1;
        }
    });
    if is_plain && start < line.end && bytes[start] > b'"' && bytes[line.end - 1] > b' ' {
        cells.push(start..line.end);
        return line.end;
    }
    let mut broken_cells = 0;
    loop {
        start = forward(text, start, line.end - start, is_margin);
        let closing = (at(text, start) == b'"').then(|| closing_quote(text, start, separator)).flatten();
        let closing = closing.filter(|&closing| closing < line.end || broken_cells < most_broken);
        if let Some(closing) = closing.filter(|&closing| closing >= line.end) {
            broken_cells += 1;
            line.end = line_end(text, closing);
        }
        let from = closing.unwrap_or(start);
        let end = match separator {
            b' ' => {
                bytes[from..line.end].windows(2).position(|pair| pair == b"  ").map_or(line.end, |length| from + length)
            }
            _ => next_byte(text, from, line.end, separator),
        };
        cells.push(
            closing.map_or_else(|| start..backward(text, end, end - start, is_blank), |closing| start + 1..closing),
        );
        if end == line.end {
            return line.end;
        }
        start = end + 1;
    }
}

/// `line` with its neighbours from `floor` on, as far as the breaks between them lie in quoted cells of at most
/// `longest` bytes.
pub fn unwrapped(text: &str, mut line: Range<usize>, floor: usize, longest: usize) -> Range<usize> {
    let bytes = text.as_bytes();
    let is_edge = |byte| b"\t|;,".contains(&byte) || is_break(byte);
    let quotes_around = |place: usize| {
        let from = place.saturating_sub(longest);
        let opening = from + memchr::memrchr(b'"', &bytes[from..place])?;
        let closing = place + memchr::memchr(b'"', bytes.get(place..bytes.len().min(opening + longest + 2))?)?;
        (is_edge(before(text, opening, 1)) && is_edge(at(text, closing + 1))).then_some((opening, closing))
    };
    while let Some((opening, _)) = line.start.checked_sub(1).and_then(quotes_around).filter(|found| found.0 >= floor) {
        line.start = line_start(text, floor, opening);
    }
    while let Some((_, closing)) = quotes_around(line.end) {
        line.end = line_end(text, closing);
    }
    line
}

/// The start of the line that holds `place`, but no less than `floor`.
pub fn line_start(text: &str, floor: usize, place: usize) -> usize {
    let bytes = &text.as_bytes()[floor..place];
    floor + memchr::memrchr3(b'\n', b'\r', ESCAPED_BREAK, bytes).map_or(0, |offset| offset + 1)
}

pub fn line_end(text: &str, place: usize) -> usize {
    let rest = &text.as_bytes()[place..];
    place + memchr::memchr3(b'\n', b'\r', ESCAPED_BREAK, rest).unwrap_or(rest.len())
}

/// The quote that closes the cell which opens at `start`. Two in a row stand for one.
fn closing_quote(text: &str, start: usize, separator: u8) -> Option<usize> {
    let limit = text.len().min(start + LONGEST_QUOTED);
    let mut offset = start + 1;
    loop {
        offset += memchr::memchr(b'"', text.as_bytes().get(offset..limit)?)?;
        match at(text, offset + 1) {
            b'"' => offset += 2,
            next => return (next == separator || next <= b' ').then_some(offset),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_goes_on_through_quoted_line_breaks_but_not_without_end() {
        let (cell, mut cells) = ("\"a\nb\",", Vec::new());
        let wide = cell.repeat(64) + "c";
        assert_eq!(split(&wide, 0..2, b',', 64, &mut cells), wide.len());
        assert_eq!(cells.len(), 65);
        assert_eq!(split(&cell.repeat(1000), 0..2, b',', 64, &mut cells), 64 * cell.len() + 2);
    }
}
