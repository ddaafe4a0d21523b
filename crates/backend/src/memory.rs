//! How much of the host's memory a model could use.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

use crate::{Bytes, Error, Result};

/// The memory that this process could still fill, within any limit of its container. Page cache counts as free.
pub fn free_host_memory() -> Result<Bytes> {
    let mut system = System::new().map_err(|error| Error::Failed(format!("cannot read the free memory: {error}")))?;
    system.refresh_memory();
    Ok(Bytes(system.available_memory().min(cgroup_room(&mut system).unwrap_or(u64::MAX))))
}

/// The group's own `free_memory` treats page cache as used, and reading a checkpoint fills that cache.
fn cgroup_room(system: &mut System) -> Option<u64> {
    let pid = sysinfo::get_current_pid().ok()?;
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    let group = system.process(pid).and_then(|process| process.cgroup_limits()).or_else(|| system.cgroup_limits())?;
    Some(group.total_memory.saturating_sub(group.rss))
}
