//! The plan for a GPU that has room for only some of a model's experts.

use std::iter::successors;

use anyhow::bail;
use calla_backend::{Bytes, Capacity, Device};
use calla_model::{Block, Model};

use super::{Plan, Planner, USEFUL_CONTEXT, Workload, largest, plan};

/// Unless asked, the context stops here: more would take the room of experts.
const DEFAULT_CONTEXT: usize = 32768;

/// A device that can leave experts in the host's memory.
pub trait Splitting: Device + Sized {
    /// The same device with only `resident` of each layer's experts.
    fn holding(&self, resident: usize) -> calla_backend::Result<Self>;

    /// The host's memory that the others take.
    fn host_memory(&self, model: &Model, capacity: Capacity) -> calla_backend::Result<Bytes>;
}

/// How a plan shares out each layer's experts.
#[derive(Clone, Copy, Debug)]
pub struct Split {
    pub resident: usize,
    pub experts: usize,
    pub host_memory: Bytes,
}

/// The experts in each of a model's layers, if it has any.
pub fn experts(model: &Model) -> Option<usize> {
    model.branches().find_map(|branch| match &branch.block {
        Block::Experts(block) => Some(block.experts.len()),
        _ => None,
    })
}

/// [`plan`] with no expert on the device, and then as many as the rest of `free` takes. `host` must take the others.
pub fn plan_split<D: Splitting>(
    device: &D,
    [free, host]: [Bytes; 2],
    model: &Model,
    draft: Option<&Model>,
    workload: Workload,
    max_seq: Option<usize>,
) -> anyhow::Result<(D, Plan)> {
    let (bare, experts) = (device.holding(0)?, experts(model).unwrap_or(1));
    let bare_plan = |max_seq| plan(&bare, free, model, draft, workload, max_seq);
    let filled = |context| {
        let plan @ Plan { capacity, .. } = bare_plan(Some(context))?;
        let footprint = |device: &D| Planner { device, model, draft, workload }.footprint(capacity);
        let fits = |device: D| footprint(&device).is_ok_and(|footprint| footprint.total(capacity) <= free);
        let resident = largest(0, experts - 1, |resident| device.holding(resident).is_ok_and(fits));
        let device = device.holding(resident)?;
        let for_draft = draft.zip(plan.draft).map(|(draft, capacity)| device.host_memory(draft, capacity));
        let host_memory = Bytes(device.host_memory(model, capacity)?.0 + for_draft.transpose()?.map_or(0, |it| it.0));
        let plan =
            Plan { footprint: footprint(&device)?, split: Some(Split { resident, experts, host_memory }), ..plan };
        anyhow::Ok((device, plan))
    };
    let past_host = |plan: &Plan| plan.split.filter(|split| split.host_memory > host);

    let wanted = max_seq.map_or_else(|| bare_plan(None).map(|plan| plan.capacity.max_seq.min(DEFAULT_CONTEXT)), Ok)?;
    let (device, plan) = filled(wanted)?;
    let Some(Split { resident, host_memory, .. }) = past_host(&plan) else { return Ok((device, plan)) };
    // A shorter context leaves the device room for more experts.
    let contexts = successors(Some(wanted / 2), |context| Some(context / 2)).take_while(|&it| it >= USEFUL_CONTEXT);
    let remedy = match contexts.filter_map(|it| filled(it).ok()).find(|(_, plan)| past_host(plan).is_none()) {
        Some(shorter) if max_seq.is_none() => return Ok(shorter),
        Some((_, plan)) => {
            format!("Try `--max-seq {}`, which fits, or close other programs.", plan.capacity.max_seq)
        }
        None => "Close other programs, or try a smaller model.".into(),
    };
    bail!(
        "{} holds {resident} of each layer's {experts} experts, and the others need {host_memory} of main memory, \
         which has {host} to use: {} is missing\n{remedy}",
        device.name(),
        Bytes(host_memory.0 - host.0)
    )
}
