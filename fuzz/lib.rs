//! What the targets share. Their work is done in `src/internals/fuzz`, where `cargo test` reaches
//! it too.

use std::sync::LazyLock;

use tolva::internals::fuzz::Base;

pub static BASE: LazyLock<Base> = LazyLock::new(|| Base::of(include_bytes!("seeds/base.backup")));
