//! `ConsumerGroupHeartbeat`, the one request of a member with `group.protocol=consumer`.
//!
//! This finds the topics that a member's subscription stands for, with the member's own rights. The
//! coordinator does the rest.

use std::collections::BTreeMap;

use super::coordinator::{self, Assignor, Group, Heartbeat, HeartbeatReply, Subscription};
use super::error::{ErrorCode, KafkaResult};
use super::groups::may_consume;
use super::offsets::engine_group_name;
use super::session::Session;
use super::wire::fields::{ResponseWriter, Uuid};
use super::wire::request::{ConsumerHeartbeat, MemberIdentity};
use crate::broker::Topic;
use crate::model::limits;
use crate::model::regex::Regex;
use crate::model::rights::Right;
use crate::shard::yield_if_due;

/// It is compiled on the shard, for each member after each change of the catalog.
const MAX_PATTERN_BYTES: usize = 2048;
const HEARTBEAT_MS: i32 = 1000;
/// While a member waits for partitions that others still have.
const WAITING_HEARTBEAT_MS: i32 = 200;

impl Session {
    pub async fn consumer_heartbeat(
        &self,
        request: ConsumerHeartbeat<'_>,
        client_id: &str,
        out: &mut ResponseWriter,
    ) {
        let outcome = self.beat(request, client_id).await;
        out.throttle_since(0).code(&outcome).message(&outcome);
        let Ok(reply) = outcome else {
            out.nullable_text(None).i32(0).i32(0).i8(-1);
            return;
        };
        let interval_ms = if reply.is_waiting {
            WAITING_HEARTBEAT_MS
        } else {
            HEARTBEAT_MS
        };
        out.text(&reply.id).i32(reply.epoch).i32(interval_ms);
        match reply.assignment {
            None => out.i8(-1),
            Some(topics) => {
                out.i8(1).structs(topics, |out, (id, indexes)| {
                    out.uuid(Uuid::of(id)).list(indexes, ResponseWriter::i32)
                });
                out.tags()
            }
        };
    }

    async fn beat(
        &self,
        request: ConsumerHeartbeat<'_>,
        client_id: &str,
    ) -> KafkaResult<HeartbeatReply> {
        let identity = request.member;
        engine_group_name(identity.group)?;
        let assignor = request.assignor.map(Assignor::named).transpose()?;
        let subscription = match identity.generation {
            ..0 => None,
            _ => self.subscription_if_changed(&request).await?,
        };
        let mut member = self.new_member(identity, client_id);
        member.topics = subscription
            .as_ref()
            .map(Subscription::topic_names)
            .unwrap_or_default();
        if !may_consume(&self.broker, &member.topics) {
            return Err(ErrorCode::TopicAuthorizationFailed.into());
        }
        let owned = request.owned.map(|topics| {
            let known = topics
                .into_iter()
                .filter_map(|(id, indexes)| Some((id.topic()?, indexes)));
            known
                .flat_map(|(id, indexes)| indexes.into_iter().map(move |it| (id, it)))
                .collect()
        });
        let more_bytes = (subscription.as_ref()).map_or(0, |it| {
            it.most_memory_bytes() + member.memory_bytes() + identity.group.len()
        });
        let topics = member.topics.clone();
        let requester = self.requester(MemberIdentity {
            id: &member.id,
            ..identity
        });
        let selector = requester.selector(more_bytes, move |group| {
            group.has_consumer_protocol()
                && !topics.is_empty()
                && group.members.iter().all(|it| it.topics == topics)
        });
        let beat = Heartbeat {
            member,
            epoch: identity.generation,
            rebalance_ms: request.rebalance_ms,
            subscription,
            assignor,
            owned,
        };
        let work = move |group: &mut Group, now| group.beat(beat, now);
        coordinator::with_group(&self.context, selector, work).await
    }

    /// `None` if neither the member's subscription nor the catalog has changed.
    async fn subscription_if_changed(
        &self,
        request: &ConsumerHeartbeat<'_>,
    ) -> KafkaResult<Option<Subscription>> {
        let version = self.broker.catalog_version();
        let is_given = request.topics.is_some() || request.pattern.is_some();
        let known = match request.member.generation {
            0 if !is_given => {
                return Err(ErrorCode::InvalidRequest
                    .with_message("a joining member must subscribe to topics or to a pattern"));
            }
            0 => Some(Subscription::default()),
            _ => {
                let look_up = move |group: &mut Group, member: MemberIdentity<'_>, _| {
                    let known = group.subscription_of(member.id)?;
                    Ok((is_given || known.catalog_version != version).then(|| known.clone()))
                };
                self.as_member(request.member, 0, look_up).await?
            }
        };
        let Some(mut subscription) = known else {
            return Ok(None);
        };
        if let Some(names) = &request.topics {
            subscription.names = names.iter().map(|it| (*it).to_owned()).collect();
        }
        if let Some(pattern) = request.pattern {
            subscription.pattern = Some(pattern.to_owned()).filter(|it| !it.is_empty());
        }
        let mut topics = match &subscription.pattern {
            Some(pattern) => self.topics_matching(pattern).await?,
            None => Vec::new(),
        };
        for name in &subscription.names {
            topics.extend(self.topic(name.as_str().into()).ok());
            yield_if_due().await;
        }
        let describe = |it: &Topic| (it.id(), (it.name().to_owned(), it.layout().0.cast_signed()));
        subscription.topics = BTreeMap::from_iter(topics.iter().map(describe));
        subscription.catalog_version = version;
        Ok(Some(subscription))
    }

    /// The pattern must match the whole name.
    async fn topics_matching(&self, pattern: &str) -> KafkaResult<Vec<Topic>> {
        let whole = limits::check_size("the pattern", pattern.len(), MAX_PATTERN_BYTES)
            .and_then(|()| Regex::check_syntax(pattern))
            .and_then(|()| Regex::new(&format!("^(?:{pattern})$")));
        let whole = whole
            .map_err(|error| ErrorCode::InvalidRegularExpression.with_message(error.to_string()))?;
        let pick = |it: Topic| {
            (whole.matches(it.name()) && it.require(Right::Consume).is_ok()).then_some(it)
        };
        Ok(self.broker.list("", usize::MAX, pick).await)
    }
}
