//! llama.cpp's layout of one sequence's attention cache. It is unpadded, in the machine's byte order.

use crate::ggml::TensorType;
use anyhow::{Context, Result, ensure};

const MAGIC: u32 = 0xaf14_3cd8;

/// One layer's K or V.
#[derive(Debug)]
pub struct Stored<'a> {
    pub kind: TensorType,
    /// Whether it is laid out value by value rather than cell by cell.
    pub transposed: bool,
    pub data: &'a [u8],
}

#[derive(Debug, Default)]
pub struct Section<'a> {
    /// In the order of the cells, which need not be that of the positions.
    pub positions: Vec<u32>,
    /// The sizes of K's and V's rotations; 0 for none.
    pub rotations: [usize; 2],
    /// K for each layer, then V for each layer.
    pub sides: [Vec<Stored<'a>>; 2],
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, bytes: u64) -> Result<&'a [u8]> {
        self.0
            .split_off(..usize::try_from(bytes)?)
            .context("it ends early")
    }

    fn number(&mut self) -> Result<u32> {
        Ok(u32::from_ne_bytes(self.take(4)?.try_into()?))
    }

    fn stored(&mut self, cells: u64, transposed: bool) -> Result<Stored<'a>> {
        let kind = TensorType::from_id(self.number()?).context("it names an unknown type")?;
        let row_bytes = if transposed {
            u64::from(self.number()?) * u64::from(self.number()?)
        } else {
            u64::from_ne_bytes(self.take(8)?.try_into()?)
        };
        ensure!(
            row_bytes > 0 && !(transposed && kind.is_quantized()),
            "a row has an impossible size"
        );
        Ok(Stored {
            kind,
            transposed,
            data: self.take(row_bytes.checked_mul(cells).context("a size overflows")?)?,
        })
    }
}

/// `cell_extra_bytes` is what each cell holds beyond its position and sequence: 12 for M-RoPE, else 0.
pub fn parse(bytes: &[u8], cell_extra_bytes: u64) -> Result<Vec<Section<'_>>> {
    let mut input = Cursor(bytes);
    ensure!(input.number()? == MAGIC, "it is not a sequence's state");
    input.number()?;
    let mut sections = Vec::new();
    while !input.0.is_empty() {
        ensure!(
            input.number()? == 1 && sections.len() < 8,
            "it holds more than one sequence"
        );
        let (cells, mut section) = (input.number()?, Section::default());
        for _ in 0..cells {
            section.positions.push(input.number()?);
            ensure!(input.number()? == 1, "a cell belongs to several sequences");
            input.take(cell_extra_bytes + 4)?;
        }
        if cells > 0 {
            let (transposed, layers) = (input.number()? != 0, input.number()?);
            section.rotations = [input.number()? as usize, input.number()? as usize];
            for (side, transposed) in section.sides.iter_mut().zip([false, transposed]) {
                *side = (0..layers)
                    .map(|_| input.stored(cells.into(), transposed))
                    .collect::<Result<_>>()?;
            }
        }
        sections.push(section);
    }
    Ok(sections)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// Two cells of one layer: K in f32 rows of one value, V transposed.
    fn sample() -> Vec<u8> {
        bytemuck::cast_slice(&[
            MAGIC, 0, 1, 2, 1, 1, 0, 0, 1, 0, 1, 1, 0, 0, 0, 4, 0, 7, 8, 0, 4, 1, 9, 10,
        ])
        .to_vec()
    }

    #[test]
    fn a_state_is_read_field_by_field() {
        let bytes = sample();
        let [section] = &parse(&bytes, 0).unwrap()[..] else {
            panic!()
        };
        assert_eq!(section.positions, [1, 0]);
        assert_eq!(
            section
                .sides
                .each_ref()
                .map(|side| (side[0].transposed, side[0].data[0])),
            [(false, 7), (true, 9)]
        );
        assert!((9..bytes.len()).all(|length| parse(&bytes[..length], 0).is_err()));
    }

    proptest! {
        #![proptest_config(crate::seeded::cases(4000))]
        #[test]
        fn damage_never_yields_more_than_the_input_holds(at in 0usize..24, word in prop_oneof![0u32..40, Just(u32::MAX), any::<u32>()]) {
            let mut bytes = sample();
            bytes[4 * at..][..4].copy_from_slice(&word.to_ne_bytes());
            for section in parse(&bytes, 0).unwrap_or_default() {
                let held: usize = section.sides.iter().flatten().map(|stored| stored.data.len()).sum();
                prop_assert!(held + 12 * section.positions.len() <= bytes.len());
            }
        }
    }
}
