//! Large buffers, and writing to parts of one from many threads.

use std::{
    marker::PhantomData,
    ops::{Deref, DerefMut, Range},
};

use bytemuck::Pod;
use calla_backend::{Bytes, Error, Result};
use memmap2::MmapMut;

/// Zeroed, page-aligned memory that takes no room until it is touched, on huge pages where the system offers them.
pub struct Region<T> {
    map: MmapMut,
    items: PhantomData<T>,
}

impl<T: Pod> Region<T> {
    pub fn new(count: usize) -> Result<Self> {
        let bytes = count.saturating_mul(size_of::<T>());
        let map =
            MmapMut::map_anon(bytes).map_err(|_| Error::OutOfMemory { device: "cpu", needed: Bytes(bytes as u64) })?;
        // A refusal costs only speed.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        Ok(Self { map, items: PhantomData })
    }
}

impl<T: Pod> Deref for Region<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.map)
    }
}

impl<T: Pod> DerefMut for Region<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.map)
    }
}

/// Cuts the first `count` items off `room`.
pub fn take<'a, T>(room: &mut &'a mut [T], count: usize) -> &'a mut [T] {
    room.split_off_mut(..count).expect("the plan leaves room for every buffer")
}

/// A buffer whose parts are written by different tasks, in a pattern that `split_at_mut` cannot express.
pub struct Disjoint<'a, T> {
    start: *mut T,
    count: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: threads reach the items only through `part`, whose callers keep them apart.
unsafe impl<T: Send> Sync for Disjoint<'_, T> {}

impl<'a, T> Disjoint<'a, T> {
    pub fn new(items: &'a mut [T]) -> Self {
        Self { start: items.as_mut_ptr(), count: items.len(), borrow: PhantomData }
    }

    /// # Safety
    /// No other part that overlaps `range` may be in use while this one is.
    #[allow(clippy::mut_from_ref, reason = "that is the purpose")]
    #[inline(always)]
    pub unsafe fn part(&self, range: Range<usize>) -> &mut [T] {
        assert!(range.start <= range.end && range.end <= self.count);
        // SAFETY: the range is inside the borrowed buffer, and the caller has it to itself.
        unsafe { std::slice::from_raw_parts_mut(self.start.add(range.start), range.len()) }
    }
}
