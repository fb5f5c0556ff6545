//! What this machine offers a pager: its memory, and the speed of its disk.

use super::memory::PAGE;
use super::readers::open_direct;
use crate::wording::size;
use anyhow::{Result, ensure};
use positioned_io::ReadAt;
use rand::Rng;
use std::path::Path;
use std::time::{Duration, Instant};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

const BANDWIDTH_TRIAL: Duration = Duration::from_secs(1);

/// The memory that this process holds now, or 0 if the system does not say.
pub fn resident_bytes() -> u64 {
    let pid = Pid::from_u32(std::process::id());
    let only_memory = ProcessRefreshKind::nothing().with_memory();
    let mut system = System::new();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, only_memory);
    system.process(pid).map_or(0, Process::memory)
}

/// A warning, if the machine has less memory free than the budget.
pub fn shortage(budget: u64) -> Option<String> {
    let free = free_bytes();
    if free >= budget {
        return None;
    }
    Some(format!(
        "the RAM budget is {}, but this machine has only {} free; \
         lower it, or the system may swap or end the run",
        size(budget),
        size(free)
    ))
}

/// The machine's free memory, or a container's limit if that is lower.
pub fn free_bytes() -> u64 {
    let mut system = System::new();
    system.refresh_memory();
    let available = system.available_memory();
    match system.cgroup_limits() {
        Some(limits) => available.min(limits.total_memory),
        None => available,
    }
}

/// Measures the bytes a second that direct reads of this size give, one at a time, from scattered
/// places in the file.
pub fn disk_bandwidth(path: &Path, read_bytes: u64) -> Result<f64> {
    let file = open_direct(path)?;
    // Direct reads are of whole pages, into a buffer that starts on one.
    let length = read_bytes.next_multiple_of(*PAGE as u64);
    let places = file.metadata()?.len() / length;
    ensure!(
        places >= 2,
        "{} is too small to measure its disk with; give --link-bandwidth",
        path.display()
    );
    let mut buffer = memmap2::MmapMut::map_anon(length as usize)?;
    let mut rng = crate::seeded::stream(0, "disk");
    let mut bytes = 0;
    let started = Instant::now();
    while started.elapsed() < BANDWIDTH_TRIAL {
        let offset = rng.random_range(0..places) * length;
        bytes += file.read_at(offset, &mut buffer)?;
    }
    Ok(bytes as f64 / started.elapsed().as_secs_f64())
}
