//! A pool of threads that read from disk straight into memory, past the page cache.

use super::memory::PAGE;
use anyhow::{Context, Result, ensure};
use std::collections::HashMap;
use std::fs::{File, OpenOptions};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const READERS: usize = 6;
#[cfg(target_os = "linux")]
const DIRECT: i32 = libc::O_DIRECT;
#[cfg(not(target_os = "linux"))]
const DIRECT: i32 = 0;

/// A file system that lives in memory refuses direct reads, and has no cache to bypass.
pub fn open_direct(path: &Path) -> Result<File> {
    OpenOptions::new()
        .read(true)
        .custom_flags(DIRECT)
        .open(path)
        .or_else(|_| File::open(path))
        .with_context(|| format!("cannot read {}", path.display()))
}

pub struct Read {
    file: Arc<File>,
    offset: u64,
    pages: Range<usize>,
    /// The file may end inside the last page.
    needed: usize,
}

impl Read {
    /// # Safety
    /// `pages` must be writable until the read has been waited for.
    pub unsafe fn new(file: Arc<File>, offset: u64, pages: Range<usize>, needed: usize) -> Self {
        Self {
            file,
            offset,
            pages,
            needed,
        }
    }

    fn perform(&self) -> std::io::Result<()> {
        let mut done = 0;
        while done < self.needed {
            // SAFETY: the promise of `new`.
            let count = unsafe {
                libc::pread(
                    self.file.as_raw_fd(),
                    (self.pages.start + done) as *mut _,
                    self.pages.len() - done,
                    (self.offset + done as u64) as libc::off_t,
                )
            };
            match usize::try_from(count).map_err(|_| std::io::Error::last_os_error()) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => done += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

pub struct Readers {
    requests: Sender<(Read, usize)>,
    results: Receiver<(std::io::Result<()>, usize)>,
    outstanding: HashMap<usize, usize>,
    /// It stays, since the weights that were not read stay wrong.
    failure: Option<String>,
}

impl Readers {
    pub fn start() -> Self {
        let ((requests, queue), (finished, results)) = (channel::<(Read, usize)>(), channel());
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..READERS {
            let (queue, finished) = (queue.clone(), finished.clone());
            std::thread::spawn(move || {
                while let Some((read, tag)) = queue.lock().ok().and_then(|queue| queue.recv().ok())
                {
                    let _ = finished.send((read.perform(), tag));
                }
            });
        }
        Self {
            requests,
            results,
            outstanding: HashMap::new(),
            failure: None,
        }
    }

    pub fn submit(&mut self, read: Read, tag: usize) {
        *self.outstanding.entry(tag).or_default() += 1;
        self.requests
            .send((read, tag))
            .expect("the readers live as long as their queue");
    }

    pub fn is_busy(&self) -> bool {
        !self.outstanding.is_empty()
    }

    pub fn wait(&mut self, tag: Option<usize>) -> Result<()> {
        let awaited = |outstanding: &HashMap<usize, usize>| {
            tag.map_or(!outstanding.is_empty(), |tag| {
                outstanding.contains_key(&tag)
            })
        };
        while let Some((result, done)) = if awaited(&self.outstanding) {
            Some(self.results.recv()?)
        } else {
            self.results.try_recv().ok()
        } {
            self.failure = self
                .failure
                .take()
                .or(result.err().map(|error| error.to_string()));
            self.outstanding.entry(done).and_modify(|count| *count -= 1);
            self.outstanding.retain(|_, count| *count > 0);
        }
        self.failure.as_ref().map_or(Ok(()), |cause| {
            anyhow::bail!("cannot read the model's weights: {cause}")
        })
    }
}

/// Bytes a second of direct reads of this size, one at a time, from scattered places in the file.
pub fn disk_bandwidth(path: &Path, read_bytes: u64) -> Result<f64> {
    use rand::Rng;
    let (file, length) = (
        open_direct(path)?,
        (read_bytes as usize).next_multiple_of(*PAGE),
    );
    let places = file.metadata()?.len() / length as u64;
    ensure!(
        places >= 2,
        "{} is too small to measure its disk with; give --link-bandwidth",
        path.display()
    );
    let (mut buffer, mut rng) = (
        memmap2::MmapMut::map_anon(length)?,
        crate::seeded::stream(0, "disk"),
    );
    let (started, mut bytes) = (Instant::now(), 0);
    while started.elapsed() < Duration::from_secs(1) {
        bytes += file.read_at(&mut buffer, rng.random_range(0..places) * length as u64)?;
    }
    Ok(bytes as f64 / started.elapsed().as_secs_f64())
}
