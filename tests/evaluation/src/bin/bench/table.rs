//! Formats results as Markdown tables.

use std::fmt;

pub struct Table {
    title: String,
    /// The first column determines the rows.
    pub columns: Vec<Column>,
}

pub struct Column {
    heading: String,
    cells: Vec<Cell>,
}

struct Cell {
    metric: String,
    target: String,
    value: String,
}

impl Table {
    pub fn new(title: &str) -> Self {
        Self { title: title.to_owned(), columns: Vec::new() }
    }

    pub fn from_column(title: &str, column: Column) -> Self {
        Self { columns: vec![column], ..Self::new(title) }
    }

    fn build_rows(&self) -> Vec<Vec<&str>> {
        let headings = self.columns.iter().map(|column| column.heading.as_str());
        let mut rows = vec![["Figure"].into_iter().chain(headings).chain(["Target"]).collect()];
        for cell in self.columns.iter().take(1).flat_map(|first| &first.cells) {
            let values = self.columns.iter().map(|column| column.get_value(&cell.metric));
            rows.push([cell.metric.as_str()].into_iter().chain(values).chain([cell.target.as_str()]).collect());
        }
        rows
    }
}

impl Column {
    pub fn new(heading: &str) -> Self {
        Self { heading: heading.to_owned(), cells: Vec::new() }
    }

    /// Also prints the value to standard error immediately, because a section takes minutes.
    pub fn add_cell(&mut self, metric: &str, target: &str, value: impl fmt::Display) {
        eprintln!("[{:.0}] {}: {metric}: {value}", jiff::Timestamp::now(), self.heading);
        self.cells.push(Cell { metric: metric.to_owned(), target: target.to_owned(), value: value.to_string() });
    }

    fn get_value(&self, metric: &str) -> &str {
        self.cells.iter().find(|cell| cell.metric == metric).map_or("", |cell| &cell.value)
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let rows = self.build_rows();
        let width = |index: usize| rows.iter().map(|row| row[index].len()).max().unwrap_or_default();
        let widths: Vec<_> = (0..rows[0].len()).map(width).collect();
        writeln!(formatter, "\n{}\n", self.title)?;
        for (row_index, row) in rows.iter().enumerate() {
            let cells = row.iter().zip(&widths).map(|(text, width)| format!(" {text:width$} |"));
            writeln!(formatter, "|{}", cells.collect::<String>())?;
            if row_index == 0 {
                writeln!(formatter, "|{}", widths.iter().map(|width| "-".repeat(width + 2) + "|").collect::<String>())?;
            }
        }
        Ok(())
    }
}
