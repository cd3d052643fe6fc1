//! Lists the connections that are subscribed to a topic, and closes them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::broker::subscription::{Sharing, TopicUsage};
use crate::model::error::Result;
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;
use crate::shard::subscribers::Subscriber;

#[derive(Serialize, JsonSchema)]
pub struct ConsumerList {
    consumers: Vec<ListedConsumer>,
}

#[derive(Serialize, JsonSchema)]
pub struct ListedConsumer {
    connection: String,
    protocol: &'static str,
    user: Option<String>,
    address: Option<String>,
    group: Option<String>,
    priority: i64,
    exclusive: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DisconnectRequest {
    connection: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Disconnected {
    disconnected: bool,
}

impl From<Subscriber> for ListedConsumer {
    fn from(subscriber: Subscriber) -> Self {
        let owner = &subscriber.owner;
        let rules = subscriber.rules;
        Self {
            connection: owner.id.to_string(),
            protocol: owner.protocol,
            user: owner.user.clone(),
            address: owner.address.map(|address| address.to_string()),
            group: subscriber.group.as_deref().map(str::to_owned),
            priority: rules.map_or(0, |rules| rules.priority),
            exclusive: rules.is_some_and(|rules| rules.sharing == Sharing::Exclusive),
        }
    }
}

pub async fn list(call: &Call<'_>, _: NoInput) -> Result<ConsumerList> {
    let subscribers = TopicUsage::of(&call.topic()?).subscribers().await?;
    Ok(ConsumerList {
        consumers: subscribers.into_iter().map(Into::into).collect(),
    })
}

pub async fn disconnect(call: &Call<'_>, request: DisconnectRequest) -> Result<Disconnected> {
    let topic = call.topic()?;
    let usage = TopicUsage::of(&topic);
    let disconnected = usage.disconnect(&request.connection).await?;
    Ok(Disconnected { disconnected })
}
