//! Text read a line at a time, as any editor may have saved it: with any line ending, byte order
//! mark or blank lines.

use std::io::{self, BufRead, BufReader};
use std::path::Path;

use crate::limits::MAX_BODY_BYTES;
use crate::model::error::Result;
use crate::text;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// All of a file, or of standard input.
pub fn read_text(path: Option<&Path>) -> Result<String> {
    match path.filter(|path| *path != Path::new("-")) {
        Some(path) => text::read_file(path).map_err(|error| super::cannot("read", path, error)),
        None => text::read(io::stdin())
            .map_err(|error| super::cannot("read", Path::new("standard input"), error)),
    }
}

/// Yields each line that is not blank, with its number.
pub struct Lines<'a> {
    input: Box<dyn BufRead + 'a>,
    number: u64,
    follows_return: bool,
    max_bytes: usize,
}

impl<'a> Lines<'a> {
    pub fn new(mut input: impl BufRead + 'a) -> io::Result<Self> {
        // The decoder waits for three bytes, so it would hold back a short first line from a live
        // pipe. Input that starts with ASCII has no byte order mark, and does not need it.
        let input: Box<dyn BufRead> = if input.fill_buf()?.first().is_none_or(u8::is_ascii) {
            Box::new(input)
        } else {
            Box::new(BufReader::new(text::decode(input)))
        };
        Ok(Self {
            input,
            number: 0,
            follows_return: false,
            max_bytes: MAX_BODY_BYTES,
        })
    }

    /// Allows lines longer than a message's body.
    pub fn with_limit(self, max_bytes: usize) -> Self {
        Self { max_bytes, ..self }
    }

    fn read_line(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        self.number += 1;
        while line.len() <= self.max_bytes {
            let buffer = self.input.fill_buf()?;
            let Some(&first) = buffer.first() else {
                return Ok(Some(line).filter(|line| !line.is_empty()));
            };
            let start = usize::from(std::mem::take(&mut self.follows_return) && first == b'\n');
            let end = (start..buffer.len()).find(|at| matches!(buffer[*at], b'\r' | b'\n'));
            line.extend_from_slice(&buffer[start..end.unwrap_or(buffer.len())]);
            self.follows_return = end.is_some_and(|end| buffer[end] == b'\r');
            let used = end.map_or(buffer.len(), |end| end + 1);
            self.input.consume(used);
            if end.is_some() {
                return Ok(Some(line));
            }
        }
        Err(io::Error::other(format!(
            "line {} is over {} MiB, which is the size limit for a message",
            self.number,
            self.max_bytes >> 20
        )))
    }
}

impl Iterator for Lines<'_> {
    type Item = io::Result<(u64, Vec<u8>)>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let mut line = match self.read_line().transpose()? {
                Ok(line) => line,
                Err(error) => return Some(Err(error)),
            };
            // Files that were joined have a byte order mark in the middle.
            if line.starts_with(BYTE_ORDER_MARK) {
                line.drain(..BYTE_ORDER_MARK.len());
            }
            if !line.trim_ascii().is_empty() {
                return Some(Ok((self.number, line)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_to_save_a_file_gives_the_same_lines() {
        let windows = "\u{feff}é 1\r\n \t\r\n\r\n two\r\n";
        let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
        for file in [
            "é 1\n\n\n two".as_bytes(),
            "é 1\r\r\r two\r\r".as_bytes(),
            windows.as_bytes(),
            &utf16,
        ] {
            for buffer_bytes in [2, 3, 100] {
                let lines = Lines::new(BufReader::with_capacity(buffer_bytes, file))
                    .unwrap()
                    .map(Result::unwrap);
                assert_eq!(
                    Vec::from_iter(lines),
                    [(1, "é 1".into()), (4, " two".into())]
                );
            }
        }
    }

    #[test]
    fn line_without_end_is_an_error() {
        let error = Lines::new(BufReader::new(io::repeat(b'x')))
            .unwrap()
            .next()
            .unwrap()
            .unwrap_err();
        assert!(error.to_string().contains("line 1 is over 16 MiB"));
    }
}
