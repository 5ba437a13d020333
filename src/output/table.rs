//! Aligned columns.

use std::fmt::Display;

use anstyle::Style;
use unicode_width::UnicodeWidthStr;

use super::{DIM, line, plain, styled};

pub struct Cell {
    text: String,
    style: Style,
}

#[derive(Default)]
pub struct Table {
    rows: Vec<Vec<Cell>>,
}

impl Cell {
    pub fn new(text: impl Display) -> Self {
        Self::styled(Style::new(), text)
    }

    pub fn styled(style: Style, text: impl Display) -> Self {
        Self { text: plain(&text.to_string()), style }
    }

    pub fn or_dash(text: Option<impl Display>) -> Self {
        text.map_or_else(|| Self::styled(DIM, "-"), Self::new)
    }
}

impl Table {
    pub fn with_header(names: &[&str]) -> Self {
        Self { rows: vec![names.iter().map(|name| Cell::styled(DIM, name)).collect()] }
    }

    pub fn row(&mut self, cells: impl Into<Vec<Cell>>) {
        self.rows.push(cells.into());
    }

    /// A row of a label and its value, unless there is none.
    pub fn field(&mut self, label: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.row([Cell::styled(DIM, label), Cell::new(value)]);
        }
    }

    pub fn print(&self) -> anyhow::Result<()> {
        let columns = self.rows.iter().map(Vec::len).max().unwrap_or(0);
        let widest = |column: usize| {
            self.rows.iter().filter_map(|row| Some(row.split_last()?.1.get(column)?.text.width())).max()
        };
        let widths: Vec<_> = (0..columns).filter_map(widest).collect();
        for row in &self.rows {
            let Some((last, others)) = row.split_last() else { continue };
            let (mut text, mut indent) = (String::new(), String::from("\n"));
            for (cell, width) in others.iter().zip(&widths) {
                text += &styled(cell.style, &cell.text);
                text += &" ".repeat(width + 2 - cell.text.width());
                indent += &" ".repeat(width + 2);
            }
            if !last.text.trim_end().is_empty() {
                text += &styled(last.style, last.text.trim_end().replace('\n', &indent));
            }
            line(text.trim_end())?;
        }
        Ok(())
    }
}
