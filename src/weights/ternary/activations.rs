//! What each expert was given on the calibration text, and the moments that the encoder needs.

use super::encoder::{self, flattened};
use crate::llama::layers::Product;
use crate::weights::feedback::{add_to_diagonal, product, steady};
use faer::linalg::solvers::Solve;
use faer::{Mat, MatRef, Scale, Side};

/// With fewer uses than this, an expert's moments are mostly noise.
const LEAST_USES: usize = 32;
/// How much [`steady`] adds where an expert has as many uses as inputs. Both were chosen by the
/// error on held-out text.
const INPUT_SIDE_DOUBT: f32 = 0.6;
const OUTPUT_SIDE_DOUBT: f32 = 3.0;
/// Bounds the memory that summing moments takes.
const USES_AT_ONCE: usize = 1024;

/// One projection's inputs over all of the text.
#[derive(Default)]
pub struct Activations {
    /// One for each chunk.
    products: Vec<Product>,
    /// For each chunk, the weight that the router gave each route.
    route_weights: Vec<Vec<f32>>,
}

/// One token's way to one expert.
#[derive(Clone, Copy)]
struct Route {
    chunk: usize,
    /// Among the routes of that chunk.
    index: usize,
}

/// An input that an expert was given, and how much it counts.
struct Use<'a> {
    input: &'a [f32],
    weight: f32,
}

impl Activations {
    /// Adds a chunk. Its routes all count alike unless there is a weight for each.
    pub fn push(&mut self, product: Product, route_weights: &[f32]) {
        let routes = product.experts.len();
        if route_weights.len() == routes {
            self.route_weights.push(route_weights.to_vec());
        } else {
            self.route_weights.push(vec![1.0; routes]);
        }
        self.products.push(product);
    }

    fn routes_to(&self, expert: u32) -> Vec<Route> {
        let mut routes = Vec::new();
        for (chunk, product) in self.products.iter().enumerate() {
            for (index, &chosen) in product.experts.iter().enumerate() {
                if chosen == expert {
                    routes.push(Route { chunk, index });
                }
            }
        }
        routes
    }

    /// The route by which the token of `other` reaches `expert` here, if it does.
    fn route_of_same_token(&self, other: Route, expert: u32, used: usize) -> Option<Route> {
        let experts = &self.products[other.chunk].experts;
        let first = other.index / used * used;
        let index = (first..first + used).find(|&index| experts.get(index) == Some(&expert))?;
        Some(Route { index, ..other })
    }

    fn use_on(&self, route: Route) -> Use<'_> {
        Use {
            input: self.products[route.chunk].input(route.index),
            // With the whole weight, a few heavy routes would make up the moments.
            weight: self.route_weights[route.chunk][route.index].abs().sqrt(),
        }
    }

    /// The mean moments of all tokens, where a token's routes share their input.
    pub fn pooled_moments(&self) -> Option<Mat<f32>> {
        let uses: Vec<Use> = self
            .products
            .iter()
            .flat_map(|product| product.inputs.chunks(product.width))
            .map(|input| Use { input, weight: 1.0 })
            .collect();
        if uses.is_empty() {
            return None;
        }
        Some(moments(&uses, &uses) * Scale(1.0 / uses.len() as f32))
    }

    /// Encodes a gate or up projection. `None` if the text seldom reached the expert.
    pub fn encode_input_side(
        &self,
        expert: u32,
        weights: &[f32],
        pooled: &Mat<f32>,
        block: usize,
    ) -> Option<Vec<f32>> {
        let routes = self.routes_to(expert);
        let uses: Vec<Use> = routes.into_iter().map(|route| self.use_on(route)).collect();
        if uses.len() < LEAST_USES {
            return None;
        }
        // An expert sees few tokens for its width, so those of the whole layer count as one width
        // more.
        let squares: f32 = uses.iter().map(|one| one.weight * one.weight).sum();
        let mean_square = squares / uses.len() as f32;
        let pooled_weight = mean_square * pooled.nrows() as f32;
        let mut moments = moments(&uses, &uses) + pooled * Scale(pooled_weight);
        steady(&mut moments, uses.len(), INPUT_SIDE_DOUBT);
        encoder::calibrated(weights, &moments, block)
    }

    /// Encodes a down projection. `None` if the text seldom reached the expert.
    ///
    /// `self` holds its inputs from the encoded gate and up, and `source` those from the source's.
    /// It is first refitted to give the source's outputs from the new inputs. Each token is routed
    /// to `used` experts.
    pub fn encode_output_side(
        &self,
        source: &Self,
        expert: u32,
        weights: &[f32],
        block: usize,
        used: usize,
    ) -> Option<Vec<f32>> {
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        for route in self.routes_to(expert) {
            if let Some(in_source) = source.route_of_same_token(route, expert, used) {
                ours.push(self.use_on(route));
                theirs.push(source.use_on(in_source));
            }
        }
        if ours.len() < LEAST_USES {
            return None;
        }

        let mut own = moments(&ours, &ours);
        let mut cross = moments(&ours, &theirs);
        let added = steady(&mut own, ours.len(), OUTPUT_SIDE_DOUBT);
        add_to_diagonal(&mut cross, &added);

        let width = ours[0].input.len();
        let weights = MatRef::from_column_major_slice(weights, width, weights.len() / width);
        let factored = own.llt(Side::Lower).ok()?;
        let refitted = factored.solve(product(cross.as_ref(), weights));
        drop(factored);
        encoder::calibrated(&flattened(&refitted), &own, block)
    }
}

/// The sum of the outer products of the weighted inputs.
fn moments(left: &[Use], right: &[Use]) -> Mat<f32> {
    let width = left[0].input.len();
    let as_columns = |uses: &[Use]| {
        Mat::from_fn(width, uses.len(), |row, column| {
            uses[column].input[row] * uses[column].weight
        })
    };
    let mut sum = Mat::zeros(width, width);
    for (left, right) in left.chunks(USES_AT_ONCE).zip(right.chunks(USES_AT_ONCE)) {
        sum += product(as_columns(left).as_ref(), as_columns(right).transpose());
    }
    sum
}
