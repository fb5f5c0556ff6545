//! Makes moments that rest on little text safe to round by.

use faer::Mat;

/// How much [`steady`] adds however many uses there are.
const LEAST_DOUBT: f32 = 0.02;
/// Past this many inputs for each use, the doubt grows no further.
const MOST_INPUTS_PER_USE: f32 = 2.0;
/// An input's own size raises what it gets only up to this many times the typical size.
const MOST_TIMES_TYPICAL: f32 = 4.0;
/// The share of its own size that every input gets besides, so that huge ones are steadied too.
const OWN_SHARE: f32 = 1e-3;

/// Adds to the diagonal, so that correlations seen by chance are not relied on. Returns what it
/// added. `doubt` is the share that it adds where there are as many `uses` as inputs.
pub fn steady(moments: &mut Mat<f32>, uses: usize, doubt: f32) -> Vec<f32> {
    let inputs = moments.nrows();
    let inputs_per_use = inputs as f32 / uses as f32;
    let share = LEAST_DOUBT + doubt * inputs_per_use.min(MOST_INPUTS_PER_USE);

    // The median sets the size, since a few huge activations would swamp a mean.
    let diagonal: Vec<f32> = (0..inputs).map(|input| moments[(input, input)]).collect();
    let median = crate::stats::median(diagonal.iter().copied().map(f64::from).collect());
    let typical = (median as f32).max(f32::MIN_POSITIVE);

    let addition = |own: &f32| {
        let bounded = own.min(MOST_TIMES_TYPICAL * typical);
        share * (bounded + typical) / 2.0 + OWN_SHARE * own
    };
    let added: Vec<f32> = diagonal.iter().map(addition).collect();
    add_to_diagonal(moments, &added);
    added
}

pub fn add_to_diagonal(matrix: &mut Mat<f32>, values: &[f32]) {
    for (index, value) in values.iter().enumerate() {
        matrix[(index, index)] += value;
    }
}
