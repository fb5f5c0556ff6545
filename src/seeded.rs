//! Seeded randomness.

use rand::SeedableRng;
pub use rand_chacha::ChaCha8Rng as Rng;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The random numbers for one purpose. Each purpose has a stream of its own, so that drawing more
/// for one leaves the others unchanged.
pub fn stream(seed: u64, purpose: &str) -> Rng {
    let stream_seed = xxh3_64_with_seed(purpose.as_bytes(), seed);
    Rng::seed_from_u64(stream_seed)
}

/// Settings under which a property test runs that many cases, and the same ones every time.
#[cfg(test)]
pub fn cases(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        cases,
        rng_seed: RngSeed::Fixed(42),
        failure_persistence: None,
        ..Config::default()
    }
}
