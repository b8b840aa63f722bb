//! The settings that the property tests share.

use proptest::test_runner::{Config, RngSeed};

/// Every run tries the same cases, so a failure needs no file to repeat it.
pub fn cases(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
