//! Chooses the codes of quantized blocks anew, while their scales stay as ggml made them.
//!
//! In most types a value is one of a few levels, which its block's scales place, and a code of a
//! few bits says which. Only where those bits lie is known here. The levels come from ggml itself,
//! by decoding blocks whose codes are all alike.

use super::TensorType;
use anyhow::Result;

/// The nearest code is looked up in a table of this many steps from the first level to the last.
const TABLE_STEPS: usize = 4096;

/// Some bits of each code in a block.
///
/// A `run` of values takes the lowest `bits` of as many bytes, and the next run the next bits of
/// the same bytes, until those are full.
#[derive(Clone, Copy)]
struct Field {
    /// Of its first byte in the block.
    offset: usize,
    bits: usize,
    run: usize,
}

const fn field(offset: usize, bits: usize, run: usize) -> Field {
    Field { offset, bits, run }
}

/// By type, the fields of a code from its lowest bits on, as ggml-common.h lays them out.
const LAYOUTS: &[(&str, &[Field])] = &[
    ("q2_k", &[field(16, 2, 32)]),
    ("q3_k", &[field(32, 2, 32), field(0, 1, 32)]),
    ("q4_k", &[field(16, 4, 32)]),
    ("q5_k", &[field(48, 4, 32), field(16, 1, 32)]),
    ("q6_k", &[field(0, 4, 64), field(128, 2, 32)]),
    ("q4_0", &[field(2, 4, 16)]),
    ("q4_1", &[field(4, 4, 16)]),
    ("q5_0", &[field(6, 4, 16), field(2, 1, 1)]),
    ("q5_1", &[field(8, 4, 16), field(4, 1, 1)]),
    ("iq4_nl", &[field(2, 4, 16)]),
    ("iq4_xs", &[field(8, 4, 16)]),
];

/// Where one field of one value's code lies.
#[derive(Clone, Copy)]
struct Place {
    byte: usize,
    shift: usize,
}

impl Field {
    fn places(self, values: usize) -> Vec<Place> {
        let runs_in_a_byte = 8 / self.bits;
        let place_of = |value: usize| {
            let run = value / self.run;
            Place {
                byte: self.offset + run / runs_in_a_byte * self.run + value % self.run,
                shift: run % runs_in_a_byte * self.bits,
            }
        };
        (0..values).map(place_of).collect()
    }
}

/// The codes of one type.
pub struct Codebook {
    kind: TensorType,
    /// Each with its place for each value of a block.
    fields: Vec<(Field, Vec<Place>)>,
    /// By code, how far its level is along the way from the first level to the last.
    fractions: Vec<f32>,
    /// By step along that way.
    nearest_codes: Vec<u8>,
}

/// Blocks whose codes are being chosen.
pub struct Recoding<'a> {
    codebook: &'a Codebook,
    blocks: Vec<u8>,
    /// For each value, its levels with the first code and with the last.
    firsts: Vec<f32>,
    lasts: Vec<f32>,
    codes: Vec<u8>,
}

impl Codebook {
    /// `None` for a type whose values are not coded one by one, or that is too fine to gain.
    pub fn of(kind: TensorType) -> Result<Option<Self>> {
        let name = kind.to_string();
        let Some((_, fields)) = LAYOUTS.iter().find(|(known, _)| *known == name) else {
            return Ok(None);
        };
        let with_places = |&field: &Field| (field, field.places(kind.block()));
        let mut codebook = Self {
            kind,
            fields: fields.iter().map(with_places).collect(),
            fractions: Vec::new(),
            nearest_codes: Vec::new(),
        };
        codebook.fractions = codebook.measured_fractions()?;
        let nearest_to = |step| nearest_code(&codebook.fractions, step as f32 / TABLE_STEPS as f32);
        codebook.nearest_codes = (0..=TABLE_STEPS).map(nearest_to).collect();
        Ok(Some(codebook))
    }

    fn last_code(&self) -> u8 {
        let bits: usize = self.fields.iter().map(|(field, _)| field.bits).sum();
        (1 << bits) - 1
    }

    /// Any block whose scales are not 0 shows them.
    fn measured_fractions(&self) -> Result<Vec<f32>> {
        let length = self.kind.block();
        let values = Vec::from_iter((0..length).map(|index| (index % 16) as f32 - 8.0));
        let mut block = self.kind.encode_rows(&values, length, None)?;
        let mut levels = Vec::new();
        for code in 0..=self.last_code() {
            self.write(&mut block, &vec![code; length]);
            levels.push(self.kind.decode(&block)?[0]);
        }
        let first = levels[0];
        let span = levels[levels.len() - 1] - first;
        Ok(levels.iter().map(|level| (level - first) / span).collect())
    }

    /// Gives each value of whole blocks its code.
    fn write(&self, blocks: &mut [u8], codes: &[u8]) {
        let blocks = blocks.chunks_mut(self.kind.block_bytes());
        for (block, codes) in blocks.zip(codes.chunks(self.kind.block())) {
            let mut lower_bits = 0;
            for (field, places) in &self.fields {
                let mask = (1 << field.bits) - 1;
                for (place, code) in places.iter().zip(codes) {
                    block[place.byte] &= !(mask << place.shift);
                    block[place.byte] |= ((code >> lower_bits) & mask) << place.shift;
                }
                lower_bits += field.bits;
            }
        }
    }

    /// Starts on whole blocks of this type. Every value has the first code until it gets another.
    pub fn recode(&self, blocks: &[u8]) -> Result<Recoding<'_>> {
        let mut code_bits = vec![0; self.kind.block_bytes()];
        self.write(&mut code_bits, &vec![self.last_code(); self.kind.block()]);
        let mut with_first_codes = blocks.to_vec();
        let mut with_last_codes = blocks.to_vec();
        for (byte, bits) in with_first_codes.iter_mut().zip(code_bits.iter().cycle()) {
            *byte &= !bits;
        }
        for (byte, bits) in with_last_codes.iter_mut().zip(code_bits.iter().cycle()) {
            *byte |= bits;
        }
        let firsts = self.kind.decode(&with_first_codes)?;
        Ok(Recoding {
            codebook: self,
            codes: vec![0; firsts.len()],
            firsts,
            lasts: self.kind.decode(&with_last_codes)?,
            blocks: with_first_codes,
        })
    }
}

fn nearest_code(fractions: &[f32], wanted: f32) -> u8 {
    let is_passed = |pair: &&[f32]| pair[0].midpoint(pair[1]) < wanted;
    fractions.windows(2).filter(is_passed).count() as u8
}

impl Recoding<'_> {
    /// Gives a value the code whose level is nearest to `target`, and returns that level.
    pub fn choose(&mut self, value: usize, target: f32) -> f32 {
        let first = self.firsts[value];
        let span = self.lasts[value] - first;
        // The cast takes a negative step to 0, and so too the NaN of a span of 0.
        let step = ((target - first) / span * TABLE_STEPS as f32 + 0.5) as usize;
        let code = self.codebook.nearest_codes[step.min(TABLE_STEPS)];
        self.codes[value] = code;
        first + span * self.codebook.fractions[usize::from(code)]
    }

    pub fn into_blocks(mut self) -> Vec<u8> {
        self.codebook.write(&mut self.blocks, &self.codes);
        self.blocks
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const VALUES: usize = 512;

    proptest! {
        #![proptest_config(crate::seeded::cases(8))]

        #[test]
        fn ggml_decodes_the_levels_that_were_chosen_and_none_is_worse_than_its_own(
            mut values in prop::collection::vec(-1f32..1.0, VALUES),
        ) {
            values[..32].fill(0.0);
            for (name, _) in LAYOUTS {
                let kind = TensorType::named(name).unwrap();
                let codebook = Codebook::of(kind).unwrap().unwrap();
                let blocks = kind.encode_rows(&values, VALUES, None).unwrap();
                let by_ggml = kind.decode(&blocks).unwrap();

                let mut recoding = codebook.recode(&blocks).unwrap();
                let chosen: Vec<f32> =
                    (0..VALUES).map(|index| recoding.choose(index, values[index])).collect();
                let decoded = kind.decode(&recoding.into_blocks()).unwrap();
                for index in 0..VALUES {
                    prop_assert!((decoded[index] - chosen[index]).abs() < 1e-5, "{name} {index}");
                    let error = |rounded: &[f32]| (rounded[index] - values[index]).abs();
                    prop_assert!(error(&chosen) <= error(&by_ggml) + 1e-3, "{name} {index}");
                }
            }
        }
    }
}
