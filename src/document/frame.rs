//! Tables for programs to read, written as Parquet and CSV.

use crate::stats::Estimate;
use anyhow::Result;
use polars::prelude::{
    Column, CsvWriter, DataFrame, DataType, NamedFrom, ParquetWriter, SerWriter, Series,
};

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
        self.columns
            .push(Series::new(name.into(), self.rows.iter().map(value).collect::<Vec<T>>()).into());
        self
    }

    /// Three columns: the value, and the ends of its interval.
    pub fn estimate(self, name: &str, value: impl Fn(&'a Row) -> Option<Estimate>) -> Self {
        self.with(name, |row| value(row).map(|estimate| estimate.value))
            .with(&format!("{name}_low"), |row| Some(value(row)?.ci95?[0]))
            .with(&format!("{name}_high"), |row| Some(value(row)?.ci95?[1]))
    }

    pub fn frame(self) -> Result<Frame> {
        Ok(Frame(DataFrame::new(self.rows.len(), self.columns)?))
    }
}

impl Frame {
    pub fn rows(&self) -> std::ops::Range<usize> {
        0..self.0.height()
    }

    pub fn number(&self, column: &str, row: usize) -> Option<f64> {
        self.0.column(column).ok()?.get(row).ok()?.extract()
    }

    pub fn flag(&self, column: &str, row: usize) -> bool {
        self.number(column, row) == Some(1.0)
    }

    pub fn text(&self, column: &str, row: usize) -> Option<&str> {
        self.0.column(column).ok()?.str().ok()?.get(row)
    }

    pub fn estimate(&self, column: &str, row: usize) -> Option<Estimate> {
        let end = |end| self.number(&format!("{column}_{end}"), row);
        Some(Estimate {
            value: self.number(column, row)?,
            ci95: end("low").zip(end("high")).map(Into::into),
        })
    }

    pub fn to_parquet(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        ParquetWriter::new(&mut bytes).finish(&mut self.0.clone())?;
        Ok(bytes)
    }

    pub fn to_csv(&self) -> Result<Vec<u8>> {
        let columns = self.0.columns().iter().map(|column| {
            if column.dtype() != &DataType::String {
                return Ok(column.clone());
            }
            Ok(Column::new(
                column.name().clone(),
                column
                    .str()?
                    .iter()
                    .map(|text| text.map(inert))
                    .collect::<Vec<_>>(),
            ))
        });
        let mut safe = DataFrame::new(self.0.height(), columns.collect::<Result<_>>()?)?;
        let mut bytes = Vec::new();
        CsvWriter::new(&mut bytes).finish(&mut safe)?;
        Ok(bytes)
    }
}

/// A spreadsheet would run a cell that starts like a formula.
fn inert(text: &str) -> String {
    let is_formula =
        text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    format!(
        "{}{}",
        if is_formula { "'" } else { "" },
        crate::wording::printable_lines(text)
    )
}
