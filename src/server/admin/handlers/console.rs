//! The web console's files, compiled in from `console/`. They contain no data. The page fetches
//! that from `/v1`, with its user's rights.

use crate::model::error::{Error, ErrorKind, Result};
use crate::server::admin::call::Call;
use crate::server::admin::reply::Reply;

macro_rules! built_in {
    ($($name:literal,)+) => {
        &[$(($name, include_str!(concat!("../../../../console/", $name)))),+]
    };
}

/// Each file's name and text.
static FILES: &[(&str, &str)] = built_in! {
    "api.js", "body.js", "browse.js", "catalog.js", "chart.js", "charts.js", "cluster.js",
    "connections.js", "consumers.js", "controls.css", "data.css", "dead-letters.js",
    "definitions.js", "detail.js", "dom.js", "exchange.js", "exchanges.js", "files.js", "form.js",
    "format.js", "history.js", "icons.js", "json-text.js", "layout.css", "listing.js", "lists.js",
    "log.js", "logo.svg", "main.js", "message.js", "namespaces.js", "offsets.js", "overview.js",
    "pager.js", "panel.js", "parts.js", "peek.js", "policies.js", "preview.js", "publish.js",
    "resource.js", "reword.js", "rights.js", "schemas.js", "server.js", "session.js", "settings.js",
    "shell.js", "sign-in.js", "table.js", "tasks.js", "theme.css", "transactions.js", "transfer.js",
    "types.js", "units.js",
};

pub async fn page(_: &Call<'_>) -> Result<Reply> {
    Ok(Reply::File {
        media_type: "text/html; charset=utf-8",
        text: include_str!("../../../../console/index.html"),
    })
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
    Ok(Reply::File { media_type, text })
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
