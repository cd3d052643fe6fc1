//! Durations, sizes, counts, rates and times, as people type them.

use std::time::{Duration, SystemTime};

use crate::Position;

pub fn duration(text: &str) -> Result<Duration, String> {
    // "M" means months in some tools. Reading it as minutes could shorten a retention and drop
    // messages.
    if text
        .split(|it: char| !it.is_alphabetic())
        .any(|unit| unit == "M")
    {
        return Err(
            "M could mean minutes or months; spell out the unit, such as 6min or 6months"
                .to_owned(),
        );
    }
    let text = text.trim().to_lowercase();
    if text.parse::<f64>().is_ok_and(|number| number != 0.0) {
        return Err(format!(
            "a duration needs a unit, such as {text}s or {text}ms"
        ));
    }
    humantime::parse_duration(&text)
        .map_err(|error| format!("{error}; expected a duration such as 500ms, 30s or 2 min"))
}

pub fn size(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<bytesize::ByteSize>();
    size.map(|size| size.as_u64())
        .map_err(|_| "expected a size such as 100, 16KiB or 1.5GiB".to_owned())
}

/// A whole number above zero: `500000`, `500_000`, `500,000`, `500k` or `1.5M`.
pub fn count<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let text = text.trim().replace('_', "");
    let is_grouped = text.split(',').skip(1).all(|group| group.len() == 3);
    let text = if is_grouped {
        text.replace(',', "")
    } else {
        text
    };
    let scaled = |suffixes: [char; 2], scale: f64| {
        Some(text.strip_suffix(suffixes)?.parse::<f64>().ok()? * scale)
    };
    let scaled = scaled(['k', 'K'], 1e3)
        .or_else(|| scaled(['m', 'M'], 1e6))
        .map(|count| count.round() as u64);
    let count = scaled
        .or_else(|| text.parse().ok())
        .filter(|count| *count > 0);
    let count = count.ok_or("expected a whole number above 0, such as 16, 10000 or 500k")?;
    T::try_from(count).map_err(|_| "the number is too large".to_owned())
}

/// A number a second: `0.5`, `100/s` or `10k`.
pub fn rate(text: &str) -> Result<f64, String> {
    let text = text.trim().trim_end_matches("/s");
    let rate = text
        .parse()
        .ok()
        .or_else(|| count::<u32>(text).ok().map(f64::from));
    rate.filter(|rate| rate.is_finite() && *rate > 0.0)
        .ok_or_else(|| "expected a rate above 0, such as 0.5, 100/s or 10k".into())
}

/// Parses a time. It must include a zone, because a guess could be wrong by hours.
pub fn time(text: &str) -> Result<SystemTime, String> {
    // The `date` command puts a space before the offset, which RFC 3339 does not allow.
    let text = text
        .trim()
        .replace(" +", "+")
        .replace(" -", "-")
        .replace(" Z", "Z");
    let timestamp = text.parse::<jiff::Timestamp>().ok();
    timestamp
        .and_then(|timestamp| timestamp.try_into().ok())
        .ok_or_else(|| {
            "expected a time with a time zone, such as 2030-01-31T09:00:00Z or \
             2030-01-31T10:00:00+01:00"
                .into()
        })
}

pub fn position(typed: &str) -> Result<Position, String> {
    let typed = typed.trim();
    let text = typed.to_ascii_lowercase();
    if let Some(span) = text.strip_suffix("ago") {
        let span = duration(&typed[..span.len()])?;
        return Ok(SystemTime::now()
            .checked_sub(span)
            .map_or(Position::Earliest, Position::from));
    }
    match text.as_str() {
        "earliest" => Ok(Position::Earliest),
        "latest" => Ok(Position::Latest),
        "0" => Ok(Position::Offset(0)),
        _ if text.contains(':') => time(&text).map(Position::from),
        // As a count, `5m` is five million, and a seek there would skip the whole backlog.
        _ if duration(&text).is_ok() => Err(format!(
            "write \"{text} ago\" for a time, or an offset in digits"
        )),
        _ => count(&text).map(Position::Offset).map_err(|_| {
            "expected earliest, latest, an offset, a time such as 2030-01-31T09:00:00Z, or a \
             relative time such as \"10m ago\""
                .into()
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_typed() {
        for (text, ms) in [
            ("30s", 30_000),
            (" 2 min", 120_000),
            ("1.5H", 5_400_000),
            ("1m 5ms", 60_005),
            ("0", 0),
        ] {
            assert_eq!(duration(text), Ok(Duration::from_millis(ms)), "{text}");
        }
        assert!(duration("30").unwrap_err().contains("30s or 30ms"));
        assert!(duration("soon").is_err());
        assert!(duration("6M").unwrap_err().contains("minutes or months"));
    }

    #[test]
    fn positions_read_as_typed() {
        for text in [
            "1970-01-02T00:00:00Z",
            "1970-01-02 01:30:00+01:30",
            "1970-01-01 19:00 -0500",
            "1970-01-02t00:00z",
            "1970-01-02 02:00:00+02",
        ] {
            assert_eq!(position(text), Ok(Position::TimeMs(86_400_000)), "{text}");
        }
        assert_eq!(
            [position("Latest"), position("1,200")],
            [Ok(Position::Latest), Ok(Position::Offset(1200))]
        );
        assert!(matches!(position("10 min ago"), Ok(Position::TimeMs(_))));
        assert!(
            position("1970-01-02 00:00:00")
                .unwrap_err()
                .contains("zone")
        );
        assert!(position("5m").unwrap_err().contains("\"5m ago\""));
    }

    #[test]
    fn sizes_read_as_typed() {
        for (text, bytes) in [
            ("100", 100),
            ("1.5GiB", 3 << 29),
            ("512 mib", 512 << 20),
            ("2kB", 2000),
        ] {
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
