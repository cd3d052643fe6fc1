//! Durations, sizes and counts, as people type them.

use std::time::Duration;

pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    if text.parse::<f64>().is_ok_and(|number| number != 0.0) {
        return Err(format!("a duration needs a unit, as in {text}s or {text}ms"));
    }
    humantime::parse_duration(&text).map_err(|error| format!("{error}; write a duration as in 500ms, 30s or 2 min"))
}

pub fn size(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64()).map_err(|_| "write a size as in 100, 16KiB or 1.5GiB".to_owned())
}

/// A whole number above zero: `500000`, `500_000`, `500,000`, `500k` or `1.5M`.
pub fn count<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let text = text.trim().replace('_', "");
    let is_grouped = text.split(',').skip(1).all(|group| group.len() == 3);
    let text = if is_grouped { text.replace(',', "") } else { text };
    let scaled = |suffixes: [char; 2], scale: f64| Some(text.strip_suffix(suffixes)?.parse::<f64>().ok()? * scale);
    let scaled = scaled(['k', 'K'], 1e3).or_else(|| scaled(['m', 'M'], 1e6)).map(|count| count.round() as u64);
    let count = scaled.or_else(|| text.parse().ok()).filter(|count| *count > 0);
    let count = count.ok_or("write a whole number above 0, as in 16, 10000 or 500k")?;
    T::try_from(count).map_err(|_| "the number is too large".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_typed() {
        for (text, ms) in [("30s", 30_000), (" 2 min", 120_000), ("1.5H", 5_400_000), ("1m 5ms", 60_005), ("0", 0)] {
            assert_eq!(duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        assert!(duration("30").unwrap_err().contains("30s or 30ms"));
        assert!(duration("soon").is_err());
    }

    #[test]
    fn sizes_read_as_typed() {
        for (text, bytes) in [("100", 100), ("1.5GiB", 3 << 29), ("512 mib", 512 << 20), ("2kB", 2000)] {
            assert_eq!(size(text), Ok(bytes), "{text}");
        }
        assert!(size("-1").is_err() && size("big").is_err());
    }

    #[test]
    fn counts_read_as_typed() {
        for text in ["1500000", "1_500_000", "1,500,000", "1500k", "1.5M"] {
            assert_eq!(count(text), Ok(1_500_000_u64), "{text}");
        }
        for text in ["0", "-5k", "1,5", "1.5", "", "256"] {
            assert!(count::<u8>(text).is_err(), "{text}");
        }
    }
}
