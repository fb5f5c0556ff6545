//! Tables for programs to read, written as Parquet and CSV.

use crate::stats::Estimate;
use crate::wording::printable_lines;
use anyhow::Result;
use polars::prelude::{
    Column, CsvWriter, DataFrame, DataType, NamedFrom, ParquetWriter, SerWriter, Series,
};

/// A finished table. Nothing reads it back.
pub struct Frame(DataFrame);

/// Collects columns from rows of any kind.
pub struct Columns<'a, Row> {
    rows: &'a [Row],
    columns: Vec<Column>,
}

impl<'a, Row> Columns<'a, Row> {
    pub fn of(rows: &'a [Row]) -> Self {
        Self {
            rows,
            columns: Vec::new(),
        }
    }

    pub fn with<T>(mut self, name: &str, value: impl Fn(&'a Row) -> T) -> Self
    where
        Series: NamedFrom<Vec<T>, [T]>,
    {
        let values: Vec<T> = self.rows.iter().map(value).collect();
        self.columns.push(Series::new(name.into(), values).into());
        self
    }

    /// Three columns: the value, and the ends of its interval.
    pub fn estimate(self, name: &str, value: impl Fn(&'a Row) -> Option<Estimate>) -> Self {
        self.with(name, |row| Some(value(row)?.value))
            .with(&format!("{name}_low"), |row| Some(value(row)?.ci95?[0]))
            .with(&format!("{name}_high"), |row| Some(value(row)?.ci95?[1]))
    }

    pub fn frame(self) -> Result<Frame> {
        Ok(Frame(DataFrame::new(self.rows.len(), self.columns)?))
    }
}

impl Frame {
    pub fn is_empty(&self) -> bool {
        self.0.height() == 0
    }

    pub fn to_parquet(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        ParquetWriter::new(&mut bytes).finish(&mut self.0.clone())?;
        Ok(bytes)
    }

    pub fn to_csv(&self) -> Result<Vec<u8>> {
        let columns = self.0.columns().iter().map(with_inert_text);
        let mut safe = DataFrame::new(self.0.height(), columns.collect::<Result<_>>()?)?;
        let mut bytes = Vec::new();
        CsvWriter::new(&mut bytes).finish(&mut safe)?;
        Ok(bytes)
    }
}

fn with_inert_text(column: &Column) -> Result<Column> {
    if column.dtype() != &DataType::String {
        return Ok(column.clone());
    }
    let cells: Vec<Option<String>> = column.str()?.iter().map(|text| text.map(inert)).collect();
    Ok(Column::new(column.name().clone(), cells))
}

/// A spreadsheet would run a cell that starts like a formula.
fn inert(text: &str) -> String {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    let guard = if is_formula { "'" } else { "" };
    format!("{guard}{}", printable_lines(text))
}
