//! Reads what llama.cpp set up from its log, which its programs print in the same words.

use regex::Captures;
use std::collections::BTreeMap;

const MIB: f64 = 1_048_576.0;
/// A petabyte. Sizes beyond it are not believed, so their sums cannot overflow.
const MOST_MIB: f64 = 1024.0 * MIB;

/// Bytes by llama.cpp's name for a kind of memory, such as `CPU_Mapped` or `CUDA0`.
pub type BufferSizes = BTreeMap<String, u64>;

/// One KV cache. A sliding-window model has a global section and then a window section.
#[derive(Clone, Debug, PartialEq)]
pub struct Section {
    /// Rounded to 0.01 MiB.
    pub bytes: f64,
    /// How many cells it has, over all sequences.
    pub cells: u64,
    /// 1, unless the cache is compressed.
    pub tokens_per_cell: u64,
    /// Whether it serves no layer, as the global section does where every layer has a window.
    pub is_empty: bool,
    pub is_window: bool,
    /// The layers that it serves. Known only in process, where the debug log is seen.
    pub layers: Vec<usize>,
    pub k_type: String,
    pub v_type: String,
    /// The size of the rotation, 0 for none, or 1 where a build says only that it is on.
    pub k_rotation: Option<u32>,
    pub v_rotation: Option<u32>,
}

/// What llama.cpp says that it set up for a context.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Readback {
    pub sections: Vec<Section>,
    /// The state of layers that keep no KV cache, and of those that compress one.
    pub recurrent_bytes: u64,
    /// Whether any layer keeps no KV cache. A small state's bytes are logged as 0.
    pub has_recurrent_layers: bool,
    /// Caches and recurrent state. A simulated context gives its caches no size here.
    pub cache_buffers: BufferSizes,
    pub compute_buffers: BufferSizes,
    pub output_buffers: BufferSizes,
    /// Lines that give a size in words that are not known here. With any, no sum is complete.
    pub unread: Vec<String>,
    pub flash_attention: Option<bool>,
    /// Into how many parts the graph is cut between devices.
    pub graph_splits: Option<u32>,
}

impl Section {
    /// What one more token adds to it, on average.
    pub fn bytes_per_token(&self) -> f64 {
        self.bytes / self.cells.max(1) as f64 / self.tokens_per_cell as f64
    }
}

impl Readback {
    /// Reads the last context in the log: programs make trial contexts first.
    pub fn of(log: &str) -> Self {
        let start = log.rfind("constructing llama_context").unwrap_or(0);
        let mut parser = Parser::default();
        for line in log[start..].lines() {
            parser.read_line(line);
        }
        parser.found
    }

    /// Compute and output buffers, on all devices. `None` unless the log gives them all.
    pub fn buffer_bytes(&self) -> Option<u64> {
        let is_complete = !self.compute_buffers.is_empty() && self.unread.is_empty();
        let sizes = self.compute_buffers.values();
        is_complete.then(|| sizes.chain(self.output_buffers.values()).sum())
    }
}

#[derive(Default)]
struct Parser {
    found: Readback,
    /// What has been said of the next section, before the line that gives its size.
    next_layers: Vec<usize>,
    next_is_window: bool,
    next_tokens_per_cell: Option<u64>,
}

impl Parser {
    fn read_line(&mut self, line: &str) {
        let gives_size = pattern!(r"buffer size =|llama_(?:kv_cache|memory)\w*: +size =");
        let is_read = self.read_size(line).is_some();
        if !is_read && gives_size.is_match(line) {
            self.found.unread.push(line.trim().into());
        }
        self.read_setting(line);
    }

    /// `None` if the line gives no size that is known here.
    fn read_size(&mut self, line: &str) -> Option<()> {
        let section = pattern!(
            r"size = *(\S+) MiB \( *(\d+) cells, *(\d+) layers, *\d+/ *(\d+) seqs\), K \((\w+)\):.* V \((\w+)\)"
        );
        let recurrent = pattern!(r"size = *(\S+) MiB .* R \(");
        let compressor = pattern!(r"ratio = \d+, state = .* size = *(\S+) MiB");
        let buffer =
            pattern!(r"(\S+) +(compute|output|KV|RS|LoRA|DSV4 .*) buffer size = *(\S+) MiB");

        if let Some(fields) = section.captures(line) {
            self.add_section(&fields)?;
        } else if let Some(fields) = recurrent.captures(line) {
            self.found.has_recurrent_layers = true;
            self.found.recurrent_bytes += bytes_of_mib(&fields[1])? as u64;
        } else if let Some(fields) = compressor.captures(line) {
            self.found.recurrent_bytes += bytes_of_mib(&fields[1])? as u64;
        } else {
            let (_line, [name, purpose, mib]) = buffer.captures(line)?.extract();
            self.add_buffer(name, purpose, bytes_of_mib(mib)? as u64);
        }
        Some(())
    }

    fn read_setting(&mut self, line: &str) {
        let layer = pattern!(r"llama_kv_cache: layer +(\d+): dev =");
        let window = pattern!(r"creating +SWA KV cache");
        let compressed = pattern!(r"creating DSV4 (CSA|HCA|lightning-indexer) .*KV cache");
        let rotation = pattern!(r"(?:n|attn)_rot_([kv]) = (\d+)");
        let flash_attention = pattern!(
            r"(?:flash_attn +=|Flash Attention(?: (?:was auto|not supported), set to)?) (enabled|disabled|1|0)"
        );
        let splits = pattern!(r"graph.* splits = (\d+)");

        if let Some(fields) = layer.captures(line) {
            self.next_layers.extend(fields[1].parse::<usize>());
        } else if window.is_match(line) {
            self.next_is_window = true;
        } else if let Some(fields) = compressed.captures(line) {
            self.next_tokens_per_cell = Some(tokens_per_cell(&fields[1]));
        } else if let Some(fields) = rotation.captures(line) {
            self.set_rotation(&fields[1], &fields[2]);
        } else if let Some(fields) = flash_attention.captures(line) {
            self.found.flash_attention = Some(matches!(&fields[1], "enabled" | "1"));
        } else if let Some(fields) = splits.captures(line) {
            self.found.graph_splits = fields[1].parse().ok();
        }
    }

    fn add_buffer(&mut self, name: &str, purpose: &str, bytes: u64) {
        let found = &mut self.found;
        match purpose {
            // These replace the ones before, when a program has them made again.
            "compute" => *found.compute_buffers.entry(name.into()).or_default() = bytes,
            "output" => *found.output_buffers.entry(name.into()).or_default() = bytes,
            "LoRA" => {}
            _ => *found.cache_buffers.entry(name.into()).or_default() += bytes,
        }
    }

    fn add_section(&mut self, fields: &Captures) -> Option<()> {
        let (_line, [mib, cells, layers, sequences, k_type, v_type]) = fields.extract();
        let cells: u64 = cells.parse().ok()?;
        self.found.sections.push(Section {
            bytes: bytes_of_mib(mib)?,
            cells: cells.checked_mul(sequences.parse().ok()?)?,
            tokens_per_cell: self.next_tokens_per_cell.take().unwrap_or(1),
            is_empty: layers == "0",
            is_window: std::mem::take(&mut self.next_is_window),
            layers: std::mem::take(&mut self.next_layers),
            k_type: k_type.to_lowercase(),
            v_type: v_type.to_lowercase(),
            k_rotation: None,
            v_rotation: None,
        });
        Some(())
    }

    /// Rotations are logged after their section.
    fn set_rotation(&mut self, side: &str, size: &str) {
        let Some(section) = self.found.sections.last_mut() else {
            return;
        };
        let size = size.parse().ok();
        if side == "k" {
            section.k_rotation = size;
        } else {
            section.v_rotation = size;
        }
    }
}

/// Of one of DeepSeek V4's compressed caches, by llama.cpp's name for it.
fn tokens_per_cell(cache: &str) -> u64 {
    if cache == "HCA" { 128 } else { 4 }
}

/// `None` unless it is a plain number of MiB.
pub(super) fn bytes_of_mib(text: &str) -> Option<f64> {
    let mib: f64 = text.parse().ok()?;
    (0.0..MOST_MIB).contains(&mib).then_some(mib * MIB)
}

/// The switches that are on in a `system_info` line.
pub fn features(system_info: &str) -> Vec<String> {
    pattern!(r"\b([A-Z][A-Z0-9_]+) = 1 \|")
        .captures_iter(system_info)
        .map(|found| found[1].to_string())
        .collect()
}
