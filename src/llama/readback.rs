//! Reads what llama.cpp set up from its log, which its programs print in the same words.

use regex::Captures;

const MIB: f64 = 1_048_576.0;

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
    /// Compute and output buffers.
    pub buffer_bytes: Option<u64>,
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
        let section = pattern!(concat!(
            r"size = *([\d.]+) MiB \( *(\d+) cells, *(\d+) layers, *\d+/ *(\d+) seqs\), ",
            r"K \((\w+)\):.* V \((\w+)\)"
        ));
        let layer = pattern!(r"llama_kv_cache: layer +(\d+): dev =");
        let window = pattern!(r"creating +SWA KV cache");
        let compressed = pattern!(r"creating DSV4 (CSA|HCA|lightning-indexer) .*KV cache");
        let rotation = pattern!(r"(?:n|attn)_rot_([kv]) = (\d+)");
        let recurrent = pattern!(r"size = *([\d.]+) MiB .* R \(");
        let compressor = pattern!(r"ratio = \d+, state = .* size = *([\d.]+) MiB");
        let buffer = pattern!(r"(?:compute|output) buffer size = *([\d.]+) MiB");
        let flash_attention =
            pattern!(r"(?:flash_attn +=|Flash Attention was auto, set to) (enabled|disabled|1|0)");
        let splits = pattern!(r"graph.* splits = (\d+)");

        if let Some(fields) = section.captures(line) {
            self.add_section(&fields);
        } else if let Some(fields) = layer.captures(line) {
            self.next_layers.push(number(&fields[1]) as usize);
        } else if window.is_match(line) {
            self.next_is_window = true;
        } else if let Some(fields) = compressed.captures(line) {
            self.next_tokens_per_cell = Some(tokens_per_cell(&fields[1]));
        } else if let Some(fields) = rotation.captures(line) {
            self.set_rotation(&fields[1], &fields[2]);
        } else if let Some(fields) = recurrent.captures(line) {
            self.found.has_recurrent_layers = true;
            self.found.recurrent_bytes += bytes_of_mib(&fields[1]) as u64;
        } else if let Some(fields) = compressor.captures(line) {
            self.found.recurrent_bytes += bytes_of_mib(&fields[1]) as u64;
        } else if let Some(fields) = buffer.captures(line) {
            let total = self.found.buffer_bytes.get_or_insert(0);
            *total += bytes_of_mib(&fields[1]) as u64;
        } else if let Some(fields) = flash_attention.captures(line) {
            self.found.flash_attention = Some(matches!(&fields[1], "enabled" | "1"));
        } else if let Some(fields) = splits.captures(line) {
            self.found.graph_splits = fields[1].parse().ok();
        }
    }

    fn add_section(&mut self, fields: &Captures) {
        let (_line, [mib, cells, layers, sequences, k_type, v_type]) = fields.extract();
        self.found.sections.push(Section {
            bytes: bytes_of_mib(mib),
            cells: (number(cells) * number(sequences)) as u64,
            tokens_per_cell: self.next_tokens_per_cell.take().unwrap_or(1),
            is_empty: layers == "0",
            is_window: std::mem::take(&mut self.next_is_window),
            layers: std::mem::take(&mut self.next_layers),
            k_type: k_type.to_lowercase(),
            v_type: v_type.to_lowercase(),
            k_rotation: None,
            v_rotation: None,
        });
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

fn number(text: &str) -> f64 {
    text.parse().unwrap_or(0.0)
}

fn bytes_of_mib(text: &str) -> f64 {
    number(text) * MIB
}

/// How many layers of the last model in the log went to a GPU.
pub fn gpu_layers(log: &str) -> u32 {
    let offloaded = pattern!(r"offloaded (\d+)/\d+ layers to GPU");
    match offloaded.captures_iter(log).last() {
        Some(found) => found[1].parse().unwrap_or(0),
        None => 0,
    }
}

/// The switches that are on in a `system_info` line.
pub fn features(system_info: &str) -> Vec<String> {
    pattern!(r"\b([A-Z][A-Z0-9_]+) = 1 \|")
        .captures_iter(system_info)
        .map(|found| found[1].to_string())
        .collect()
}
