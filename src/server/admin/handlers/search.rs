//! Lists queues and topics, with a search by name, filters and an order, in one namespace or in all.
//!
//! A filter or an order by stats reads the counts of every topic that has a fitting name, a page of
//! the catalog at a time, and keeps only the best. So its memory does not grow with the catalog.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::settings::{
    DEFAULT_PAGE_NAMES, QueueOut, TopicOut, describe_all, describe_queue, describe_topic,
};
use crate::broker::{Queue, StatsScope, Topic, TopicReading, collect_stats};
use crate::model::config::DEFAULT_GROUP;
use crate::model::error::{Error, Result};
use crate::model::limits::{self, MAX_PAGE_ITEMS};
use crate::server::admin::call::Call;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Search {
    /// The `next` value of the previous page.
    after: String,
    #[schemars(range(min = 1, max = MAX_PAGE_ITEMS), extend("default" = DEFAULT_PAGE_NAMES))]
    limit: Option<usize>,
    /// Lists only the names that contain this text, ignoring case.
    search: String,
    /// The sort order. Every order except `name` puts the largest value first.
    sort: Sort,
    /// The minimum depth. A queue's depth is the number of unsettled messages, and a topic's depth
    /// is the number of retained messages.
    min_depth: u64,
    /// The minimum age of the oldest visible message.
    min_age_ms: u64,
    min_dead_letters: u64,
    /// If true, lists every namespace that the caller can access.
    all_namespaces: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "TopicSort")]
enum Sort {
    #[default]
    Name,
    Depth,
    Age,
    DeadLetters,
}

/// A topic's place in the order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    value: Reverse<u64>,
    namespace: Arc<str>,
    name: Arc<str>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "QueueList")]
pub struct Queues {
    queues: Vec<QueueOut>,
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TopicList")]
pub struct Topics {
    topics: Vec<TopicOut>,
    next: Option<String>,
}

pub async fn list_queues(call: &Call<'_>, search: Search) -> Result<Queues> {
    let (found, next) = search.run(call, true).await?;
    let found = Vec::from_iter(found.into_iter().filter_map(|it| Queue::of(it).ok()));
    let queues = describe_all(found.iter(), describe_queue).await?;
    Ok(Queues { queues, next })
}

pub async fn list_topics(call: &Call<'_>, search: Search) -> Result<Topics> {
    let (found, next) = search.run(call, false).await?;
    let topics = describe_all(found.iter(), describe_topic).await?;
    Ok(Topics { topics, next })
}

impl Search {
    /// Returns a page, and the cursor of the next.
    async fn run(
        mut self,
        call: &Call<'_>,
        only_queues: bool,
    ) -> Result<(Vec<Topic>, Option<String>)> {
        let limit = self.limit.unwrap_or(DEFAULT_PAGE_NAMES);
        limits::check_range("limit", limit as u64, 1, MAX_PAGE_ITEMS as u64)?;
        self.search = self.search.to_lowercase();
        let after = self.parse_cursor(call.broker.access().namespace())?;
        let needs_stats = self.sort != Sort::Name
            || self
                .min_depth
                .max(self.min_age_ms)
                .max(self.min_dead_letters)
                > 0;
        // One more than fits shows whether another page follows.
        let mut ranks = match needs_stats {
            true => {
                self.rank_by_stats(call, only_queues, &after, limit + 1)
                    .await?
            }
            false => {
                self.rank_by_name(call, only_queues, &after, limit + 1)
                    .await
            }
        };
        let next = (ranks.len() > limit).then(|| self.cursor_of(&ranks[limit - 1]));
        ranks.truncate(limit);
        let open = |it: &Rank| call.broker.within(&it.namespace).open_topic(&it.name).ok();
        Ok((ranks.iter().filter_map(open).collect(), next))
    }

    fn has_name(&self, name: &str) -> bool {
        self.search.is_empty() || name.to_lowercase().contains(&self.search)
    }

    async fn rank_by_name(
        &self,
        call: &Call<'_>,
        only_queues: bool,
        after: &Rank,
        most: usize,
    ) -> Vec<Rank> {
        let pick = |topic: Topic| {
            let rank = Rank {
                value: Reverse(0),
                namespace: topic.broker().access().namespace().clone(),
                name: topic.name().into(),
            };
            (!only_queues || Queue::of(topic).is_ok()).then_some(rank)
        };
        let after = (&*after.namespace, &*after.name);
        let has_name = |name: &str| self.has_name(name);
        call.broker
            .search_topics(after, self.all_namespaces, most, has_name, pick)
            .await
    }

    async fn rank_by_stats(
        &self,
        call: &Call<'_>,
        only_queues: bool,
        after: &Rank,
        most: usize,
    ) -> Result<Vec<Rank>> {
        let own = &**call.broker.access().namespace();
        let scope = StatsScope {
            has_topic: &|namespace, name| {
                (self.all_namespaces || namespace == own) && self.has_name(name)
            },
            needs_ages: self.sort == Sort::Age || self.min_age_ms > 0,
        };
        let mut best = BTreeSet::new();
        let offer =
            |topic| {
                let rank = self.rank_of(topic, only_queues).filter(|rank| rank > after);
                best.extend(rank.filter(|rank| {
                    best.len() < most || best.last().is_some_and(|last| rank < last)
                }));
                if best.len() > most {
                    best.pop_last();
                }
            };
        collect_stats(call.broker, &*call.context.host, scope, offer).await?;
        Ok(best.into_iter().collect())
    }

    /// `None` if it does not pass the filters.
    fn rank_of(&self, topic: TopicReading, only_queues: bool) -> Option<Rank> {
        let groups = topic
            .groups
            .iter()
            .filter(|it| !only_queues || *it.name == *DEFAULT_GROUP);
        let stats = groups.map(|group| &group.stats);
        let depth = match only_queues {
            true => stats.clone().map(|it| it.lag).sum(),
            false => topic.stats.messages,
        };
        let age_ms = stats
            .clone()
            .map(|it| it.oldest_visible_age_ms)
            .max()
            .unwrap_or(0);
        let dead_letters = stats.map(|it| it.dead_letters).sum();
        let passes = (topic.is_queue || !only_queues)
            && depth >= self.min_depth
            && age_ms >= self.min_age_ms
            && dead_letters >= self.min_dead_letters;
        passes.then_some(Rank {
            value: Reverse(match self.sort {
                Sort::Name => 0,
                Sort::Depth => depth,
                Sort::Age => age_ms,
                Sort::DeadLetters => dead_letters,
            }),
            namespace: topic.namespace,
            name: topic.name,
        })
    }

    /// In the order of one namespace's names, a cursor is just a name.
    fn has_plain_cursor(&self) -> bool {
        self.sort == Sort::Name && !self.all_namespaces
    }

    fn cursor_of(&self, rank: &Rank) -> String {
        match self.has_plain_cursor() {
            true => rank.name.to_string(),
            false => format!(
                "{}.{}.{}",
                rank.value.0,
                hex::encode(&*rank.namespace),
                rank.name
            ),
        }
    }

    fn parse_cursor(&self, own_namespace: &Arc<str>) -> Result<Rank> {
        if self.has_plain_cursor() || self.after.is_empty() {
            return Ok(Rank {
                value: Reverse(if self.sort == Sort::Name { 0 } else { u64::MAX }),
                namespace: if self.all_namespaces {
                    "".into()
                } else {
                    own_namespace.clone()
                },
                name: self.after.as_str().into(),
            });
        }
        let parse = || {
            let (value, rest) = self.after.split_once('.')?;
            let (namespace, name) = rest.split_once('.')?;
            Some(Rank {
                value: Reverse(value.parse().ok()?),
                namespace: String::from_utf8(hex::decode(namespace).ok()?).ok()?.into(),
                name: name.into(),
            })
        };
        parse().ok_or_else(|| {
            Error::invalid("after is not a cursor; use the `next` value from the previous page")
        })
    }
}
