//! Kafka's four compression codecs. They decompress in steps, so that the caller can limit the
//! output and charge it to the memory budget.

use std::io::{self, Read};

use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

use crate::model::codec::Reader;
use crate::model::gather::LARGE_BYTES;
use crate::server::offload;
use crate::shard::copy_in_steps;

/// The magic bytes of Java's snappy framing. Two version numbers follow them, and then the blocks.
const SNAPPY_STREAM: &[u8] = b"\x82SNAPPY\0";
/// Every compression level short of zstd's "ultra" ones stays within this.
const ZSTD_WINDOW_BYTES: usize = 8 << 20;
const LZ4_BLOCK_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

pub enum Decompressor<'a> {
    Stream(Box<dyn Read + 'a>),
    /// Its own stream would decode a whole window in the first step.
    Zstd {
        decoder: Box<FrameDecoder>,
        rest: &'a [u8],
    },
    /// A snappy block declares its size, and is decompressed in one call.
    Blocks {
        rest: &'a [u8],
        is_framed: bool,
    },
}

impl Codec {
    /// The most memory that decompressing `compressed` needs, not counting its output.
    pub fn working_bytes(self, compressed: &[u8]) -> usize {
        match (self, compressed) {
            // The frame's descriptor names its block size, and the decoder keeps about three
            // blocks.
            (Self::Lz4, [_, _, _, _, _, sizes, ..]) => {
                3 * (256 << (2 * (sizes >> 4 & 7))).min(LZ4_BLOCK_BYTES)
            }
            (Self::Zstd, _) => ZSTD_WINDOW_BYTES,
            // The helper thread needs its own copy of a block.
            (Self::Snappy, _) => compressed.len(),
            _ => 48 << 10,
        }
    }

    pub fn decompressor(self, compressed: &[u8]) -> io::Result<Decompressor<'_>> {
        Ok(match self {
            Self::Gzip => {
                Decompressor::Stream(Box::new(flate2::bufread::MultiGzDecoder::new(compressed)))
            }
            Self::Lz4 => {
                Decompressor::Stream(Box::new(lz4_flex::frame::FrameDecoder::new(compressed)))
            }
            Self::Zstd => {
                let mut decoder = Box::new(FrameDecoder::new());
                let mut rest = compressed;
                decoder.set_max_window_size(ZSTD_WINDOW_BYTES as u64);
                decoder.init(&mut rest).map_err(io::Error::other)?;
                Decompressor::Zstd { decoder, rest }
            }
            Self::Snappy => {
                let blocks = compressed
                    .strip_prefix(SNAPPY_STREAM)
                    .and_then(|rest| rest.get(8..));
                Decompressor::Blocks {
                    rest: blocks.unwrap_or(compressed),
                    is_framed: blocks.is_some(),
                }
            }
        })
    }
}

impl<'a> Decompressor<'a> {
    /// The most that the next step adds.
    pub fn step_bytes(&self) -> io::Result<usize> {
        match self {
            Self::Stream(_) | Self::Zstd { .. } => Ok(64 << 10),
            Self::Blocks { rest, is_framed } => {
                Ok(snap::raw::decompress_len(next_block(rest, *is_framed)?.0)?)
            }
        }
    }

    /// Returns whether there may be more.
    pub async fn step(&mut self, out: &mut Vec<u8>) -> io::Result<bool> {
        let most = self.step_bytes()?;
        match self {
            Self::Stream(decoder) => Ok(decoder.take(most as u64).read_to_end(out)? == most),
            Self::Zstd { decoder, rest } => {
                if decoder.can_collect() == 0 && !decoder.is_finished() {
                    decoder
                        .decode_blocks(rest, BlockDecodingStrategy::UptoBlocks(1))
                        .map_err(io::Error::other)?;
                }
                decoder.by_ref().take(most as u64).read_to_end(out)?;
                Ok(decoder.can_collect() > 0 || !decoder.is_finished())
            }
            Self::Blocks { rest, is_framed } => {
                let (block, after) = next_block(rest, *is_framed)?;
                match most >= LARGE_BYTES {
                    true => add_long_snappy_block(block, out).await?,
                    false => add_snappy_block(block, out)?,
                }
                *rest = after;
                Ok(!rest.is_empty())
            }
        }
    }
}

fn add_snappy_block(block: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let start = out.len();
    out.resize(start + snap::raw::decompress_len(block)?, 0);
    snap::raw::Decoder::new().decompress(block, &mut out[start..])?;
    Ok(())
}

async fn add_long_snappy_block(block: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut copy = Vec::new();
    copy_in_steps(block, &mut copy).await;
    let mut records = std::mem::take(out);
    *out = offload::run(move || add_snappy_block(&copy, &mut records).map(|()| records)).await?;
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
