//! Reads what llama.cpp set up from its log, which its programs print in the same words.

const MIB: f64 = 1_048_576.0;

/// One KV cache. A sliding-window model has a global section and then a window section.
#[derive(Clone, Debug, PartialEq)]
pub struct Section {
    /// Rounded to 0.01 MiB.
    pub bytes: f64,
    /// Over all sequences.
    pub cells: u64,
    pub is_window: bool,
    /// Known only in process, where the debug log is seen.
    pub layers: Vec<usize>,
    pub k_type: String,
    pub v_type: String,
    /// The size of the rotation, or 1 where a build says only that it is on.
    pub k_rotation: Option<u32>,
    pub v_rotation: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Readback {
    pub sections: Vec<Section>,
    pub recurrent_bytes: u64,
    /// Compute and output buffers.
    pub buffer_bytes: Option<u64>,
    pub flash_attention: Option<bool>,
    pub graph_splits: Option<u32>,
}

impl Readback {
    /// Reads the last context in the log: programs make trial contexts first.
    pub fn of(log: &str) -> Self {
        let log = &log[log.rfind("constructing llama_context").unwrap_or(0)..];
        let (mut found, mut layers, mut is_window) = (Self::default(), Vec::new(), false);
        let number = |text: &str| text.parse::<f64>().unwrap_or(0.0);
        for line in log.lines() {
            if let Some(cache) = pattern!(r"size = *([\d.]+) MiB \( *(\d+) cells, *\d+ layers, *\d+/ *(\d+) seqs\), K \((\w+)\):.* V \((\w+)\)").captures(line) {
                found.sections.push(Section {
                    bytes: number(&cache[1]) * MIB,
                    cells: (number(&cache[2]) * number(&cache[3])) as u64,
                    is_window: std::mem::take(&mut is_window),
                    layers: std::mem::take(&mut layers),
                    k_type: cache[4].to_lowercase(),
                    v_type: cache[5].to_lowercase(),
                    k_rotation: None,
                    v_rotation: None,
                });
            } else if let Some(layer) = pattern!(r"llama_kv_cache: layer +(\d+): dev =").captures(line) {
                layers.push(number(&layer[1]) as usize);
            } else if pattern!(r"creating +SWA KV cache").is_match(line) {
                is_window = true;
            } else if let Some(rotation) = pattern!(r"(?:n|attn)_rot_([kv]) = (\d+)").captures(line) {
                if let Some(section) = found.sections.last_mut() {
                    let side = if &rotation[1] == "k" { &mut section.k_rotation } else { &mut section.v_rotation };
                    *side = rotation[2].parse().ok();
                }
            } else if let Some(state) = pattern!(r"size = *([\d.]+) MiB .* R \(").captures(line) {
                found.recurrent_bytes += (number(&state[1]) * MIB) as u64;
            } else if let Some(buffer) = pattern!(r"(?:compute|output) buffer size = *([\d.]+) MiB").captures(line) {
                *found.buffer_bytes.get_or_insert(0) += (number(&buffer[1]) * MIB) as u64;
            } else if let Some(state) = pattern!(r"(?:flash_attn +=|Flash Attention was auto, set to) (enabled|disabled|1|0)").captures(line) {
                found.flash_attention = Some(matches!(&state[1], "enabled" | "1"));
            } else if let Some(splits) = pattern!(r"graph.* splits = (\d+)").captures(line) {
                found.graph_splits = splits[1].parse().ok();
            }
        }
        found
    }
}

pub fn gpu_layers(log: &str) -> u32 {
    pattern!(r"offloaded (\d+)/\d+ layers to GPU")
        .captures_iter(log)
        .last()
        .and_then(|found| found[1].parse().ok())
        .unwrap_or(0)
}

/// The switches that are on in a `system_info` line.
pub fn features(system_info: &str) -> Vec<String> {
    pattern!(r"\b([A-Z][A-Z0-9_]+) = 1 \|")
        .captures_iter(system_info)
        .map(|found| found[1].to_string())
        .collect()
}
