//! Kafka's four compression codecs. They decompress in steps, so that the caller can limit the
//! output and charge it to the memory budget.

use std::io::{self, BufRead, Read, Write};

use flate2::bufread::MultiGzDecoder;

use crate::model::codec::{Reader, codec_enum};

/// The magic bytes of Java's snappy framing. Two version numbers follow them, and then the blocks.
const SNAPPY_STREAM: &[u8] = b"\x82SNAPPY\0";
const STEP_BYTES: usize = 64 << 10;
const GZIP_STEP_INPUT_BYTES: usize = 16 << 10;

/// The numbers are those in a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

pub enum Decompressor<'a> {
    Stream(Box<dyn Read + 'a>),
    /// Gzip blocks can be slow to decode and produce nothing, so a step also limits its input.
    Gzip(Box<MultiGzDecoder<LimitedInput<'a>>>),
    /// A snappy block declares its size, and is decompressed in one call.
    Blocks {
        rest: &'a [u8],
        is_framed: bool,
    },
}

/// Input that fails with `WouldBlock` once a step has read its share.
pub struct LimitedInput<'a> {
    rest: &'a [u8],
    allowed_bytes: usize,
}

impl Read for LimitedInput<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

impl BufRead for LimitedInput<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.allowed_bytes == 0 && !self.rest.is_empty() {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        Ok(&self.rest[..self.allowed_bytes.min(self.rest.len())])
    }

    fn consume(&mut self, length: usize) {
        self.rest = &self.rest[length..];
        self.allowed_bytes -= length;
    }
}

impl Compression {
    pub const ALL: [Self; 4] = [Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn decompressor(self, compressed: &[u8]) -> io::Result<Decompressor<'_>> {
        Ok(Decompressor::Stream(match self {
            Self::Gzip => {
                let input = LimitedInput {
                    rest: compressed,
                    allowed_bytes: GZIP_STEP_INPUT_BYTES,
                };
                return Ok(Decompressor::Gzip(Box::new(MultiGzDecoder::new(input))));
            }
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(compressed)),
            // It takes the window of any level, and touches only as much of that as it outputs.
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(compressed)?),
            Self::Snappy => {
                let blocks = compressed.strip_prefix(SNAPPY_STREAM);
                let blocks = blocks.and_then(|rest| rest.get(8..));
                return Ok(Decompressor::Blocks {
                    rest: blocks.unwrap_or(compressed),
                    is_framed: blocks.is_some(),
                });
            }
        }))
    }

    /// Decompresses in one call. It fails if that gives more than `max_bytes`.
    pub fn expand(self, compressed: &[u8], max_bytes: usize) -> io::Result<Vec<u8>> {
        let mut decompressor = self.decompressor(compressed)?;
        let mut records = Vec::new();
        loop {
            let is_near_limit = records.len() + decompressor.step_bytes()? > max_bytes + STEP_BYTES;
            let has_more = is_near_limit || decompressor.step(&mut records)?;
            if is_near_limit || records.len() > max_bytes {
                return Err(io::Error::other("the records are too large"));
            }
            if !has_more {
                return Ok(records);
            }
        }
    }

    pub fn compress(self, records: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip => {
                let level = flate2::Compression::default();
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(records)?;
                encoder.finish()
            }
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(records)?),
            Self::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(records)?;
                Ok(encoder.finish()?)
            }
            Self::Zstd => zstd::bulk::compress(records, zstd::DEFAULT_COMPRESSION_LEVEL),
        }
    }

    /// The memory that decompressing `compressed` needs to begin with, not counting its output.
    pub fn working_bytes(self, compressed: &[u8]) -> usize {
        const LZ4_BLOCK_BYTES: usize = 4 << 20;
        match (self, compressed) {
            // The frame's descriptor names its block size, and the decoder keeps about three
            // blocks.
            (Self::Lz4, [_, _, _, _, _, sizes, ..]) => {
                3 * (256 << (2 * (sizes >> 4 & 7))).min(LZ4_BLOCK_BYTES)
            }
            (Self::Zstd, _) => 512 << 10,
            // The helper thread needs its own copy of a block.
            (Self::Snappy, _) => compressed.len(),
            _ => 48 << 10,
        }
    }

    /// How many bytes of memory each byte of output takes. Zstd keeps a copy in its window.
    pub fn copies_of_output(self) -> usize {
        1 + usize::from(self == Self::Zstd)
    }
}

impl<'a> Decompressor<'a> {
    /// Takes the next snappy block if it expands to `min_bytes` or more, for a caller that has it
    /// expanded elsewhere.
    pub fn take_block(&mut self, min_bytes: usize) -> io::Result<Option<&'a [u8]>> {
        let is_long = self.step_bytes()? >= min_bytes;
        match self {
            Self::Blocks { rest, is_framed } if is_long => {
                let (block, after) = next_block(rest, *is_framed)?;
                *rest = after;
                Ok(Some(block))
            }
            _ => Ok(None),
        }
    }

    pub fn has_blocks(&self) -> bool {
        matches!(self, Self::Blocks { rest: [_, ..], .. })
    }

    /// The most that the next step adds.
    pub fn step_bytes(&self) -> io::Result<usize> {
        match self {
            Self::Stream(_) | Self::Gzip(_) => Ok(STEP_BYTES),
            Self::Blocks { rest, is_framed } => {
                Ok(snap::raw::decompress_len(next_block(rest, *is_framed)?.0)?)
            }
        }
    }

    /// Returns whether there may be more.
    pub fn step(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        match self {
            Self::Stream(decoder) => read_step(decoder, out),
            Self::Gzip(decoder) => {
                decoder.get_mut().allowed_bytes = GZIP_STEP_INPUT_BYTES;
                match read_step(decoder, out) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
                    outcome => outcome,
                }
            }
            Self::Blocks { .. } => {
                add_snappy_block(self.take_block(0)?.unwrap_or_default(), out)?;
                Ok(self.has_blocks())
            }
        }
    }
}

fn read_step(decoder: impl Read, out: &mut Vec<u8>) -> io::Result<bool> {
    Ok(decoder.take(STEP_BYTES as u64).read_to_end(out)? == STEP_BYTES)
}

pub fn add_snappy_block(block: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.resize(start + snap::raw::decompress_len(block)?, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
    Ok(())
}

fn next_block(bytes: &[u8], is_framed: bool) -> io::Result<(&[u8], &[u8])> {
    let mut input = Reader(bytes);
    let length = if is_framed {
        input.array().map(|it| u32::from_be_bytes(it) as usize)
    } else {
        Ok(bytes.len())
    };
    length
        .and_then(|length| input.take(length))
        .map(|block| (block, input.0))
        .map_err(io::Error::other)
}

codec_enum!(Compression { 1 => Gzip, 2 => Snappy, 3 => Lz4, 4 => Zstd });

#[cfg(test)]
mod tests {
    use super::{Compression, GZIP_STEP_INPUT_BYTES};

    #[test]
    fn gzip_that_produces_nothing_is_still_read_in_steps() {
        let four_empty_blocks = b"\x02\x08\x20\x80\x00";
        let member = Compression::Gzip.compress(b"last").unwrap();
        let (header, rest) = member.split_at(10);
        let empty_member = Compression::Gzip.compress(b"").unwrap();
        let padded_with_blocks = [header, &four_empty_blocks.repeat(50_000), rest].concat();
        let padded_with_members = [&empty_member.repeat(10_000)[..], &member].concat();
        for compressed in [padded_with_blocks, padded_with_members] {
            let mut decompressor = Compression::Gzip.decompressor(&compressed).unwrap();
            let mut out = Vec::new();
            let mut steps = 1;
            while decompressor.step(&mut out).unwrap() {
                steps += 1;
            }
            assert_eq!(out, b"last");
            assert!(steps >= compressed.len() / GZIP_STEP_INPUT_BYTES);
        }
    }

    #[test]
    fn gzip_is_read_whole_wherever_a_step_ends() {
        let mut rng = fastrand::Rng::with_seed(1);
        for length in GZIP_STEP_INPUT_BYTES - 50..GZIP_STEP_INPUT_BYTES {
            let mut records = vec![0; length];
            rng.fill(&mut records);
            let compressed = Compression::Gzip.compress(&records).unwrap().repeat(2);
            let expanded = Compression::Gzip.expand(&compressed, 2 * length);
            assert!(expanded.unwrap() == records.repeat(2));
        }
    }

    #[test]
    fn each_codec_expands_up_to_the_limit_and_no_further() {
        let records = vec![7; 300_000];
        for compression in Compression::ALL {
            let compressed = compression.compress(&records).unwrap();
            assert!(compression.expand(&compressed, records.len()).unwrap() == records);
            assert!(compression.expand(&compressed, records.len() - 1).is_err());
            assert!(compression.expand(&compressed, 1000).is_err());
        }
    }
}
