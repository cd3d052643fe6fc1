//! Creates the planned topics, starts their producers and consumers, and checks at the end that
//! they have lost nothing.

use std::collections::BTreeSet;

use super::reading::read_all;
use super::{consumers, producers};
use crate::sim::client::{Client, Phase};
use crate::sim::plan::{GroupIndex, TopicPlan, group_name};
use crate::{Group, Result, Topic};

pub async fn start(client: &Client) {
    for (topic, plan) in client.plans.iter().enumerate() {
        client.retry(async |it| declare(it, plan).await).await;
        for group in 0..plan.groups.len() {
            consumers::start(client, GroupIndex { topic, group });
        }
        if client.phase() == Phase::Faults {
            producers::start(client, topic);
        }
    }
}

async fn declare(client: &Client, plan: &TopicPlan) -> Result<()> {
    let broker = &client.broker;
    let topic = broker.topic_async(&plan.name, plan.config.clone()).await?;
    for (index, config) in plan.groups.iter().enumerate() {
        let name = group_name(index);
        let group = topic.group_async(&name, config.clone()).await?;
        if group.stats_async().await?.moving > 0 {
            client.sim.record("a crash during a move");
        }
    }
    Ok(())
}

pub async fn drain(client: &Client) -> Result<()> {
    for (index, plan) in client.plans.iter().enumerate() {
        let topic = client.broker.open_topic(&plan.name)?;
        producers::publish_last(client, index).await?;
        for (group, handle) in topic.groups().iter().enumerate() {
            let is_empty = async || Ok(lag_with_dead_letters(client, handle).await? == 0);
            client.wait_until_stable(is_empty).await?;
            client.messages().check_nothing_lost(GroupIndex {
                topic: index,
                group,
            });
        }
        if plan.is_stream() {
            check_stream(client, index, &topic).await?;
        } else {
            let messages = topic.stats_async().await?.messages;
            assert_eq!(messages, 0, "settled messages are retained");
        }
    }
    Ok(())
}

async fn lag_with_dead_letters(client: &Client, group: &Group) -> Result<u64> {
    let name = format!("{}.{}.dlq", group.topic().name(), group.name());
    let dead_letters = match client.broker.open_queue(&name) {
        Ok(queue) => queue.stats_async().await?.lag,
        Err(_) => 0,
    };
    Ok(dead_letters + group.stats_async().await?.lag)
}

async fn check_stream(client: &Client, index: usize, topic: &Topic) -> Result<()> {
    let mut retained = BTreeSet::new();
    for partition in 0..topic.config().partitions {
        let messages = read_all(topic, partition).await?;
        assert!(
            messages.is_sorted_by_key(|message| message.stored_at),
            "logged time went back"
        );
        retained.extend(client.messages().check_distinct(index, &messages));
    }
    client.messages().check_stream(index, &retained);
    Ok(())
}
