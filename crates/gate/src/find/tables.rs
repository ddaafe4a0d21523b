//! Values that the heading of their column gives away: CSV with any usual separator, Markdown, and aligned text.

use std::ops::Range;

use super::labels::{Class, Label};
use super::plausible::{self, Setting};
use super::rows::{line_end, line_start, split, unwrapped};
use super::text::{Set, at, before, count_digits, forward, is_blank, is_random, margin};
use super::vocabulary::FILLERS;
use super::{Found, Span, alike, blocks, credentials, nearby, phones};
use crate::Kind;

/// A space stands for two or more.
const SEPARATORS: &[u8] = b"\t|;, ";
const LONGEST_HEADING: usize = 64;
/// A form's export heads columns with its questions. Unlike prose, it has no space after its separators.
const LONGEST_QUESTION: usize = 512;
/// What proves to be no row is read again from its next line, but then through only so many cells with line breaks.
const BROKEN_CELLS_AGAIN: usize = 64;
/// A table ends after this many lines in a row that are not its rows.
const STRAY_LINES: usize = 3;

struct Table {
    separator: u8,
    /// Whether its lines are numbered, which the heading's shows. A row's own first cell may be a number too.
    has_margin: bool,
    width: usize,
    columns: Vec<(usize, Class)>,
}

/// `known` are the numbers that need no label, in order. A cell that is one is not read again.
pub fn find(text: &str, mut labels: &[Label], mut known: &[Span], found: &mut Found) {
    let (mut table, mut strays): (Option<Table>, _) = (None, 0);
    let (mut start, mut cells) = (0, Vec::new());
    // How far cells have been split and headings joined, so that neither is done over and over.
    let (mut furthest_cell, mut unwrapped_to) = (0, 0);
    while start < text.len() {
        labels = &labels[labels.iter().take_while(|label| label.start < start).count()..];
        if table.is_none() {
            let Some(label) = labels.first() else { return };
            start = line_start(text, start, label.start);
        }
        let line = start..line_end(text, start);
        let mut end = line.end;
        let mut is_row = false;
        let most_broken = if line.start < furthest_cell { BROKEN_CELLS_AGAIN } else { usize::MAX };
        if let Some(table) = table.as_ref().filter(|_| !line.is_empty()) {
            let first = if table.has_margin { margin(text, line.start).min(line.end) } else { line.start };
            let row_end = split(text, first..line.end, table.separator, most_broken, &mut cells);
            furthest_cell = furthest_cell.max(row_end);
            // Some programs leave out a row's last empty cells, and some add one.
            is_row = cells.len() <= table.width + 1 && cells.len() * 2 > table.width;
            if is_row {
                (end, strays) = (row_end, 0);
                is_row = table.read(text, &cells, &mut known, found) || table.width > 1;
            }
            strays += if is_row {
                0
            } else if table.width == 1 {
                STRAY_LINES
            } else {
                1
            };
        }
        let labels_before = |end| &labels[..labels.iter().take_while(|label| label.start < end).count()];
        let mut headed = None;
        // A spreadsheet saves a heading that wraps in quotes, over several lines.
        if line.start >= unwrapped_to && labels.first().is_some_and(|label| label.start < end) {
            let whole = unwrapped(text, line.clone(), unwrapped_to, LONGEST_QUESTION);
            unwrapped_to = whole.end;
            if whole != line {
                headed = Table::headed(text, whole.clone(), labels_before(whole.end), most_broken, &mut cells);
                end = if headed.is_some() { end.max(whole.end) } else { end };
            }
        }
        let headed =
            headed.or_else(|| Table::headed(text, line.clone(), labels_before(line.end), most_broken, &mut cells));
        furthest_cell = furthest_cell.max(cells.last().map_or(0, |cell| cell.end));
        if let Some(mut next) = headed.filter(|next| !is_row || next.width > 1) {
            // What looks like a heading may be a row of words.
            if let Some(old) = table.filter(|old| is_row && old.width == next.width) {
                let kept: Vec<_> = old
                    .columns
                    .into_iter()
                    .filter(|old| {
                        old.1 != Class::Reference && next.columns.binary_search_by_key(&old.0, |new| new.0).is_err()
                    })
                    .collect();
                next.columns.extend(kept);
                next.columns.sort_unstable_by_key(|column| column.0);
            }
            (table, strays) = (Some(next), 0);
        }
        table.take_if(|_| strays >= STRAY_LINES);
        start = end + 1;
    }
}

impl Table {
    /// The table that `line` heads, if it is a row of short names with `labels` among them.
    fn headed(
        text: &str,
        line: Range<usize>,
        labels: &[Label],
        most_broken: usize,
        cells: &mut Vec<Range<usize>>,
    ) -> Option<Self> {
        let bytes = text.as_bytes();
        // A sentence or a line of code may lead up to the first heading.
        let is_within = |cell: &Range<usize>, longest| {
            let (name, signs) = (&bytes[cell.clone()], const { &Set::of(b"={}@<\"") });
            name.len() <= longest && !name.iter().any(|&byte| signs.has(byte)) && count_digits(name) <= 4
        };
        let is_heading = |cell: &Range<usize>| {
            is_within(cell, if before(text, cell.start, 1) == b' ' { LONGEST_HEADING } else { LONGEST_QUESTION })
        };
        let first = labels.first()?;
        let near = |line: &Range<usize>| {
            first.start.saturating_sub(LONGEST_HEADING).max(line.start)..line.end.min(first.end + LONGEST_HEADING)
        };
        // Most lines with a label are prose, code or a log's fields.
        if line.len() > LONGEST_HEADING && !blocks::any(text, near(&line).start..near(&line).end - 1, is_separator) {
            return None;
        }
        let start = margin(text, line.start);
        let has_margin = start > line.start && start <= first.start;
        let line = if has_margin { start..line.end } else { line };
        let separator = separator_in(text, near(&line));
        if separator.is_none() && line.len() > LONGEST_HEADING
            || b",;({".contains(&at(text, line.end - 1))
                && bytes[line.clone()].contains(&b' ')
                && !(separator == Some(b';') && bytes[line.start..line.end - 1].contains(&b';'))
        {
            return None;
        }
        let separator = separator.unwrap_or(b'\t');
        split(text, line, separator, most_broken, cells);
        // One name and a comma are a line of a list in code.
        let is_listed = cells.len() == 2
            && cells[1].is_empty()
            && separator != b'\t'
            && is_blank(at(text, cells[0].start.wrapping_sub(1)));
        // A field and its value, each pair on its own line.
        let is_pair = cells.len() == 2
            && first.end <= cells[0].end
            && cells[1].len() > 8
            && first.class.is_credential()
            && is_random(&bytes[cells[1].clone()]);
        if is_listed || is_pair || !cells[1..].iter().all(is_heading) {
            return None;
        }
        let mut columns: Vec<(usize, Class)> = Vec::new();
        for label in labels {
            let column = cells.partition_point(|cell| cell.end < label.end);
            let Some(cell) = cells.get(column).filter(|cell| cell.start <= label.start) else { continue };
            let is_near = column == 0 && cells.len() > 1 && cell.end - label.end < 16
                || is_within(cell, LONGEST_HEADING) && bytes[cell.clone()].split(|&byte| byte == b' ').count() <= 5;
            let Some(class) = is_near.then(|| class_of(text, label, cell.end)).flatten() else { continue };
            match columns.last_mut().filter(|last| last.0 == column) {
                Some(last) if last.1 == Class::Reference || !label.is_vague => last.1 = class,
                Some(_) => {}
                None => columns.push((column, class)),
            }
        }
        (!columns.is_empty()).then_some(Self { separator, has_margin, width: cells.len(), columns })
    }

    /// Whether any cell was a value.
    fn read(&self, text: &str, cells: &[Range<usize>], known: &mut &[Span], found: &mut Found) -> bool {
        let mut any = false;
        for (cell, class) in self.columns.iter().map_while(|&(column, class)| Some((cells.get(column)?, class))) {
            // Markdown sets values in backticks.
            let marks = usize::from(cell.len() > 2 && at(text, cell.start) == b'`' && at(text, cell.end - 1) == b'`');
            let cell = cell.start + marks..cell.end - marks;
            any |= if class.is_credential() {
                let is_rule = text.as_bytes()[cell.clone()].iter().all(|byte| b"-=:+ ".contains(byte));
                let setting = if self.is_data(text, cells, &cell) { Setting::Literal } else { Setting::Mentioned };
                !is_rule && plausible::take(text, class, cell.clone(), setting, found)
            } else {
                *known = &known[known.iter().take_while(|span| span.start < cell.start).count()..];
                known.first().is_some_and(|span| (span.start..span.end) == cell)
                    || number(text, class, cell.clone(), found)
            };
        }
        any
    }

    /// Whether a row is surely one, and not a line of prose or code that has as many commas.
    fn is_data(&self, text: &str, cells: &[Range<usize>], cell: &Range<usize>) -> bool {
        let [first, second, ..] = cells else { return false };
        let last = &cells[cells.len() - 1];
        let is_spaced = self.separator == b',' && text.as_bytes()[first.end..second.start].contains(&b' ');
        let is_call = text.as_bytes()[first.clone()].iter().take(LONGEST_HEADING).any(|byte| b"([=".contains(byte));
        let is_clause = last.is_empty()
            || text.as_bytes()[cell.clone()].contains(&b' ')
            || b").:;".contains(&at(text, last.end - 1));
        cells.len() == self.width && self.separator != b' ' && !(is_spaced && (is_call || is_clause))
    }
}

fn is_separator([_, byte, next]: [u8; 3]) -> bool {
    (byte == b'\t') | (byte == b'|') | (byte == b';') | (byte == b',') | (byte == b' ') & (next == b' ')
}

/// The first of [`SEPARATORS`] that lies inside `part`, less the white space around it.
fn separator_in(text: &str, part: Range<usize>) -> Option<u8> {
    let inner = text.as_bytes()[part.clone()].trim_ascii_start();
    let start = part.end - inner.len();
    let mut seen = 0u128;
    blocks::each(text, start..start + inner.trim_ascii_end().len(), |block| {
        block.places(block.marks(is_separator)).for_each(|(place, _)| seen |= 1 << (block.four(place) % 128));
    });
    SEPARATORS.iter().copied().find(|separator| seen >> separator & 1 == 1)
}

/// Takes the number in `cell`, and says whether there was one.
pub fn number(text: &str, class: Class, cell: Range<usize>, found: &mut Found) -> bool {
    // Spreadsheets keep a number's zeros by writing `="0123"` or `'0123`.
    let lead = forward(text, cell.start, cell.len().min(4), |byte| b"=\"'+( ".contains(&byte));
    let prefix = forward(text, lead, 3, |byte| byte.is_ascii_uppercase());
    let start = if prefix > lead && b" -".contains(&at(text, prefix)) { prefix + 1 } else { lead };
    if start >= cell.end {
        return false;
    }
    // They also format an id as an amount: `123,456,780.00`.
    let value = &text.as_bytes()[start..cell.end];
    let is_formatted = || {
        (7..=21).contains(&count_digits(value))
            && value.iter().all(|byte| b"0123456789,.'".contains(byte))
            && !phones::is_date(text, start)
    };
    match (nearby::number(text, class, start, found), class) {
        (Some(_), _) => return true,
        (None, Class::Reference) => return at(text, start).is_ascii_digit(),
        (None, Class::Id) if is_formatted() => found.add(Kind::NationalId, start..cell.end),
        (None, Class::Phone) if is_formatted() => found.add(Kind::Phone, start..cell.end),
        (None, Class::Card) if is_formatted() && value.contains(&b',') && value.len() > 16 => {
            found.add(Kind::Card, start..cell.end)
        }
        _ => return false,
    }
    true
}

/// What a column holds whose heading has `label` and ends at `end`.
pub fn class_of(text: &str, label: &Label, end: usize) -> Option<Class> {
    let rest = &text.as_bytes()[label.end..end];
    let mut words = rest.split(|byte| !byte.is_ascii_alphabetic()).filter(|word| !word.is_empty());
    match label.class {
        Class::Login => None,
        class if class.is_credential() => {
            credentials::class_of(text, label, end).filter(|_| words.count() == 0 && !rest.contains(&b')'))
        }
        Class::Id | Class::Phone if alike::is_about(text, label.end..end) => None,
        class => (!label.is_vague || words.all(|word| FILLERS.has(word))).then_some(class),
    }
}
