//! Tolva's limits. A request that exceeds a limit fails immediately with an error that names the
//! limit. A later version may raise these values.

use std::collections::BTreeMap;

use super::error::{Error, ErrorKind, Result};

/// The largest message body.
pub const MAX_BODY_BYTES: usize = 16 << 20;
/// The maximum total size of one message's headers.
pub const MAX_HEADERS_BYTES: usize = 2 << 20;
/// The maximum number of values in one message's headers, including the values in lists and tables.
pub const MAX_HEADER_VALUES: usize = 128 << 10;
/// The maximum combined size of a message's body and headers.
pub const MAX_CONTENT_BYTES: usize = MAX_BODY_BYTES + (64 << 10);
/// The maximum total size of the names and values of a topic's or an exchange's labels.
pub const MAX_LABELS_BYTES: usize = 128 << 10;
/// How deeply lists and tables may nest in a header.
pub const MAX_HEADER_DEPTH: usize = 32;
/// The longest name, ordering key, routing key, dedupe key or tenant.
pub const MAX_NAME_BYTES: usize = 255;
/// The maximum length of a failure reason. A longer reason is truncated.
pub const MAX_REASON_BYTES: usize = 1024;
/// The maximum number of messages or receipts in one request.
pub const MAX_BATCH_MESSAGES: usize = 1000;
/// The most names or bindings on one page of a list.
pub(crate) const MAX_PAGE_ITEMS: usize = 1000;
/// The maximum size of a request, and of the messages in one reply.
pub const MAX_BATCH_BYTES: usize = 32 << 20;
/// The longest delay or backoff: 365 days.
pub const MAX_DELAY_MS: u64 = 365 * 24 * 3_600_000;
/// The longest single lease: 12 hours. A lease can be extended forever.
pub const MAX_LEASE_MS: u64 = 12 * 3_600_000;
/// The maximum time that a network request may wait for messages or for space.
pub const MAX_WAIT_MS: u64 = 60_000;
/// How long a partition recognises a native client's resent messages: 15 minutes.
pub(crate) const RESEND_WINDOW_MS: u64 = 15 * 60_000;
/// How long the id of a finished transaction is remembered: 5 minutes.
pub const TRANSACTION_WINDOW_MS: u64 = 5 * 60_000;
/// The maximum number of partitions in a topic.
pub const MAX_PARTITIONS: u32 = 1024;
/// The maximum number of headers that one binding may match on.
pub const MAX_BINDING_HEADERS: usize = 64;
/// The maximum total size of the names and text values of one binding's headers.
pub const MAX_BINDING_HEADERS_BYTES: usize = 4 << 10;
/// The maximum size of a schema, including the names and text of its references.
pub const MAX_SCHEMA_BYTES: usize = 256 << 10;
/// The maximum number of files that a schema may refer to.
pub const MAX_SCHEMA_REFERENCES: usize = 256;
/// The maximum number of schema versions that a topic keeps.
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
        let message = "the body and the headers together exceed the limit of 16 MiB plus 64 KiB";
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

/// The maximum time that a transactional producer's transaction may stay open.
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
            "the {what} name {name:?} contains a control character; remove it"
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
