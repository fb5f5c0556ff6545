//! Models on disk: GGUF files, their identity, finding and downloading them, and importing
//! safetensors.

mod attention;
mod awaited;
pub mod cached;
mod file;
mod folder;
pub mod gguf;
pub mod hub;
pub mod import;
mod locate;
pub mod ollama;
mod outline;
pub mod quants;
pub mod shards;
mod tensor_data;
pub mod tiny;
pub mod tokenizer_settings;
pub mod wikitext;

pub use attention::{Reach, Side};
pub use awaited::Awaited;
pub use file::ModelFile;
pub use folder::list_folder;
pub use import::{MatrixType, Options as ImportOptions, is_imported};
pub use locate::{await_download, list_repository, locate};
pub use outline::Outline;
pub use tensor_data::TensorData;
