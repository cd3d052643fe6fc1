//! Reads text that a person has saved: UTF-8, or UTF-16 with a byte order mark.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Gives the text as UTF-8 with no byte order mark. Input with no mark passes through unchanged,
/// even if it is not valid UTF-8.
pub fn decode(input: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .strip_bom(true)
        .utf8_passthru(true)
        .build(input)
}

/// Invalid UTF-8 is an error.
#[cfg(feature = "server")]
pub fn read(input: impl Read) -> std::io::Result<String> {
    std::io::read_to_string(decode(input))
}

#[cfg(feature = "server")]
pub fn read_file(path: &std::path::Path) -> std::io::Result<String> {
    read(std::fs::File::open(path)?)
}
