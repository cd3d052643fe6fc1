//! Bytes as hexadecimal digits.

pub fn encode(bytes: &[u8]) -> String {
    let mut digits = Vec::with_capacity(2 * bytes.len());
    digits.extend(
        bytes
            .iter()
            .flat_map(|byte| [byte >> 4, byte & 15])
            .map(|digit| b"0123456789abcdef"[usize::from(digit)]),
    );
    String::from_utf8(digits).expect("digits are ASCII")
}

pub fn decode(text: &str) -> Option<Vec<u8>> {
    let (digit, mut bytes) = (
        |byte: &u8| char::from(*byte).to_digit(16),
        Vec::with_capacity(text.len() / 2),
    );
    for pair in text.as_bytes().chunks(2) {
        bytes.push((digit(&pair[0])? << 4 | digit(pair.get(1)?)?) as u8);
    }
    Some(bytes)
}
