//! The suite passes the reference, and fails back ends that are wrong in the ways that kernels go wrong.

use super::{Options, run};
use crate::Reference;

#[test]
fn the_reference_gives_the_same_bits_however_a_sequence_is_cut() {
    let checks = run(&Reference, &Options::default(), &|check| println!("{check}"));
    assert!(checks.len() > 100, "only {} checks ran", checks.len());
    for check in checks {
        assert!(check.passed() && check.measurements.iter().all(|measured| measured.error == 0.0), "{check}");
    }
}
