//! The web console's files, built in from `console/`. They hold no data: the page asks `/v1` for
//! all of that, with its user's rights.

use bytes::Bytes;
use http_body_util::{Either, Full};
use hyper::Response;
use hyper::header::{self, HeaderValue};

use super::call::Call;
use super::reply::Reply;
use crate::model::error::{Error, ErrorKind, Result};

/// Nothing inline, nothing from elsewhere, no framing, and no way to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'; trusted-types 'none'";

macro_rules! built_in {
    ($($name:literal,)+) => {
        &[$(($name, include_str!(concat!("../../../console/", $name)))),+]
    };
}

/// Each file's name and text.
static FILES: &[(&str, &str)] = built_in! {
    "api.js", "body.js", "browse.js", "catalog.js", "chart.js", "charts.js", "controls.css", "data.css",
    "dead-letters.js", "detail.js", "dom.js", "form.js", "format.js", "history.js", "icons.js",
    "layout.css", "listing.js", "lists.js", "logo.svg", "main.js", "message.js", "overview.js", "pager.js",
    "panel.js", "parts.js", "preview.js", "publish.js", "resource.js", "server.js", "session.js", "settings.js",
    "shell.js", "sign-in.js", "table.js", "theme.css", "transactions.js", "types.js", "units.js",
};

pub async fn page(_: &Call<'_>) -> Result<Reply> {
    Ok(respond(
        "text/html; charset=utf-8",
        include_str!("../../../console/index.html"),
    ))
}

pub async fn file(call: &Call<'_>) -> Result<Reply> {
    let missing = || {
        Error::new(
            ErrorKind::NotFound,
            "the console has no such file; its page is at /",
        )
    };
    let (name, text) = FILES
        .iter()
        .find(|(name, _)| *name == call.names.file)
        .ok_or_else(missing)?;
    let media_type = match name.rsplit_once('.') {
        Some((_, "css")) => "text/css; charset=utf-8",
        Some((_, "svg")) => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(respond(media_type, text))
}

fn respond(media_type: &'static str, text: &'static str) -> Reply {
    let headers = [
        (header::CONTENT_TYPE, media_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        // An upgrade must not leave a browser with some old files and some new.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    let mut reply = Response::new(Either::Left(Full::new(Bytes::from_static(text.as_bytes()))));
    reply
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    reply
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn every_file_is_built_in() {
        let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/console")).unwrap();
        let on_disk = BTreeSet::from_iter(
            folder.map(|entry| entry.unwrap().file_name().into_string().unwrap()),
        );
        let built_in = FILES.iter().map(|(name, _)| *name).chain(["index.html"]);
        assert_eq!(on_disk, built_in.map(str::to_owned).collect());
    }
}
