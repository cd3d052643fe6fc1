//! What the targets share. Their work is done in `src/internals/fuzz`, where `cargo test` reaches
//! it too.

use std::sync::LazyLock;

use tolva::internals::fuzz::SeedDirectory;

pub static BASE: LazyLock<SeedDirectory> =
    LazyLock::new(|| SeedDirectory::of(include_bytes!("seeds/base.backup")));
