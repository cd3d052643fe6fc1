//! The limits. Going past one is a quick error that names it. A later version may raise them.

use std::collections::BTreeMap;

use super::error::{Error, ErrorKind, Result};

/// The largest message body.
pub const MAX_BODY_BYTES: usize = 16 << 20;
/// The most that one message's headers may take.
pub const MAX_HEADERS_BYTES: usize = 2 << 20;
/// The most values in them, counting those in lists and tables.
pub const MAX_HEADER_VALUES: usize = 128 << 10;
/// The most that a message's body and headers may take together.
pub const MAX_CONTENT_BYTES: usize = MAX_BODY_BYTES + (64 << 10);
/// The most that the names and values of a topic's or an exchange's labels may take.
pub const MAX_LABELS_BYTES: usize = 128 << 10;
/// How deeply lists and tables may nest in a header.
pub const MAX_HEADER_DEPTH: usize = 32;
/// The longest name, ordering key, routing key, dedupe key or tenant.
pub const MAX_NAME_BYTES: usize = 255;
/// The longest reason kept with a failure. A longer one is cut.
pub const MAX_REASON_BYTES: usize = 1024;
/// The most messages or receipts in one request.
pub const MAX_BATCH_MESSAGES: usize = 1000;
/// The most names or bindings on one page of a list.
pub(crate) const MAX_PAGE_ITEMS: usize = 1000;
/// The largest request, and the most message bytes in one reply.
pub const MAX_BATCH_BYTES: usize = 32 << 20;
/// The longest delay or backoff: 365 days.
pub const MAX_DELAY_MS: u64 = 365 * 24 * 3_600_000;
/// The longest single lease: 12 hours. A lease can be extended forever.
pub const MAX_LEASE_MS: u64 = 12 * 3_600_000;
/// The longest that a network request may wait for messages or for room.
pub const MAX_WAIT_MS: u64 = 60_000;
/// How long a partition recognises a native client's resent messages: 15 minutes.
pub(crate) const RESEND_WINDOW_MS: u64 = 15 * 60_000;
/// How long a finished transaction is known by its id: 5 minutes.
pub const TRANSACTION_WINDOW_MS: u64 = 5 * 60_000;
/// The most partitions in a topic.
pub const MAX_PARTITIONS: u32 = 1024;
/// The most headers that one binding may ask for.
pub const MAX_BINDING_HEADERS: usize = 64;
/// The most that their names and text may take.
pub const MAX_BINDING_HEADERS_BYTES: usize = 4 << 10;
/// The longest schema, with the names and text of its references.
pub const MAX_SCHEMA_BYTES: usize = 256 << 10;
/// The most files that may come with a schema.
pub const MAX_SCHEMA_REFERENCES: usize = 256;
/// The most versions of its schema that a topic keeps.
pub const MAX_SCHEMA_VERSIONS: usize = 64;
/// How deeply a schema, or a body that is checked against one, may nest.
pub const MAX_SCHEMA_DEPTH: usize = 64;

pub(crate) fn check_size(what: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    let limit = match limit {
        limit if limit >= 1 << 20 => format!("{} MiB", limit >> 20),
        limit if limit >= 1 << 10 => format!("{} KiB", limit >> 10),
        limit => format!("{limit} bytes"),
    };
    Err(Error::new(
        ErrorKind::TooLarge,
        format!("{what} is {bytes} bytes; the limit is {limit}"),
    ))
}

pub(crate) fn check_range(what: &str, value: u64, min: u64, max: u64) -> Result<()> {
    if (min..=max).contains(&value) {
        return Ok(());
    }
    let allowed = if max == u64::MAX {
        format!("at least {min}")
    } else {
        format!("from {min} to {max}")
    };
    Err(Error::invalid(format!(
        "{what} is {value}; it must be {allowed}"
    )))
}

pub(crate) fn check_delay(what: &str, delay_ms: u64) -> Result<()> {
    if delay_ms <= MAX_DELAY_MS {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{what} is {delay_ms}; the limit is 365 days ({MAX_DELAY_MS} ms)"
    )))
}

pub(crate) fn check_lease(lease_ms: u64) -> Result<()> {
    if (1..=MAX_LEASE_MS).contains(&lease_ms) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "leaseMs is {lease_ms}; one lease lasts from 1 ms to 12 hours ({MAX_LEASE_MS} ms)"
    )))
}

pub(crate) fn check_rate(what: &str, per_sec: Option<f64>) -> Result<()> {
    match per_sec {
        Some(rate) if !(rate.is_finite() && rate > 0.0) => Err(Error::invalid(format!(
            "{what} is {rate}; it must be above 0, or left out for no limit"
        ))),
        _ => Ok(()),
    }
}

/// `headers` are an encoded list.
#[inline]
pub(crate) fn check_content(headers: &[u8], body_bytes: usize) -> Result<()> {
    check_size("the list of headers", headers.len(), MAX_HEADERS_BYTES)?;
    if headers.len() + body_bytes > MAX_CONTENT_BYTES {
        let message = "the body and the headers take more than 16 MiB and 64 KiB together";
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    // A value takes at least a byte, and many times that once it is decoded.
    if headers.len() > MAX_HEADER_VALUES
        && super::header::has_more_values(headers, MAX_HEADER_VALUES)
    {
        let message = format!("the headers have more than {MAX_HEADER_VALUES} values");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(())
}

/// The longest that a transactional producer's transaction may stay open.
pub const MAX_TRANSACTION_TIMEOUT_MS: u64 = 15 * 60_000;

pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    match name.len() {
        0 => Err(Error::invalid(format!("the {what} name is empty"))),
        bytes if bytes > MAX_NAME_BYTES => Err(Error::invalid(format!(
            "the {what} name is {bytes} bytes; the limit is {MAX_NAME_BYTES} bytes"
        ))),
        _ => check_printable(what, name),
    }
}

/// The other name of the default namespace, which is AMQP's for its default virtual host.
pub(crate) const DEFAULT_NAMESPACE_ALIAS: &str = "/";

pub(crate) fn canonical_namespace(namespace: &str) -> &str {
    if namespace == DEFAULT_NAMESPACE_ALIAS {
        ""
    } else {
        namespace
    }
}

pub(crate) fn check_namespace(namespace: &str) -> Result<()> {
    if namespace.is_empty() {
        Ok(())
    } else {
        check_name("namespace", namespace)
    }
}

pub(crate) fn check_printable(what: &str, name: &str) -> Result<()> {
    if name.contains(char::is_control) {
        return Err(Error::invalid(format!(
            "the {what} name {name:?} holds a control character; remove it"
        )));
    }
    Ok(())
}

pub(crate) fn check_labels(labels: &BTreeMap<String, String>) -> Result<()> {
    check_size(
        "the list of labels",
        labels
            .iter()
            .map(|(name, value)| name.len() + value.len())
            .sum(),
        MAX_LABELS_BYTES,
    )
}

/// About the memory that labels take.
#[cfg(feature = "engine")]
pub(crate) fn labels_bytes(labels: &BTreeMap<String, String>) -> usize {
    const ENTRY_BYTES: usize = 128;
    let entry_bytes = |(name, value): (&String, &String)| ENTRY_BYTES + name.len() + value.len();
    labels.iter().map(entry_bytes).sum()
}
