use calla_backend::{Backend, Precision, Result};
use calla_model::synthetic::Recipe;

use super::*;

const SERVER: Workload = Workload::Server { running: None };

/// Has about the sizes of Qwen3.6-35B-A3B on a GPU.
struct Sizes;

impl Device for Sizes {
    fn name(&self) -> String {
        "card".into()
    }

    fn precision(&self) -> Precision {
        Precision::F16
    }

    fn free_memory(&self) -> Result<Bytes> {
        unreachable!("the plan is told the free memory")
    }

    fn best_step_tokens(&self) -> usize {
        4096
    }

    fn footprint(&self, _: &Model, capacity: Capacity) -> Result<Footprint> {
        let scratch = Bytes(146_000 * capacity.step_tokens as u64);
        Ok(Footprint { weights: Bytes(19_500_000_000), scratch, page: Bytes(1_310_720), slot: Bytes(80_000_000) })
    }

    fn load(&self, _: &Model, _: Capacity, _: &(dyn Fn(f64) + Sync)) -> Result<Box<dyn Backend>> {
        unreachable!("a plan loads nothing")
    }
}

fn plan_in(gigabytes: f64, workload: Workload, max_seq: Option<usize>) -> anyhow::Result<Plan> {
    plan(&Sizes, Bytes((gigabytes * 1e9) as u64), &Recipe::small().model(), workload, max_seq)
}

#[test]
fn a_stated_context_bounds_the_memory_however_much_is_free() {
    let [server, conversation] = [SERVER, Workload::Conversation].map(|it| plan_in(80.0, it, Some(32768)).unwrap());
    assert_eq!((server.capacity.pages, server.capacity.slots), (512, 6));
    assert_eq!((conversation.capacity.pages, conversation.capacity.slots), (512, 3));
    // 22 GB with the driver's own 0.6.
    assert!(server.memory <= Bytes(21_400_000_000), "{}", server.memory);
}

#[test]
fn a_server_with_room_gets_the_whole_context_and_a_cache() {
    let Plan { capacity, config, memory } = plan_in(80.0, SERVER, None).unwrap();
    assert_eq!((capacity.max_seq, capacity.slots, config.max_running), (262_144, 64, 8));
    assert!(capacity.pages > 2 * 4096 && memory < Bytes(40_000_000_000), "{capacity:?} takes {memory}");
}

#[test]
fn the_default_context_is_lowered_to_what_fits() {
    let Plan { capacity, memory, .. } = plan_in(23.0, SERVER, None).unwrap();
    assert!((65_536..131_072).contains(&capacity.max_seq) && capacity.slots >= 3, "{capacity:?}");
    assert!(memory <= Bytes(23_000_000_000));
}

#[test]
fn the_error_names_the_longest_context_that_fits() {
    let error = plan_in(21.0, SERVER, Some(100_000)).unwrap_err();
    // (21 GB - 19.5 - 0.598 of scratch - 0.08 of state) / 1.31 MB is 627 pages.
    assert_eq!(error.downcast_ref::<DoesNotFit>().unwrap().fits, 627 * 64);
    assert!(error.to_string().contains("`--max-seq 40128`"), "{error}");
    assert!(plan_in(21.0, SERVER, Some(40_128)).is_ok() && plan_in(21.0, SERVER, Some(40_129)).is_err());
}

#[test]
fn no_context_is_suggested_when_the_weights_do_not_fit() {
    let error = plan_in(16.0, Workload::Conversation, None).unwrap_err().to_string();
    assert!(error.contains("16.0 GB") && error.contains("smaller model") && !error.contains("--max-seq"), "{error}");
}

#[test]
fn a_batch_has_pages_and_a_slot_for_each_sequence() {
    let Plan { capacity, config, .. } = plan_in(80.0, Workload::Batch { sequences: 32 }, Some(640)).unwrap();
    assert!(capacity.pages >= 32 * 10 && capacity.slots >= 32 && config.max_running == 32, "{capacity:?}");
}
