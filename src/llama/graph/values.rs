//! Reading and writing the values of a paused graph's nodes.
//!
//! All of it goes through the tensor's backend, since a GPU's buffers have no address on the host.

use super::Node;
use crate::ggml::TensorType;
use crate::llama::ffi;
use anyhow::{Context, Result, ensure};
use bytemuck::Pod;
use std::ops::Range;

impl Node<'_> {
    /// The values of an f32 tensor, row by row.
    pub fn floats(&self) -> Result<Vec<f32>> {
        self.all_values(ffi::GGML_TYPE_F32)
    }

    /// The values of an i32 tensor, row by row.
    pub fn indices(&self) -> Result<Vec<u32>> {
        self.all_values(ffi::GGML_TYPE_I32)
    }

    /// Replaces a computed result, so that later nodes see these values.
    pub fn set_floats(&self, values: &[f32]) -> Result<()> {
        let spans = self.spans(ffi::GGML_TYPE_F32, 0..self.row_count())?;
        self.write(&spans, bytemuck::cast_slice(values))
    }

    /// As [`Self::set_floats`], for an i32 tensor.
    pub(in crate::llama) fn set_indices(&self, values: &[u32]) -> Result<()> {
        let spans = self.spans(ffi::GGML_TYPE_I32, 0..self.row_count())?;
        self.write(&spans, bytemuck::cast_slice(values))
    }

    /// After a write of rows into an f16 cache: puts what `change` makes of them in their place.
    ///
    /// They are read from the cache and not from the write's source, which holds nothing where a
    /// GPU has fused the write with the RoPE before it.
    pub fn change_written_rows(
        &self,
        change: impl FnOnce(Vec<f32>) -> Result<Vec<f32>>,
    ) -> Result<()> {
        let index_node = self.source(1).context("the write has no indices")?;
        let indices: Vec<i64> = index_node.all_values(ffi::GGML_TYPE_I64)?;
        let rows = indices.into_iter().map(|index| index as usize);
        let spans = self.spans(ffi::GGML_TYPE_F16, rows)?;

        let halves: Vec<u16> = self.read(&spans);
        let written = TensorType::F16.decode(bytemuck::cast_slice(&halves))?;
        let changed = TensorType::F16.encode(&change(written)?)?;
        self.write(&spans, &changed)
    }

    fn row_count(&self) -> usize {
        self.shape()[1..].iter().product()
    }

    /// `T` must have the layout of `kind`.
    fn all_values<T: Pod>(&self, kind: ffi::ggml_type) -> Result<Vec<T>> {
        let spans = self.spans(kind, 0..self.row_count())?;
        Ok(self.read(&spans))
    }

    /// Where these rows lie. Fails unless they exist, and are packed runs of `kind`.
    fn spans(&self, kind: ffi::ggml_type, rows: impl Iterator<Item = usize>) -> Result<Spans> {
        let tensor = self.tensor();
        let name = self.name();
        let is_allocated = !tensor.buffer.is_null() && !tensor.data.is_null();
        ensure!(is_allocated, "{name} holds no values");
        let value_bytes = TensorType::from_raw(kind)
            .and_then(|kind| kind.bytes(1))
            .context("not a plain type")?;
        // Views step by their own strides.
        let [value_stride, row_stride, plane_stride, cube_stride] = tensor.nb;
        ensure!(
            tensor.type_ == kind && value_stride as u64 == value_bytes,
            "{name} has an unexpected layout"
        );

        let [width, height, planes, _] = self.shape();
        let mut spans = Spans::default();
        for index in rows {
            ensure!(index < self.row_count(), "a row lies outside {name}");
            let row = index % height;
            let plane = index / height % planes;
            let cube = index / (height * planes);
            let start = row * row_stride + plane * plane_stride + cube * cube_stride;
            spans.push(start..start + width * value_stride);
        }
        Ok(spans)
    }

    fn read<T: Pod>(&self, spans: &Spans) -> Vec<T> {
        let mut values = vec![T::zeroed(); spans.bytes() / size_of::<T>()];
        let mut unfilled: &mut [u8] = bytemuck::cast_slice_mut(&mut values);
        for span in &spans.ranges {
            let (part, rest) = unfilled.split_at_mut(span.len());
            let target = part.as_mut_ptr().cast();
            // SAFETY: the spans lie in this tensor, which is allocated, and `part` is as long as
            // the span. llama.cpp waits for the device before it pauses.
            unsafe { ffi::ggml_backend_tensor_get(self.raw, target, span.start, span.len()) };
            unfilled = rest;
        }
        values
    }

    fn write(&self, spans: &Spans, mut bytes: &[u8]) -> Result<()> {
        let name = self.name();
        ensure!(bytes.len() == spans.bytes(), "{name} has another size");
        for span in &spans.ranges {
            let (part, rest) = bytes.split_at(span.len());
            let source = part.as_ptr().cast();
            // SAFETY: as in `read`. Nothing computes during a pause, and results are writable.
            unsafe { ffi::ggml_backend_tensor_set(self.raw, source, span.start, span.len()) };
            bytes = rest;
        }
        Ok(())
    }
}

/// Bytes of a tensor, counted from its start.
#[derive(Default)]
struct Spans {
    ranges: Vec<Range<usize>>,
}

impl Spans {
    /// Joins a range to the one that it follows, since each is a transfer of its own on a GPU.
    fn push(&mut self, range: Range<usize>) {
        match self.ranges.last_mut() {
            Some(last) if last.end == range.start => last.end = range.end,
            _ => self.ranges.push(range),
        }
    }

    fn bytes(&self) -> usize {
        self.ranges.iter().map(Range::len).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ranges_that_follow_each_other_are_joined() {
        let mut spans = Spans::default();
        for range in [8..12, 12..16, 20..24, 4..8] {
            spans.push(range);
        }
        assert_eq!(spans.ranges, [8..16, 20..24, 4..8]);
        assert_eq!(spans.bytes(), 16);
    }
}
