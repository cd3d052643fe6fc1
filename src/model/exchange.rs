//! Exchanges and their bindings. Their serde form is the JSON of the HTTP API and of the catalog on
//! disk.

use std::collections::BTreeMap;

#[cfg(any(feature = "client", feature = "server"))]
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

use super::error::Result;
use super::limits::{self, MAX_BINDING_HEADERS, MAX_BINDING_HEADERS_BYTES, MAX_NAME_BYTES};
use super::stored::Published;

/// How an exchange compares a message with its bindings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum ExchangeKind {
    /// A binding matches if its key is the routing key.
    #[default]
    Direct,
    /// Every binding matches.
    Fanout,
    /// A binding's key is a pattern of words separated by dots, in which `*` matches one word and
    /// `#` matches any number of words.
    Topic,
    /// A binding matches if the message has all of the binding's headers, or any of them, depending
    /// on `match`.
    Headers,
    /// Each message goes to one target, and messages with the same routing key go to the same
    /// target. A binding's key is its weight, a whole number of at least 1. Adding a target moves
    /// only that target's share of the routing keys.
    ConsistentHash,
}

/// The settings of an exchange.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
#[must_use]
pub struct ExchangeConfig {
    /// The type of the exchange. It cannot be changed after the exchange is created.
    #[serde(rename = "type")]
    pub kind: ExchangeKind,
    /// The exchange that receives the messages that match no binding of this exchange. The setting
    /// has no effect while the alternate exchange does not exist.
    #[cfg_attr(
        feature = "server",
        schemars(with = "Option<super::json_schema::Name>")
    )]
    pub alternate: Option<String>,
    /// The header that a consistent-hash exchange hashes instead of the routing key.
    #[cfg_attr(
        feature = "server",
        schemars(with = "Option<super::json_schema::Name>")
    )]
    pub hash_header: Option<String>,
    /// Whether the exchange is deleted when its last binding is removed.
    pub auto_delete: bool,
    /// Metadata that is stored with the exchange. The engine does not act on it.
    #[cfg_attr(feature = "server", schemars(title = "Labels"))]
    pub labels: BTreeMap<String, String>,
}

impl ExchangeConfig {
    /// An exchange of this kind, with no alternate.
    pub fn new(kind: ExchangeKind) -> Self {
        Self {
            kind,
            ..Self::default()
        }
    }

    /// Sets [`alternate`](field@Self::alternate).
    pub fn alternate(self, exchange: impl Into<String>) -> Self {
        Self {
            alternate: Some(exchange.into()),
            ..self
        }
    }

    /// Sets [`hash_header`](field@Self::hash_header).
    pub fn hash_header(self, name: impl Into<String>) -> Self {
        Self {
            hash_header: Some(name.into()),
            ..self
        }
    }

    /// Sets [`auto_delete`](field@Self::auto_delete).
    pub fn auto_delete(self, auto_delete: bool) -> Self {
        Self {
            auto_delete,
            ..self
        }
    }
}

/// The target of a binding.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum BindingTarget {
    /// A topic or a queue, which stores the message.
    Topic(String),
    /// An exchange, which routes the message further with the same routing key.
    Exchange(String),
}

impl BindingTarget {
    #[cfg(feature = "engine")]
    pub(crate) fn name(&self) -> &str {
        let (Self::Topic(name) | Self::Exchange(name)) = self;
        name
    }
}

/// How many of a binding's headers a message must have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum HeaderMatch {
    /// All of the headers. A binding with no headers then matches every message.
    #[default]
    All,
    /// At least one of the headers.
    Any,
}

/// The condition that a binding places on one header. Values of different types are never equal:
/// `1` does not match `"1"`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[serde(
    untagged,
    expecting = "expected text, a whole number, true, false, or null for any value"
)]
#[non_exhaustive]
pub enum HeaderTest {
    /// The header is present, with any value.
    Present,
    /// The header has this Boolean value.
    Bool(bool),
    /// The header has this number as its value.
    Int(i64),
    /// The header has this text as its value, either as text or as bytes.
    Text(String),
}

macro_rules! test_from {
    ($($source:ty => $variant:ident),+) => {$(
        impl From<$source> for HeaderTest {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}

test_from!(bool => Bool, i32 => Int, u32 => Int, i64 => Int, &str => Text, String => Text);

/// A rule that selects which of an exchange's messages go to a target. A binding has no name: two
/// bindings with equal fields are the same binding.
///
/// ```
/// use tolva::Binding;
///
/// let by_key = Binding::topic("shipping").key("order.*.paid");
/// let by_headers = Binding::exchange("reports").header("format", "pdf").header("urgent", true).match_any();
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
#[must_use]
pub struct Binding {
    /// Where matching messages go. Bindings are sorted by this field first.
    #[serde(flatten)]
    pub target: BindingTarget,
    /// The routing key for a direct exchange, the pattern for a topic exchange, and the weight for
    /// a consistent-hash exchange. Other types of exchange ignore it.
    #[serde(default)]
    pub key: String,
    /// Only a headers exchange uses this field.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[cfg_attr(feature = "server", schemars(title = "BindingHeaders"))]
    #[cfg_attr(feature = "server", schemars(extend("maxProperties" = MAX_BINDING_HEADERS)))]
    pub headers: BTreeMap<String, HeaderTest>,
    /// Only a headers exchange uses this field.
    #[serde(default, rename = "match")]
    pub header_match: HeaderMatch,
}

/// A binding has no name, so the cursor of a page is its last binding, spelled out.
#[cfg(any(feature = "client", feature = "server"))]
impl Binding {
    pub(crate) fn cursor(&self) -> String {
        BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(self).to_string())
    }

    pub(crate) fn from_cursor(cursor: &str) -> Option<Self> {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?).ok()
    }
}

impl Binding {
    /// A binding with an empty key and no headers. It sorts before every other binding to `target`.
    pub fn new(target: BindingTarget) -> Self {
        Self {
            target,
            key: String::new(),
            headers: BTreeMap::new(),
            header_match: HeaderMatch::All,
        }
    }

    /// A binding to a topic or a queue.
    pub fn topic(name: impl Into<String>) -> Self {
        Self::new(BindingTarget::Topic(name.into()))
    }

    /// A binding to an exchange.
    pub fn exchange(name: impl Into<String>) -> Self {
        Self::new(BindingTarget::Exchange(name.into()))
    }

    /// Sets [`key`](field@Self::key).
    pub fn key(self, key: impl Into<String>) -> Self {
        Self {
            key: key.into(),
            ..self
        }
    }

    /// Adds a condition on a header. It replaces any earlier condition on the same name.
    pub fn header(mut self, name: impl Into<String>, test: impl Into<HeaderTest>) -> Self {
        self.headers.insert(name.into(), test.into());
        self
    }

    /// Matches a message that has any of the headers, instead of all of them.
    pub fn match_any(self) -> Self {
        Self {
            header_match: HeaderMatch::Any,
            ..self
        }
    }

    /// What its key means to a consistent-hash exchange.
    #[cfg(feature = "engine")]
    pub(crate) fn weight(&self) -> Option<std::num::NonZeroU32> {
        self.key.parse().ok()
    }

    pub(crate) fn check(&self) -> Result<()> {
        let text_bytes = |test: &HeaderTest| {
            if let HeaderTest::Text(text) = test {
                text.len()
            } else {
                0
            }
        };
        let header_bytes = self
            .headers
            .iter()
            .map(|(name, test)| name.len() + text_bytes(test))
            .sum();
        let count = self.headers.len() as u64;
        limits::check_size("the binding's key", self.key.len(), MAX_NAME_BYTES)?;
        limits::check_range(
            "the number of the binding's headers",
            count,
            0,
            MAX_BINDING_HEADERS as u64,
        )?;
        limits::check_size(
            "the text of the binding's headers",
            header_bytes,
            MAX_BINDING_HEADERS_BYTES,
        )
    }
}

/// One copy of a message that was routed through an exchange. Each copy has its own id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "server", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Routed {
    /// The topic or queue that stores the copy.
    pub topic: String,
    /// The id, partition and offset of the copy.
    #[serde(flatten)]
    pub published: Published,
}
