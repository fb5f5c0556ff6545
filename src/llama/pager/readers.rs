//! A pool of threads that read from disk straight into memory, past the page cache.

use super::system;
use anyhow::{Context, Result, bail};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::Path;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};

const READER_THREADS: usize = 6;

/// Opens a file for reads that bypass the page cache.
pub fn open_direct(path: &Path) -> Result<File> {
    let direct = system::open_uncached(path);
    // A file system that lives in memory refuses direct reads, and has no cache to bypass.
    direct
        .or_else(|_| File::open(path))
        .with_context(|| format!("cannot read {}", path.display()))
}

/// Names a group of reads that can be waited for together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ReadTag(pub usize);

impl ReadTag {
    /// For reads that are only waited for along with all others.
    pub const UNNAMED: Self = Self(usize::MAX);
}

/// One read from a file into whole pages of memory.
pub struct Read {
    file: Arc<File>,
    offset: u64,
    /// The addresses to fill.
    pages: Range<usize>,
    /// How many bytes must arrive. The file may end inside the last page.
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

    fn perform(&self) -> io::Result<()> {
        let mut done = 0;
        while done < self.needed {
            match self.read_after(done) {
                Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Ok(count) => done += count,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Asks once for all that follows the first `done` bytes. Returns how many came.
    fn read_after(&self, done: usize) -> io::Result<usize> {
        let rest = self.pages.start + done..self.pages.end;
        // SAFETY: the promise of `new`.
        unsafe { system::read_into(&self.file, self.offset + done as u64, rest) }
    }
}

struct Request {
    read: Read,
    tag: ReadTag,
}

struct Outcome {
    result: io::Result<()>,
    tag: ReadTag,
}

/// The pool. Its threads end when it is dropped.
pub struct Readers {
    requests: Sender<Request>,
    outcomes: Receiver<Outcome>,
    /// How many reads with each tag are not known to be done. No count is 0.
    outstanding: HashMap<ReadTag, usize>,
    /// The first failure. It stays, since the weights that were not read stay wrong.
    failure: Option<String>,
}

impl Readers {
    pub fn start() -> Self {
        let (requests, queue) = channel();
        let (finished, outcomes) = channel();
        let queue = Arc::new(Mutex::new(queue));
        for _ in 0..READER_THREADS {
            let queue = queue.clone();
            let finished = finished.clone();
            std::thread::spawn(move || serve(&queue, &finished));
        }
        Self {
            requests,
            outcomes,
            outstanding: HashMap::new(),
            failure: None,
        }
    }

    pub fn submit(&mut self, read: Read, tag: ReadTag) {
        *self.outstanding.entry(tag).or_default() += 1;
        self.requests
            .send(Request { read, tag })
            .expect("the readers live as long as their queue");
    }

    /// Whether any read was still going on when the last wait ended, or has been submitted since.
    pub fn is_busy(&self) -> bool {
        !self.outstanding.is_empty()
    }

    /// Waits for the reads with this tag. Fails if any read has ever failed.
    pub fn wait_for(&mut self, tag: ReadTag) -> Result<()> {
        self.wait_while(|readers| readers.outstanding.contains_key(&tag))
    }

    /// Waits for every read. Fails if any has ever failed.
    pub fn wait_for_all(&mut self) -> Result<()> {
        self.wait_while(Self::is_busy)
    }

    fn wait_while(&mut self, is_pending: impl Fn(&Self) -> bool) -> Result<()> {
        while is_pending(self) {
            let outcome = self.outcomes.recv()?;
            self.note(outcome);
        }
        // Others may have finished too.
        while let Ok(outcome) = self.outcomes.try_recv() {
            self.note(outcome);
        }
        match &self.failure {
            Some(cause) => bail!("cannot read the model's weights: {cause}"),
            None => Ok(()),
        }
    }

    fn note(&mut self, outcome: Outcome) {
        if let Err(error) = outcome.result {
            self.failure.get_or_insert_with(|| error.to_string());
        }
        if let Some(count) = self.outstanding.get_mut(&outcome.tag) {
            *count -= 1;
            if *count == 0 {
                self.outstanding.remove(&outcome.tag);
            }
        }
    }
}

/// One thread's work: performs requests until the queue closes.
fn serve(queue: &Mutex<Receiver<Request>>, finished: &Sender<Outcome>) {
    while let Some(Request { read, tag }) = next_request(queue) {
        let result = read.perform();
        let _ = finished.send(Outcome { result, tag });
    }
}

/// Holds the lock only while it waits, so that the threads read side by side.
fn next_request(queue: &Mutex<Receiver<Request>>) -> Option<Request> {
    queue.lock().ok()?.recv().ok()
}
