//! A model on the GPU.

mod draft;
mod probe;
mod step;
mod tuning;

use std::{collections::VecDeque, sync::Arc, thread};

use calla_backend::{
    Backend, Capacity, Draft, Error, KernelTime, MAX_UNREAD, Page, Result, Row, Run, RunOutput, Slot, Timelines,
};
use calla_model::{Model, Norm};
use step::PendingRun;

use crate::{
    Cuda,
    decode::Profile,
    driver::{Buffer, Context, Pinned, Ptr, Stream, Timings},
    mailbox::Mailbox,
    offload::Offload,
    plan::{Bases, Plan, Programs},
};

/// A model on the GPU.
pub struct CudaBackend {
    // First, so that dropping waits for its work before anything is freed.
    stream: Stream,
    offload: Option<Offload>,
    programs: Programs,
    unread: VecDeque<(Mailbox, Vec<PendingRun>)>,
    spare: Vec<Mailbox>,
    /// Where the parts of a page meet, so that exporting or importing it waits only once.
    page: Pinned,
    timelines: Timelines,
    /// What each slot's page table on the device holds.
    page_tables: Vec<Vec<Page>>,
    final_norm: Norm,
    profile: Option<Profile>,
    memory: Buffer,
    bases: Bases,
    context: Arc<Context>,
}

impl CudaBackend {
    /// Compiles the kernels while the weights are repacked and uploaded.
    pub(crate) fn load(
        Cuda { context, card, nvrtc, .. }: &Cuda,
        model: &Model,
        capacity: Capacity,
        progress: &(dyn Fn(f64) + Sync),
    ) -> Result<Self> {
        context.enter()?;
        let Plan { total_bytes, host_bytes, .. } = Plan::layout(model, capacity, card, Bases::default())?;
        let memory = Buffer::new(context, total_bytes)?;
        let host = (host_bytes > 0).then(|| Pinned::large(context, host_bytes)).transpose()?;
        let bases = Bases { device: memory.at, host: host.as_ref().map_or(Ptr::NULL, |host| host.at) };
        let Plan { mut programs, library, uploads, weight_bytes, expert_buffers, .. } =
            Plan::new(model, capacity, card, bases)?;
        let stream = Stream::new(context)?;
        stream.clear(memory.at.add::<u8>(weight_bytes), total_bytes - weight_bytes)?;
        probe::free_routing(&stream, &programs.decode.scratch)?;
        thread::scope(|scope| {
            let compiling = scope.spawn(|| library.build(context, card, nvrtc));
            uploads.run(context, progress).and(compiling.join().expect("compiling does not panic"))
        })?;
        programs.decode.prepare(&stream)?;
        let offload = host.map(|host| Offload::start(context, card, &programs.weights, expert_buffers, host, &stream));
        Ok(Self {
            stream,
            offload: offload.transpose()?,
            bases,
            page: Pinned::new(context, programs.cache.page_bytes().max(1))?,
            programs,
            unread: VecDeque::new(),
            spare: (0..MAX_UNREAD).map(|_| Mailbox::new(context, host_bytes > 0)).collect::<Result<_>>()?,
            timelines: Timelines::new(model, capacity),
            page_tables: vec![Vec::new(); capacity.slots],
            final_norm: model.final_norm.clone(),
            profile: None,
            memory,
            context: Arc::clone(context),
        })
    }

    /// Queues whatever makes a slot's memory its state after exactly `position` tokens.
    fn settle(&self, slot: Slot, position: usize) -> Result<()> {
        self.context.enter()?;
        self.programs.decode.settle(&self.stream, slot, position, self.timelines.kept(slot, position))
    }
}

impl Backend for CudaBackend {
    fn capacity(&self) -> Capacity {
        self.timelines.capacity()
    }

    fn submit(&mut self, runs: &[Run<'_>]) -> Result<()> {
        self.timelines.check_step(runs, self.unread.len())?;
        self.context.enter()?;
        let mut mailbox = self.spare.pop().expect("each step that may be unread has a mailbox");
        mailbox.clear();
        match self.queue_step(runs, &mut mailbox) {
            Ok(pending) => self.unread.push_back((mailbox, pending)),
            Err(error) => {
                self.spare.push(mailbox);
                // Part of the step may have run, so the slots are no longer what the timelines say.
                return Err(if let Error::Failed(_) = error { error } else { Error::Failed(error.to_string()) });
            }
        }
        self.timelines.record_step(runs);
        Ok(())
    }

    fn wait(&mut self) -> Result<Vec<RunOutput>> {
        self.context.enter()?;
        let (mailbox, pending) = self.unread.pop_front().ok_or_else(Timelines::nothing_unread)?;
        let mailbox = self.spare.push_mut(mailbox);
        mailbox.done.wait()?;
        self.offload.as_mut().map_or(Ok(()), Offload::end_step)?;
        pending.into_iter().map(|run| run.finish(mailbox)).collect()
    }

    fn draft(&mut self, drafts: &[Draft<'_>]) -> Result<Vec<Vec<Row>>> {
        self.timelines.check_drafts(drafts, self.unread.len())?;
        self.context.enter()?;
        let mut mailbox = self.spare.pop().expect("no step is unread");
        mailbox.clear();
        let guesses = self.guess(drafts, &mut mailbox);
        self.spare.push(mailbox);
        guesses
    }

    fn has_flat_chunk_cost(&self) -> bool {
        self.offload.is_some()
    }

    fn runs_ahead(&self) -> bool {
        true
    }

    fn copy_page(&mut self, from: Page, to: Page) -> Result<()> {
        self.timelines.check_page_copy(from, to)?;
        self.context.enter()?;
        let mut parts = self.programs.cache.page_parts(from).zip(self.programs.cache.page_parts(to));
        parts.try_for_each(|((from, bytes), (to, _))| self.stream.copy(to, from, bytes.len()))
    }

    fn copy_slot(&mut self, from: Slot, position: usize, to: Slot) -> Result<()> {
        self.timelines.check_copy(from, position, to)?;
        self.settle(from, position)?;
        let cache = &self.programs.cache;
        self.stream.copy(cache.slot(to), cache.slot(from), cache.slot_bytes())?;
        self.timelines.record_copy(from, position, to);
        Ok(())
    }

    fn export_page(&mut self, page: Page) -> Result<Vec<u8>> {
        self.timelines.check_page(page)?;
        self.context.enter()?;
        let mut parts = self.programs.cache.page_parts(page);
        parts.try_for_each(|(at, part)| self.stream.copy(self.page.at.add::<u8>(part.start), at, part.len()))?;
        self.stream.synchronize()?;
        Ok(self.page.bytes()[..self.programs.cache.page_bytes()].to_vec())
    }

    fn import_page(&mut self, page: Page, bytes: &[u8]) -> Result<()> {
        self.timelines.check_page_import(page, bytes, self.programs.cache.page_bytes())?;
        self.context.enter()?;
        self.page.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
        let mut parts = self.programs.cache.page_parts(page);
        parts.try_for_each(|(at, part)| self.stream.copy(at, self.page.at.add::<u8>(part.start), part.len()))?;
        self.stream.synchronize()
    }

    fn export_slot(&mut self, slot: Slot, position: usize) -> Result<Vec<u8>> {
        self.timelines.check_position(slot, position)?;
        self.settle(slot, position)?;
        self.timelines.record_export(slot, position);
        self.stream.download(self.programs.cache.slot(slot), self.programs.cache.slot_bytes())
    }

    fn import_slot(&mut self, slot: Slot, position: usize, bytes: &[u8]) -> Result<()> {
        self.timelines.check_import(slot, position, bytes, self.programs.cache.slot_bytes())?;
        self.context.enter()?;
        self.stream.upload(self.programs.cache.slot(slot), bytes)?;
        self.timelines.record_import(slot, position);
        Ok(())
    }

    fn profile(&mut self, on: bool) -> Result<Vec<KernelTime>> {
        self.context.enter()?;
        let in_graph = std::mem::replace(&mut self.profile, on.then(Profile::default));
        let mut timings = Timings(in_graph.map(Profile::finish).unwrap_or_default());
        self.stream.time_launches(on, &mut timings)?;
        Ok(timings.0)
    }
}
