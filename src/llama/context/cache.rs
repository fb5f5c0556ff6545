//! Clearing, shortening, saving and restoring a context's KV cache.

use super::Context;
use crate::llama::{ffi, log};
use anyhow::{Result, ensure};

/// As either end of a range of positions: no bound.
const UNBOUNDED: i32 = -1;
/// Flags for a state: all of it, or only what cannot be cut back to an earlier token.
const WHOLE_STATE: u32 = 0;
const RUNNING_STATE: u32 = 1;

/// The end of sequence 0 at some moment, which the sequence can return to after it has grown.
pub struct Bookmark {
    tokens: usize,
    /// For a cache that keeps no past.
    running_state: Option<Vec<u8>>,
}

impl Context {
    fn memory(&mut self) -> ffi::llama_memory_t {
        // SAFETY: the context is live. llama.cpp's memory functions accept the null that an encoder
        // gives.
        unsafe { ffi::llama_get_memory(self.raw.as_ptr()) }
    }

    /// Empties every sequence.
    pub fn clear(&mut self) {
        self.renumbered.clear();
        // SAFETY: the memory is this context's own.
        unsafe { ffi::llama_memory_clear(self.memory(), false) };
    }

    /// Keeps the first `tokens` of sequence 0, or nothing where the cache cannot go back that far:
    /// recurrent state has no past, and a sliding window has dropped it. Returns how many it kept.
    pub fn rewind(&mut self, tokens: usize) -> usize {
        if self.try_truncate(tokens) && tokens > 0 {
            return tokens;
        }
        self.clear();
        0
    }

    /// Cuts sequence 0 to that many tokens. False if it cannot go on from there.
    fn try_truncate(&mut self, tokens: usize) -> bool {
        let first_needed = match self.model.window() {
            Some(window) => tokens.saturating_sub(window) as i32,
            None => 0,
        };
        let end = tokens as i32;
        let memory = self.memory();
        // SAFETY: the memory is this context's own, and sequence 0 always exists.
        let held = unsafe { ffi::llama_memory_seq_pos_max(memory, 0) } + 1;
        if held <= end {
            return held == end;
        }
        // SAFETY: as above.
        let first_held = unsafe { ffi::llama_memory_seq_pos_min(memory, 0) };
        if !(0..=first_needed).contains(&first_held) {
            return false;
        }
        // SAFETY: as above.
        unsafe { ffi::llama_memory_seq_rm(memory, 0, end, UNBOUNDED) }
    }

    /// Marks the present end of sequence 0.
    pub fn bookmark(&mut self) -> Result<Bookmark> {
        let memory = self.memory();
        // SAFETY: the memory is this context's own, and sequence 0 always exists.
        let first = unsafe { ffi::llama_memory_seq_pos_min(memory, 0) };
        // SAFETY: as above.
        let last = unsafe { ffi::llama_memory_seq_pos_max(memory, 0) };
        // A cache with a running state says that it holds its last position alone.
        let keeps_no_past = first == last && last >= 0;
        let mut running_state = None;
        if keeps_no_past {
            running_state = Some(self.copy_state(RUNNING_STATE)?);
        }
        Ok(Bookmark {
            tokens: (last + 1) as usize,
            running_state,
        })
    }

    /// Drops what sequence 0 has gained since the bookmark. Returns false, and leaves it empty, if
    /// a sliding window has moved on too far.
    pub fn return_to(&mut self, bookmark: &Bookmark) -> Result<bool> {
        let Some(state) = &bookmark.running_state else {
            return Ok(self.rewind(bookmark.tokens) > 0);
        };
        self.load_state(state, RUNNING_STATE)?;
        let end = bookmark.tokens as i32;
        // SAFETY: the memory is this context's own, and sequence 0 always exists.
        let is_cut = unsafe { ffi::llama_memory_seq_rm(self.memory(), 0, end, UNBOUNDED) };
        if !is_cut {
            self.clear();
        }
        Ok(is_cut)
    }

    /// Discards sequence `to` and gives its number to sequence `from`. The number `from` must stay
    /// unused until after the next decode.
    pub fn renumber(&mut self, from: usize, to: usize) {
        assert!(from.max(to) < self.shape.sequences);
        let memory = self.memory();
        let from = from as i32;
        let to = to as i32;
        // SAFETY: the sequence exists, and every kind of cache can remove a whole one.
        unsafe { ffi::llama_memory_seq_rm(memory, to, UNBOUNDED, UNBOUNDED) };
        if from == to {
            return;
        }
        self.copy_sequence(from as usize, to as usize);
        // llama.cpp only queues the copy until its next decode, and DeepSeek V4's cache zeroes a
        // sequence as soon as it is removed.
        self.renumbered.push(from);
    }

    /// Gives the empty sequence `to` all that `from` holds.
    pub fn copy_sequence(&mut self, from: usize, to: usize) {
        assert!(from.max(to) < self.shape.sequences);
        // SAFETY: both sequences exist, and every kind of cache can copy a whole one.
        unsafe {
            ffi::llama_memory_seq_cp(self.memory(), from as i32, to as i32, UNBOUNDED, UNBOUNDED)
        };
    }

    /// Removes the sources of the copies that a decode has just carried out.
    pub(super) fn remove_renumbered(&mut self) {
        for sequence in std::mem::take(&mut self.renumbered) {
            // SAFETY: the sequence exists, and every kind of cache can remove a whole one.
            unsafe { ffi::llama_memory_seq_rm(self.memory(), sequence, UNBOUNDED, UNBOUNDED) };
        }
    }

    /// The cache of sequence 0, in llama.cpp's own layout.
    pub fn state(&mut self) -> Result<Vec<u8>> {
        self.copy_state(WHOLE_STATE)
    }

    fn copy_state(&mut self, flags: u32) -> Result<Vec<u8>> {
        let context = self.raw.as_ptr();
        // SAFETY: the context is live.
        let size = unsafe { ffi::llama_state_seq_get_size_ext(context, 0, flags) };
        let mut bytes = vec![0u8; size];
        // SAFETY: the buffer is passed with its true length.
        let written = unsafe {
            ffi::llama_state_seq_get_data_ext(context, bytes.as_mut_ptr(), size, 0, flags)
        };
        ensure!(
            written > 0 && written == size,
            "llama.cpp could not write its state"
        );
        Ok(bytes)
    }

    /// Replaces the cache with one from [`Self::state`].
    /// llama.cpp checks the state's shape, but neither its model nor its contents.
    pub fn restore(&mut self, state: &[u8]) -> Result<()> {
        self.clear();
        self.load_state(state, WHOLE_STATE)
    }

    fn load_state(&mut self, state: &[u8], flags: u32) -> Result<()> {
        let context = self.raw.as_ptr();
        // SAFETY: the buffer is passed with its true length.
        let (read, log) = log::capture(|| unsafe {
            ffi::llama_state_seq_set_data_ext(context, state.as_ptr(), state.len(), 0, flags)
        });
        ensure!(
            read > 0 && read == state.len(),
            "llama.cpp refuses the state: {}",
            log.cause()
        );
        Ok(())
    }
}
