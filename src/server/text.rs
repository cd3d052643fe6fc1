//! Reads text that a person has saved: UTF-8, or UTF-16 with a byte order mark.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// The text has no byte order mark. Invalid UTF-8 is an error.
pub fn read(input: impl Read) -> io::Result<String> {
    io::read_to_string(
        DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .utf8_passthru(true)
            .build(input),
    )
}

pub fn read_file(path: &Path) -> io::Result<String> {
    read(File::open(path)?)
}
