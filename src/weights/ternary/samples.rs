//! What each expert was really given on the calibration text, and the moments that the encoder needs of it.

use super::encoder::{self, flattened, product};
use crate::llama::layers::Product;
use faer::linalg::solvers::Solve;
use faer::{Mat, MatRef, Side};

/// With fewer uses than this, an expert's moments are mostly noise.
pub const LEAST_USES: usize = 32;
/// How much `steady` adds where an expert has as many uses as inputs. Chosen by the error on held-out text.
const INPUT_SIDE_DOUBT: f32 = 0.6;
const OUTPUT_SIDE_DOUBT: f32 = 3.0;
const USES_AT_ONCE: usize = 1024;

/// One projection's inputs over all of the text.
#[derive(Default)]
pub struct Samples {
    products: Vec<Product>,
    route_weights: Vec<Vec<f32>>,
}

/// An input, and how much it counts.
type Use<'a> = (&'a [f32], f32);

impl Samples {
    pub fn push(&mut self, product: Product, route_weights: &[f32]) {
        let known = route_weights.len() == product.experts.len();
        self.route_weights.push(if known {
            route_weights.to_vec()
        } else {
            vec![1.0; product.experts.len()]
        });
        self.products.push(product);
    }

    fn routes(&self, expert: u32) -> impl Iterator<Item = (usize, usize)> {
        self.products
            .iter()
            .enumerate()
            .flat_map(move |(chunk, product)| {
                (0..product.experts.len())
                    .filter(move |&route| product.experts[route] == expert)
                    .map(move |route| (chunk, route))
            })
    }

    fn at(&self, (chunk, route): (usize, usize)) -> Use<'_> {
        // With the whole weight, a few heavy routes would make up the moments.
        (
            self.products[chunk].input(route),
            self.route_weights[chunk][route].abs().sqrt(),
        )
    }

    /// The mean moments of all tokens, where a token's routes share their input.
    pub fn pooled(&self) -> Option<Mat<f32>> {
        let uses: Vec<Use> = self
            .products
            .iter()
            .flat_map(|product| product.inputs.chunks(product.width))
            .map(|input| (input, 1.0))
            .collect();
        (!uses.is_empty()).then(|| moments(&uses, &uses) * faer::Scale(1.0 / uses.len() as f32))
    }

    /// A gate or up projection. `None` if the text seldom reached the expert.
    pub fn encode_input_side(
        &self,
        expert: u32,
        weights: &[f32],
        pooled: &Mat<f32>,
        block: usize,
    ) -> Option<Vec<f32>> {
        let uses: Vec<Use> = self.routes(expert).map(|route| self.at(route)).collect();
        if uses.len() < LEAST_USES {
            return None;
        }
        // An expert sees few tokens for its width, so those of the whole layer count as one width more.
        let mean_square =
            uses.iter().map(|(_, weight)| weight * weight).sum::<f32>() / uses.len() as f32;
        let mut moments =
            moments(&uses, &uses) + pooled * faer::Scale(mean_square * pooled.nrows() as f32);
        steady(&mut moments, uses.len(), INPUT_SIDE_DOUBT);
        encoder::calibrated(weights, &moments, block)
    }

    /// A down projection. `self` holds its inputs from the encoded gate and up, and `source` those from the
    /// source's. It is first refitted to give the source's outputs from the new inputs.
    pub fn encode_output_side(
        &self,
        source: &Self,
        expert: u32,
        weights: &[f32],
        block: usize,
        used: usize,
    ) -> Option<Vec<f32>> {
        let same_route = |(chunk, route): (usize, usize)| {
            (route / used * used..)
                .take(used)
                .find(|&other| source.products[chunk].experts.get(other) == Some(&expert))
                .map(|other| (chunk, other))
        };
        let (ours, theirs): (Vec<Use>, Vec<Use>) = self
            .routes(expert)
            .filter_map(|route| Some((self.at(route), source.at(same_route(route)?))))
            .unzip();
        if ours.len() < LEAST_USES {
            return None;
        }
        let (mut own, mut cross, width) = (
            moments(&ours, &ours),
            moments(&ours, &theirs),
            ours[0].0.len(),
        );
        let added = steady(&mut own, ours.len(), OUTPUT_SIDE_DOUBT);
        (0..width).for_each(|input| cross[(input, input)] += added[input]);
        let refitted = own.llt(Side::Lower).ok()?.solve(product(
            cross.as_ref(),
            MatRef::from_column_major_slice(weights, width, weights.len() / width),
        ));
        encoder::calibrated(&flattened(&refitted), &own, block)
    }
}

/// The sum of the outer products of the weighted inputs.
fn moments(left: &[Use], right: &[Use]) -> Mat<f32> {
    let width = left[0].0.len();
    let columns = |uses: &[Use]| {
        Mat::from_fn(width, uses.len(), |input, index| {
            uses[index].0[input] * uses[index].1
        })
    };
    let mut sum = Mat::zeros(width, width);
    for (left, right) in left.chunks(USES_AT_ONCE).zip(right.chunks(USES_AT_ONCE)) {
        sum += product(columns(left).as_ref(), columns(right).transpose());
    }
    sum
}

/// Adds to the diagonal, so that correlations seen by chance are not relied on. Returns what it added.
/// The median sets the size, since a few huge activations would swamp a mean.
fn steady(moments: &mut Mat<f32>, uses: usize, doubt: f32) -> Vec<f32> {
    let share = 0.02 + doubt * (moments.nrows() as f32 / uses as f32).min(2.0);
    let diagonal: Vec<f32> = (0..moments.nrows())
        .map(|input| moments[(input, input)])
        .collect();
    let typical = (crate::stats::median(diagonal.iter().map(|&value| value.into()).collect())
        as f32)
        .max(f32::MIN_POSITIVE);
    let added: Vec<f32> = diagonal
        .iter()
        .map(|value| share * (value.min(4.0 * typical) + typical) / 2.0 + 1e-3 * value)
        .collect();
    added
        .iter()
        .enumerate()
        .for_each(|(input, added)| moments[(input, input)] += added);
    added
}
