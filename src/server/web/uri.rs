//! The path and the query of a request, for the APIs of other servers that Tolva speaks.

use std::borrow::Cow;
use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::model::error::{Error, Result};

/// No route has more.
const MAX_SEGMENTS: usize = 8;

/// As in those servers, a parameter that a route has no use for is ignored.
pub struct Query(BTreeMap<String, String>);

pub fn path_segments(path: &str) -> Result<Vec<Cow<'_, str>>> {
    let segments = path.trim_matches('/').splitn(MAX_SEGMENTS + 1, '/');
    let decoded: Result<_, _> = segments
        .map(|it| percent_decode_str(it).decode_utf8())
        .collect();
    decoded.map_err(|_| Error::invalid("the path is not percent-encoded UTF-8"))
}

impl Query {
    pub fn parse(text: &str) -> Self {
        Self(
            form_urlencoded::parse(text.as_bytes())
                .into_owned()
                .collect(),
        )
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .filter(|it| !it.is_empty())
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.get(name) == Some("true")
    }
}
