//! Any file gets a plan or an error, and a cached plan is used only if it is whole.

use std::fs;

use funtrace_planner::{Error, Options, Placement, Plan};

const OPTIONS: Options = Options::AT_LOAD;

fn small_program() -> Vec<u8> {
    fs::read("/bin/true").unwrap()
}

#[test]
fn a_damaged_file_never_causes_a_panic() {
    let whole = small_program();
    let mut random = fastrand::Rng::with_seed(1);
    let mut planned = 0;
    for _ in 0..500 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..200) {
            bytes[random.usize(..whole.len())] = random.u8(..);
        }
        let Ok(plan) = Plan::new(&bytes, OPTIONS) else { continue };
        let object_address = *plan.object_addresses(0).end();
        let placement = Placement { module_bias: 0, object_address, enter_hook: 0, return_hook: 0 };
        let linked = plan.link(placement).unwrap();
        assert!((0..plan.functions().len()).all(|function| linked.edits(function).count() > 0));
        planned += 1;
    }
    assert!(planned > 100, "{planned}");
}

#[test]
fn a_cached_plan_is_read_whole_or_not_at_all() {
    let plan = Plan::new(&small_program(), OPTIONS).unwrap();
    assert!(!plan.functions().is_empty());
    let mut bytes = plan.to_bytes();
    assert_eq!(Plan::from_bytes(&bytes), Ok(plan));
    assert_eq!(Plan::from_bytes(&bytes[..bytes.len() - 1]), Err(Error::BadCache));
    bytes[100] ^= 1;
    assert_eq!(Plan::from_bytes(&bytes), Err(Error::BadCache));
}
