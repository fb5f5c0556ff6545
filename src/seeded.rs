//! Seeded randomness.

use rand::SeedableRng;
pub use rand_chacha::ChaCha8Rng as Rng;

/// A stream of its own for each purpose, so that drawing more for one leaves the others unchanged.
pub fn stream(seed: u64, purpose: &str) -> Rng {
    Rng::seed_from_u64(xxhash_rust::xxh3::xxh3_64_with_seed(
        purpose.as_bytes(),
        seed,
    ))
}

/// Property tests run the same cases every time.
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
