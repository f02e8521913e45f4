//! Aligned text for a terminal. The first rows set the widths, so that a long result still streams.

use std::borrow::Cow;
use std::io::Write;

use lalian::{Batches, Result};
use unicode_width::UnicodeWidthStr;

use super::{Output, printers, put};

const MEASURED_ROWS: usize = 1000;
const GAP: &str = "  ";

/// Text that cannot move the cursor, change colours or turn the line around.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{2028}' | '\u{2029}')
    };
    match text.contains(is_unsafe) {
        true => {
            text.chars().map(|c| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
        }
        false => text.into(),
    }
}

struct Layout {
    widths: Vec<usize>,
    is_number: Vec<bool>,
}

impl Layout {
    fn write(&self, cells: &[String], out: &mut dyn Write) -> Result<()> {
        let padded = cells.iter().enumerate().map(|(place, cell)| {
            let padding = " ".repeat(self.widths[place].saturating_sub(cell.width()));
            if self.is_number[place] { padding + cell } else { cell.clone() + &padding }
        });
        put(out, format!("{}\n", padded.collect::<Vec<_>>().join(GAP).trim_end()).as_bytes())
    }
}

pub(super) fn write(rows: Batches, options: &Output, out: &mut dyn Write) -> Result<()> {
    let schema = rows.schema();
    let to_cells = |batch: Result<arrow_array::RecordBatch>| {
        let batch = batch?;
        let (printers, mut text) = (printers(&batch)?, Vec::new());
        let mut cell = |printer: &lalian::text::Printer, row| {
            text.clear();
            printer.write(row, &mut text);
            if printer.is_null(row) {
                options.null.clone()
            } else {
                escape_controls(&String::from_utf8_lossy(&text)).into_owned()
            }
        };
        Ok((0..batch.num_rows())
            .map(|row| printers.iter().map(|printer| cell(printer, row)).collect())
            .collect::<Vec<Vec<String>>>())
    };
    let mut rows = lalian::pipeline::flatten(rows.map(to_cells));
    let first = rows.by_ref().take(MEASURED_ROWS).collect::<Result<Vec<_>>>()?;
    let names: Vec<String> = schema.fields().iter().map(|field| escape_controls(field.name()).into_owned()).collect();
    let widest = |place: usize| first.iter().chain([&names]).map(|row| row[place].width()).max().unwrap_or(0);
    let is_number = schema.fields().iter().map(|field| field.data_type().is_numeric()).collect();
    let layout = Layout { widths: (0..names.len()).map(widest).collect(), is_number };
    if options.header {
        layout.write(&names, out)?;
        layout.write(&layout.widths.iter().map(|&width| "─".repeat(width)).collect::<Vec<_>>(), out)?;
    }
    first.into_iter().map(Ok).chain(rows).try_for_each(|row| layout.write(&row?, out))
}
