//! The route that Prometheus scrapes.

use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::error::Result;
use crate::model::limits;
use crate::server::admin::call::Call;
use crate::server::admin::reply::Reply;
use crate::server::metrics;

/// A queue has 22 series, so these limits allow 44,000 and 440,000 series.
const DEFAULT_TOPICS: u64 = 2_000;
const MAX_TOPICS: u64 = 20_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Scrape {
    /// Includes only the topics whose names start with this prefix.
    #[serde(default)]
    prefix: String,
    /// The maximum number of topics to include. Topics that have a backlog come first.
    #[schemars(range(max = MAX_TOPICS), extend("default" = DEFAULT_TOPICS))]
    limit: Option<u64>,
}

pub async fn scrape(call: &Call<'_>) -> Result<Reply> {
    let Scrape { prefix, limit } = call.input().await?;
    let limit = limit.unwrap_or(DEFAULT_TOPICS);
    limits::check_range("limit", limit, 0, MAX_TOPICS)?;
    let text = metrics::scrape(call.supervisor, call.broker, &prefix, limit as usize).await?;
    Ok(Reply::Stream {
        media_type: "text/plain; version=0.0.4; charset=utf-8",
        chunks: text.map(Ok).boxed_local(),
    })
}
