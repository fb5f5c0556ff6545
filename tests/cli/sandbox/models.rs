//! Tiny models, and copies of `m.gguf` that are damaged or altered.

use super::Sandbox;
use refract::internals::ggml::TensorType;
use refract::internals::model::ModelFile;
use refract::internals::model::gguf::{Header, Metadata, Writer};
pub use refract::internals::model::tiny::{Family, Tiny};

/// The default model with other random weights.
pub fn other_weights() -> Tiny {
    Tiny {
        seed: 2,
        ..Tiny::default()
    }
}

/// The default model with a smaller vocabulary.
pub fn other_vocabulary() -> Tiny {
    Tiny {
        merges: 900,
        ..Tiny::default()
    }
}

/// The default model in another architecture.
pub fn of_family(family: Family) -> Tiny {
    Tiny::of(family)
}

/// The default model with all its matrices in one type, such as `q4_0`.
pub fn quantized_to(type_name: &str) -> Tiny {
    let kind = TensorType::named(type_name).unwrap();
    Tiny {
        matrix_type: kind,
        down_type: kind,
        ..Tiny::default()
    }
}

impl Sandbox {
    /// Writes `NAME.gguf`, or its shards, and gives the path to load.
    pub fn model(&self, name: &str, model: Tiny) -> String {
        self.make_parents(name);
        let path = model.write(self.folder.path(), name).unwrap();
        path.display().to_string()
    }

    pub fn open_model(&self, name: &str) -> ModelFile {
        ModelFile::open(&self.path(name)).unwrap()
    }

    /// Writes a copy of `m.gguf` with NaN in one tensor.
    pub fn poisoned(&self, name: &str, tensor: &str) {
        self.overwritten(name, tensor, 0xff);
    }

    /// Writes a copy of `m.gguf` in which the first 512 bytes of one tensor are `byte`.
    pub fn overwritten(&self, name: &str, tensor: &str, byte: u8) {
        let model = self.open_model("m.gguf");
        let tensor = model.tensors().find(|found| found.name == tensor).unwrap();
        let mut bytes = self.bytes("m.gguf");
        bytes[tensor.offset as usize..][..512].fill(byte);
        self.write(name, bytes);
    }

    /// Writes a copy of `m.gguf` with other metadata.
    pub fn with_header(&self, name: &str, edit: impl FnOnce(&mut Metadata)) {
        self.edited(name, |header| edit(&mut header.metadata));
    }

    /// Writes a copy of `m.gguf` that lacks one tensor.
    pub fn without_tensor(&self, name: &str, tensor: &str) {
        self.edited(name, |header| {
            header.tensors.retain(|kept| kept.name != tensor)
        });
    }

    fn edited(&self, name: &str, edit: impl FnOnce(&mut Header)) {
        let source = self.bytes("m.gguf");
        let mut header = Header::read(&self.path("m.gguf")).unwrap();
        edit(&mut header);
        let file = std::fs::File::create(self.path(name)).unwrap();
        let writer = Writer::start(&file, &header.metadata, header.tensors.clone()).unwrap();
        for tensor in &header.tensors {
            let data = &source[tensor.offset as usize..][..tensor.bytes as usize];
            writer.write(&tensor.name, 0, data).unwrap();
        }
    }
}
