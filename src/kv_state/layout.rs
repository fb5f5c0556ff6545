//! llama.cpp's layout of one sequence's attention cache.
//!
//! It is unpadded, and in the machine's byte order.

use crate::ggml::TensorType;
use crate::model::Side;
use anyhow::{Context, Result, ensure};

const MAGIC: u32 = 0xaf14_3cd8;
const SEQUENCE_ID_BYTES: u64 = 4;

/// What a cell holds beyond its position and sequence, where the model uses M-RoPE.
pub const MROPE_CELL_BYTES: u64 = 12;

/// What must be known of a state to read it, since its bytes do not say.
#[derive(Clone, Copy, Debug)]
pub struct Outline {
    pub sections: usize,
    /// MLA stores none.
    pub has_v: bool,
    /// It follows the sections, and is not read.
    pub has_recurrent_state: bool,
    /// [`MROPE_CELL_BYTES`] or 0.
    pub cell_extra_bytes: u64,
}

/// One layer's K or V.
#[derive(Debug)]
pub struct Stored<'a> {
    pub kind: TensorType,
    /// Whether it is laid out value by value rather than cell by cell.
    pub transposed: bool,
    pub data: &'a [u8],
}

/// The K or the V of all of a section's layers.
#[derive(Debug, Default)]
pub struct StoredSide<'a> {
    /// The size of the rotation; 0 for none.
    pub rotation: usize,
    pub layers: Vec<Stored<'a>>,
}

/// The layers that share their cells: all of them, or those with or without a sliding window.
#[derive(Debug, Default)]
pub struct Section<'a> {
    /// In the order of the cells, which need not be that of the positions.
    pub positions: Vec<u32>,
    k: StoredSide<'a>,
    v: StoredSide<'a>,
}

impl<'a> Section<'a> {
    pub fn side(&self, side: Side) -> &StoredSide<'a> {
        match side {
            Side::K => &self.k,
            Side::V => &self.v,
        }
    }
}

/// Splits a state into its sections.
pub fn parse(bytes: &[u8], outline: Outline) -> Result<Vec<Section<'_>>> {
    let mut input = Cursor { rest: bytes };
    ensure!(input.number()? == MAGIC, "it is not a sequence's state");
    let _sequence_id = input.number()?;
    let mut sections = Vec::new();
    for _ in 0..outline.sections {
        let streams = input.number()?;
        ensure!(streams == 1, "it holds more than one sequence");
        sections.push(input.section(outline)?);
    }
    let goes_on = !input.rest.is_empty();
    ensure!(
        goes_on == outline.has_recurrent_state,
        "it does not end where the model's cache does"
    );
    Ok(sections)
}

struct Cursor<'a> {
    rest: &'a [u8],
}

impl<'a> Cursor<'a> {
    fn take(&mut self, bytes: u64) -> Result<&'a [u8]> {
        let bytes = usize::try_from(bytes)?;
        self.rest.split_off(..bytes).context("it ends early")
    }

    fn number(&mut self) -> Result<u32> {
        Ok(u32::from_ne_bytes(self.take(4)?.try_into()?))
    }

    fn long_number(&mut self) -> Result<u64> {
        Ok(u64::from_ne_bytes(self.take(8)?.try_into()?))
    }

    /// The cells, then K for each layer, then V for each layer.
    fn section(&mut self, outline: Outline) -> Result<Section<'a>> {
        let mut section = Section::default();
        let cells = u64::from(self.number()?);
        if cells == 0 {
            return Ok(section);
        }
        for _ in 0..cells {
            section.positions.push(self.number()?);
            let sequences = self.number()?;
            ensure!(sequences == 1, "a cell belongs to several sequences");
            self.take(outline.cell_extra_bytes + SEQUENCE_ID_BYTES)?;
        }

        let is_v_transposed = self.number()? != 0;
        let layers = self.number()?;
        section.k.rotation = self.number()? as usize;
        section.v.rotation = self.number()? as usize;
        for _ in 0..layers {
            section.k.layers.push(self.layer(cells, false)?);
        }
        if outline.has_v {
            for _ in 0..layers {
                section.v.layers.push(self.layer(cells, is_v_transposed)?);
            }
        }
        Ok(section)
    }

    fn layer(&mut self, cells: u64, transposed: bool) -> Result<Stored<'a>> {
        let kind = TensorType::from_id(self.number()?).context("it names an unknown type")?;
        let cell_bytes = if transposed {
            let value_bytes = self.number()?;
            let values = self.number()?;
            u64::from(value_bytes) * u64::from(values)
        } else {
            self.long_number()?
        };
        ensure!(
            cell_bytes > 0 && !(transposed && kind.is_quantized()),
            "a row has an impossible size"
        );
        let bytes = cell_bytes.checked_mul(cells).context("a size overflows")?;
        Ok(Stored {
            kind,
            transposed,
            data: self.take(bytes)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const PLAIN: Outline = Outline {
        sections: 1,
        has_v: true,
        has_recurrent_state: false,
        cell_extra_bytes: 0,
    };
    /// The bytes of V, which come last in the sample.
    const V_BYTES: usize = 20;

    /// Two cells of one layer: K in f32 rows of one value, V transposed.
    fn sample() -> Vec<u8> {
        let words: [&[u32]; 6] = [
            &[MAGIC, 0],
            &[1, 2],             // One stream of two cells.
            &[1, 1, 0, 0, 1, 0], // Positions 1 and 0, each in sequence 0 alone.
            &[1, 1, 0, 0],       // V is transposed; one layer; no rotations.
            &[0, 4, 0, 7, 8],    // K: its type, the bytes of a cell in 64 bits, the values.
            &[0, 4, 1, 9, 10],   // V: its type, the bytes of a value, one to a cell, the values.
        ];
        bytemuck::cast_slice(&words.concat()).to_vec()
    }

    #[test]
    fn a_state_is_read_field_by_field() {
        let bytes = sample();
        let sections = parse(&bytes, PLAIN).unwrap();
        assert_eq!(sections.len(), 1);
        assert_eq!(sections[0].positions, [1, 0]);

        let k = &sections[0].k.layers[0];
        assert!(!k.transposed);
        assert_eq!(k.data[0], 7);
        let v = &sections[0].v.layers[0];
        assert!(v.transposed);
        assert_eq!(v.data[0], 9);
    }

    #[test]
    fn a_state_that_ends_inside_a_section_is_refused() {
        let bytes = sample();
        for length in 9..bytes.len() {
            assert!(parse(&bytes[..length], PLAIN).is_err(), "{length} bytes");
        }
    }

    #[test]
    fn only_recurrent_state_may_follow_the_sections() {
        let mla = Outline {
            has_v: false,
            ..PLAIN
        };
        let hybrid_mla = Outline {
            has_recurrent_state: true,
            ..mla
        };
        let with_more = sample();
        let only_k = &with_more[..with_more.len() - V_BYTES];
        assert!(parse(only_k, mla).unwrap()[0].v.layers.is_empty());
        assert!(parse(&with_more, mla).is_err());
        assert_eq!(parse(&with_more, hybrid_mla).unwrap()[0].k.layers.len(), 1);
        assert!(parse(only_k, hybrid_mla).is_err());
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(4000))]
        #[test]
        fn damage_never_yields_more_than_the_input_holds(
            at in 0usize..24,
            word in prop_oneof![0u32..40, Just(u32::MAX), any::<u32>()],
            has_v: bool,
            has_recurrent_state: bool,
        ) {
            let outline = Outline { has_v, has_recurrent_state, ..PLAIN };
            let mut bytes = sample();
            bytes[4 * at..][..4].copy_from_slice(&word.to_ne_bytes());
            for section in parse(&bytes, outline).unwrap_or_default() {
                let layers = section.k.layers.iter().chain(&section.v.layers);
                let held: usize = layers.map(|stored| stored.data.len()).sum();
                prop_assert!(held + 12 * section.positions.len() <= bytes.len());
            }
        }
    }
}
