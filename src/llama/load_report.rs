//! Reads from llama.cpp's log where it put a model's weights.

use super::readback::{BufferSizes, bytes_of_mib};

/// The buffers that hold weights which were rearranged for the CPU.
pub(super) const REPACKING_BUFFERS: [&str; 4] =
    ["CPU_REPACK", "CPU_AARCH64", "CPU_KLEIDIAI", "AMX"];

/// A GPU that a model was given.
#[derive(Clone, Debug, PartialEq)]
pub struct Gpu {
    /// llama.cpp's name for it, such as `CUDA0`.
    pub name: String,
    /// Its make and model.
    pub description: String,
}

/// What llama.cpp says of a model that it has loaded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LoadReport {
    pub gpus: Vec<Gpu>,
    /// The output counts as a layer.
    pub gpu_layers: u32,
    /// How many layers could be on a GPU. Known only where there is one.
    pub layers: Option<u32>,
    /// Of tensors that it leaves in the file, such as the layers that predict further tokens.
    pub unused_bytes: u64,
    /// A simulated model gives them no size. A mapped one spans the tensors between its own too.
    pub weight_buffers: BufferSizes,
    /// Lines that give a size in words that are not known here.
    pub unread: Vec<String>,
}

impl LoadReport {
    /// Reads the last model in the log: programs load trial models first.
    pub fn of(log: &str) -> Self {
        let mut report = Self::default();
        // Older builds name their devices before they open the file.
        for line in log.lines() {
            report.read_device(line);
        }
        let start = log.rfind("loaded meta data with").unwrap_or(0);
        for line in log[start..].lines() {
            let gives_size = pattern!("model buffer size|has unused tensor|offloaded ");
            let is_read = report.read_size(line).is_some();
            if !is_read && gives_size.is_match(line) {
                report.unread.push(line.trim().into());
            }
        }
        // A build that could reach a GPU says that it offloads even where it has none.
        if report.gpus.is_empty() {
            report.gpu_layers = 0;
            report.layers = None;
        }
        report
    }

    fn read_device(&mut self, line: &str) {
        let device = pattern!(r"using device (\S+) \((.+?)\)(?: \([^()]*\))? - ");
        let Some(fields) = device.captures(line) else {
            return;
        };
        let gpu = Gpu {
            name: fields[1].into(),
            description: fields[2].trim().into(),
        };
        if !self.gpus.contains(&gpu) {
            self.gpus.push(gpu);
        }
    }

    /// `None` if the line gives no size that is known here.
    fn read_size(&mut self, line: &str) -> Option<()> {
        let offloaded = pattern!(r"offloaded (\d+)/(\d+) layers to GPU");
        let unused = pattern!(r"has unused tensor .* \(size = (\d+) bytes\)");
        let buffer = pattern!(r"(\S+) model buffer size = *(\S+) MiB");

        if let Some(fields) = offloaded.captures(line) {
            self.gpu_layers = fields[1].parse().ok()?;
            self.layers = Some(fields[2].parse().ok()?);
        } else if let Some(fields) = unused.captures(line) {
            self.unused_bytes = self.unused_bytes.checked_add(fields[1].parse().ok()?)?;
        } else {
            let (_line, [name, mib]) = buffer.captures(line)?.extract();
            let bytes = bytes_of_mib(mib)? as u64;
            *self.weight_buffers.entry(name.into()).or_default() += bytes;
        }
        Some(())
    }

    /// The GPU whose own memory a buffer of this name is in. `None` for the host's.
    pub fn gpu_of(&self, buffer: &str) -> Option<&Gpu> {
        let device = buffer.split('_').next()?;
        let is_on_host = buffer.ends_with("_Host");
        let mut gpus = self.gpus.iter();
        gpus.find(|gpu| gpu.name == device && !is_on_host)
    }

    /// Whether the host holds rearranged copies of some weights, for faster kernels.
    pub fn has_repacked(&self) -> bool {
        let mut names = self.weight_buffers.keys();
        names.any(|name| REPACKING_BUFFERS.contains(&name.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TWO_LOADS: &str = "\
        loader: loaded meta data with 30 key-value pairs\n\
        load: using device CUDA0 (Card (rev 2)) (0000:01:00.0) - 900 MiB free\n\
        model has unused tensor blk.8.nextn.weight (size = 700 bytes) -- ignoring\n\
        load_tensors: offloaded 9/9 layers to GPU\n\
        load_tensors:        CUDA0 model buffer size =     0.00 MiB\n\
        loader: loaded meta data with 30 key-value pairs\n\
        load: using device CUDA0 (Card (rev 2)) (0000:01:00.0) - 800 MiB free\n\
        model has unused tensor blk.8.nextn.weight (size = 700 bytes) -- ignoring\n\
        load_tensors: offloading 3 repeating layers to GPU\n\
        load_tensors: offloaded 4/9 layers to GPU\n\
        load_tensors:        CUDA0 model buffer size =     2.00 MiB\n";

    #[test]
    fn only_the_last_load_counts() {
        let report = LoadReport::of(TWO_LOADS);
        assert_eq!(report.gpus.len(), 1);
        assert_eq!(report.gpus[0].description, "Card (rev 2)");
        assert_eq!(report.gpu_layers, 4);
        assert_eq!(report.layers, Some(9));
        assert_eq!(report.unused_bytes, 700);
        assert_eq!(report.weight_buffers["CUDA0"], 2 << 20);
        assert!(report.unread.is_empty());
    }

    #[test]
    fn pinned_memory_is_the_hosts() {
        let report = LoadReport::of(TWO_LOADS);
        for buffer in ["CUDA0", "CUDA0_Split"] {
            assert!(report.gpu_of(buffer).is_some(), "{buffer}");
        }
        for buffer in ["CUDA_Host", "CUDA0_Host", "CPU_Mapped", "CUDA01"] {
            assert!(report.gpu_of(buffer).is_none(), "{buffer}");
        }
    }

    #[test]
    fn nothing_is_offloaded_without_a_gpu() {
        let report = LoadReport::of("load_tensors: offloaded 9/9 layers to GPU\n");
        assert_eq!(report.gpu_layers, 0);
    }
}
