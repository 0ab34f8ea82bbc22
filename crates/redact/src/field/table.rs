//! Finds the fields of tables, whose heading labels a whole column: CSV and its relatives, Markdown,
//! HTML, the output of database clients, SQL's `INSERT`, and rows that are lists.

mod html;
mod row;

use std::ops::Range;

use self::row::{Delimiter, bracketed_cells, split_header, split_line, without_line_number};
use super::{LabelledValue, Record};
use crate::detect::credential::is_secret;
use crate::finding::{Detection, Detector};
use crate::fold::Folded;
use crate::label::Label;
use crate::scan::ByteClass;

const MAX_HEADING_BYTES: usize = 48;
const MAX_HEADING_WORDS: usize = 6;
const MAX_HEADER_BYTES: usize = 4096;
/// How much may stand between two bracketed rows, as `], "rows": [` and `) VALUES ` do.
const MAX_ROW_GAP_BYTES: usize = 40;
/// Any key that takes this for a secret is the heading of a column of secrets.
const SAMPLE_SECRET: &str = "xK9qPz3RmW7vTn2LbH";
const BRACKETS: ByteClass<2> = ByteClass([b'('..=b'(', b'['..=b'[']);

/// The columns of a table that has something to mask.
struct Header<'a> {
    columns: Vec<Column<'a>>,
    record: Record,
}

struct Column<'a> {
    heading: &'a str,
    label: Option<Label>,
    holds_secrets: bool,
}

pub(super) fn find(folded: &Folded<'_>, detections: &mut Vec<Detection>) {
    find_in_lines(folded, detections);
    find_in_brackets(&folded.text, detections);
    find_in_html(&folded.text, detections);
}

fn find_in_html(text: &str, detections: &mut Vec<Detection>) {
    let mut header: Option<Header<'_>> = None;
    html::for_each_row(text, |cells| {
        let is_read = judge_pair(text, cells, Delimiter::Byte(b'\t'), detections)
            || header.as_ref().is_some_and(|header| {
                header.columns.len() == cells.len() && header.judge_row(text, cells, detections)
            });
        if !is_read {
            header = Header::read(text, cells);
        }
    });
}

fn find_in_lines(folded: &Folded<'_>, detections: &mut Vec<Detection>) {
    let text = &*folded.text;
    let mut table: Option<(Header<'_>, Delimiter)> = None;
    let mut previous_pair = None;
    let mut is_numbered = false;
    let mut start = 0;
    for end in memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]) {
        let line = start..end;
        start = end + 1;
        // Folding makes two line breaks of an escaped `\r\n`.
        let is_half_a_break = line.is_empty() && spelling_of_line_break(folded, end) > 1;
        if is_half_a_break || is_rule(&text[line.clone()]) {
            continue;
        }

        if let Some((header, delimiter)) = &table {
            let line_start = line.start;
            let line = if is_numbered {
                without_line_number(text, line.clone())
            } else {
                line.clone()
            };
            let row = within_string(folded, line_start, line.clone());
            let cells = split_line(text, row.clone(), *delimiter);
            let is_row = judge_pair(text, &cells, *delimiter, detections)
                || header.judge_row(text, &cells, detections);
            if is_row && row == line {
                continue;
            }
        }

        table = None;
        let whole_line = after_opening_quote(folded, line);
        let line = without_line_number(text, whole_line.clone());
        is_numbered = line != whole_line;
        let Some(delimiter) = Delimiter::of_header(&text[line.clone()]) else {
            previous_pair = None;
            continue;
        };
        let cells = split_header(text, line, delimiter);
        // The first line of two columns may be a header as well as a label and its value.
        let is_below_header = previous_pair == Some(delimiter);
        let before = detections.len();
        let is_pair = judge_pair(text, &cells, delimiter, detections);
        if is_pair && !is_below_header && ends_in_common_words(text, &cells) {
            detections.truncate(before);
        }
        if !(is_pair && is_below_header) {
            table = Header::read(text, &cells).map(|header| (header, delimiter));
        }
        previous_pair = (cells.len() == 2).then_some(delimiter);
    }
}

/// Finds `(first_name, dob) VALUES ('Mia', …)`, and `[["first_name", "dob"], ["Mia", …]]`.
fn find_in_brackets(text: &str, detections: &mut Vec<Detection>) {
    let mut brackets = BRACKETS.cursor(text.as_bytes());
    let mut offset = 0;
    while let Some(open) = brackets.next_from(offset) {
        offset = open + 1;
        if !may_open_header(&text.as_bytes()[offset..]) {
            continue;
        }
        let Some((cells, end)) = bracketed_cells(text, open, MAX_HEADER_BYTES) else {
            continue;
        };
        let Some(mut row_start) = next_row(text, end) else {
            continue;
        };
        // Bare words in brackets are a call's arguments, except in SQL.
        let is_quoted = text[..cells[0].start].ends_with(['"', '\'']);
        let gap = text[end..row_start].trim();
        if !is_quoted && !gap.eq_ignore_ascii_case("values") {
            continue;
        }
        let Some(header) = Header::read(text, &cells) else {
            continue;
        };
        while let Some((cells, end)) = bracketed_cells(text, row_start, usize::MAX) {
            // A bare word in brackets is a variable.
            let is_literal = |cell: &Range<usize>| {
                !text[cell.clone()].starts_with(char::is_alphabetic)
                    || text[..cell.start].ends_with(['"', '\''])
            };
            offset = end;
            if !cells.iter().any(is_literal) || !header.judge_row(text, &cells, detections) {
                offset = row_start;
                break;
            }
            let Some(next) = next_row(text, end) else {
                break;
            };
            row_start = next;
        }
    }
}

/// Rules out most calls and remarks, which start with no quote and have no `VALUES` after them.
fn may_open_header(inside: &[u8]) -> bool {
    let inside = &inside[..inside.len().min(MAX_HEADER_BYTES)];
    if matches!(inside.trim_ascii_start(), [b'"' | b'\'' | b'`', ..]) {
        return true;
    }
    // A heading in quotes may have a bracket in it, and then the row has to be read properly.
    let is_mark = |byte: &u8| matches!(byte, b'(' | b')' | b'[' | b']' | b'"' | b'\'');
    match inside.iter().position(is_mark).map(|at| &inside[at..]) {
        Some([b')' | b']', after @ ..]) => {
            matches!(after.trim_ascii_start(), [b'v' | b'V', ..] | [])
        }
        Some([b'"' | b'\'', ..]) => true,
        _ => false,
    }
}

/// Returns the bracket that opens the row after this offset.
fn next_row(text: &str, offset: usize) -> Option<usize> {
    let is_bracket = |byte: &u8| matches!(byte, b'(' | b'[');
    let bytes = text.as_bytes();
    let mut gap = bytes[offset..].iter().take(MAX_ROW_GAP_BYTES);
    let first = offset + gap.position(is_bracket)?;
    // A bracket after a name opens the arguments of a call.
    let before = &text[offset..first];
    if before.ends_with(|c: char| c.is_ascii_alphanumeric())
        && !before.trim_start().eq_ignore_ascii_case("values")
    {
        return None;
    }
    let is_blank_or_bracket = |byte: &&u8| byte.is_ascii_whitespace() || is_bracket(byte);
    let opening = bytes[first..].iter().take(MAX_ROW_GAP_BYTES);
    let opening = &bytes[first..first + opening.take_while(is_blank_or_bracket).count()];
    Some(first + opening.iter().rposition(is_bracket)?)
}

/// Judges a row such as `| Date of birth | 1985-03-14 |`, in which the first cell is the label.
/// Returns whether that gives the second cell away.
fn judge_pair(
    text: &str,
    cells: &[Range<usize>],
    delimiter: Delimiter,
    detections: &mut Vec<Detection>,
) -> bool {
    let [key, value] = cells else {
        return false;
    };
    let key = &text[key.clone()];
    let second = &text[value.clone()];
    // A comma between two phrases is more likely prose, and two labels make a header.
    let is_prose = delimiter == Delimiter::Byte(b',') && text[..value.start].ends_with(' ');
    // `password   = "…"` is an aligned assignment, and `grep password | wc` a pipeline.
    let is_pipeline = delimiter == Delimiter::Byte(b'|')
        && key.contains(' ')
        && key.starts_with(char::is_lowercase)
        && !text[..cells[0].start].trim_end_matches(' ').ends_with('|');
    if is_prose
        || is_pipeline
        || second.starts_with("= ")
        || is_source_code(text, cells)
        || !is_heading(key)
    {
        return false;
    }
    if Label::of_key(second).is_some() && !second.contains(char::is_numeric) {
        return false;
    }
    let before = detections.len();
    Column::new(key).judge(text, value.clone(), Record::default(), detections);
    detections.len() > before
}

/// Matches a line of a list or of statements, which ends in its delimiter, an import, a line of a
/// block comment, and a statement with a comment after it.
fn is_source_code(text: &str, cells: &[Range<usize>]) -> bool {
    let [first, .., last] = cells else {
        return false;
    };
    let is_indented = text[..first.start]
        .trim_end_matches(['"', '\''])
        .ends_with([' ', '\t']);
    let is_drawn = text[..first.start]
        .trim_end_matches(' ')
        .ends_with(['|', '│']);
    let ends_in_delimiter = last.is_empty() && (cells.len() == 2 || (is_indented && !is_drawn));
    let opens_statement = ["from ", "import ", "return ", "if "]
        .iter()
        .any(|keyword| text[first.clone()].starts_with(keyword));
    ends_in_delimiter
        || opens_statement
        || (is_indented && !is_drawn && text[first.clone()] == *"*")
        || text[last.clone()].starts_with("# ")
        || text[last.clone()] == *"'"
}

/// Returns whether the row is a pair whose second cell is a heading such as `Total`.
fn ends_in_common_words(text: &str, cells: &[Range<usize>]) -> bool {
    let is_common = |word: &str| tracekeep_ner::is_common_word(&word.to_lowercase());
    matches!(cells, [_, second] if text[second.clone()].split([' ', '_']).all(is_common))
}

impl<'a> Header<'a> {
    /// Returns `None` unless every cell is a heading, and one of them labels something to mask.
    fn read(text: &'a str, cells: &[Range<usize>]) -> Option<Self> {
        let headings = cells.iter().map(|cell| &text[cell.clone()]);
        if cells.len() < 2 || !headings.clone().all(is_heading) || is_source_code(text, cells) {
            return None;
        }
        let columns: Vec<_> = headings.map(Column::new).collect();
        let mut record = Record::default();
        for label in columns.iter().filter_map(|column| column.label) {
            record.add_field(label, || "");
        }
        let is_sensitive = |column: &Column<'_>| {
            column.holds_secrets
                || column.label.is_some_and(|label| {
                    label.is_personal()
                        || matches!(label, Label::Name | Label::Role | Label::Address)
                })
        };
        columns
            .iter()
            .any(is_sensitive)
            .then_some(Self { columns, record })
    }

    /// Judges each cell by its column. Returns false if the cells are no row of this table.
    fn judge_row(
        &self,
        text: &str,
        cells: &[Range<usize>],
        detections: &mut Vec<Detection>,
    ) -> bool {
        // A data frame prints its index with no heading.
        let is_indexed =
            cells.len() == self.columns.len() + 1 && text[cells[0].clone()].parse::<u64>().is_ok();
        let cells = &cells[usize::from(is_indexed)..];
        // A writer may leave out empty cells at the end, or fail to quote a comma in the last.
        if cells.len() < 2 || cells.len() < self.columns.len() / 2 {
            return false;
        }
        for (column, cell) in self.columns.iter().zip(cells) {
            column.judge(text, cell.clone(), self.record, detections);
        }
        true
    }
}

impl<'a> Column<'a> {
    fn new(heading: &'a str) -> Self {
        Self {
            heading,
            label: Label::of_key(heading),
            holds_secrets: is_secret(heading, SAMPLE_SECRET),
        }
    }

    fn judge(
        &self,
        text: &str,
        cell: Range<usize>,
        record: Record,
        detections: &mut Vec<Detection>,
    ) {
        if self.holds_secrets && is_secret(self.heading, &text[cell.clone()]) {
            detections.push(Detector::Credential.labelled_detection(cell));
        } else if let Some(label) = self.label {
            detections.extend(LabelledValue::delimited(label, text, cell).judge(text, || record));
        }
    }
}

fn is_heading(cell: &str) -> bool {
    let is_allowed = |c: char| {
        c.is_alphanumeric()
            || matches!(
                c,
                ' ' | '_' | '-' | '.' | '/' | '#' | '(' | ')' | '\'' | '*' | '?' | '%' | '$'
            )
    };
    cell.len() <= MAX_HEADING_BYTES
        && cell.chars().all(is_allowed)
        && cell.split(' ').count() <= MAX_HEADING_WORDS
        && cell.contains('(') == cell.contains(')')
        && !cell.starts_with(char::is_numeric)
}

/// Returns whether the line only draws a border, as `|---|:--:|` and `+----+` do.
fn is_rule(line: &str) -> bool {
    let is_drawn = |c| matches!(c, '-' | '=' | '+' | '|' | ':' | ' ' | '\r' | '─'..='╿');
    line.chars().all(is_drawn) && line.contains(['-', '=', '─'])
}

/// A table in a JSON string starts after the quote that opens the string. That quote is escaped
/// less deeply than the table's own line breaks.
fn after_opening_quote(folded: &Folded<'_>, line: Range<usize>) -> Range<usize> {
    let line_break = spelling_of_line_break(folded, line.end);
    if line_break == 1 {
        return line;
    }
    let from = line.start.max(line.end.saturating_sub(MAX_HEADER_BYTES));
    let quotes = memchr::memrchr_iter(b'"', &folded.text.as_bytes()[from..line.end]);
    let mut quotes = quotes.map(|distance| from + distance);
    let opening = quotes.find(|quote| folded.spelling_length(*quote) < line_break);
    opening.map_or(line.start, |quote| quote + 1)..line.end
}

/// The last row of a table in a JSON string ends at the quote that closes the string.
fn within_string(folded: &Folded<'_>, line_start: usize, line: Range<usize>) -> Range<usize> {
    let line_break = spelling_of_line_break(folded, line_start - 1);
    let quotes = memchr::memchr_iter(b'"', &folded.text.as_bytes()[line.clone()]);
    let mut quotes = quotes
        .map(|distance| line.start + distance)
        .take_while(|_| line_break > 1);
    let closing = quotes.find(|quote| folded.spelling_length(*quote) < line_break);
    line.start..closing.unwrap_or(line.end)
}

fn spelling_of_line_break(folded: &Folded<'_>, offset: usize) -> usize {
    if offset < folded.text.len() {
        folded.spelling_length(offset)
    } else {
        1
    }
}
