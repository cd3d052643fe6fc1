//! A request that has been authenticated, as its handler sees it.

use std::rc::Rc;

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::reply::ApiResult;
use crate::broker::Broker;
use crate::server::amqp::topology::VirtualHost;
use crate::server::context::ShardContext;
use crate::server::supervisor::Supervisor;
use crate::server::web::Query;
use crate::server::{admin, offload};

pub struct ApiRequest<'a> {
    pub supervisor: &'a Supervisor,
    /// Restricted to the caller.
    pub broker: Broker,
    pub query: Query,
    pub body: Bytes,
}

impl ApiRequest<'_> {
    pub fn context(&self) -> &Rc<ShardContext> {
        &self.supervisor.context
    }

    pub async fn json<T: DeserializeOwned + Send + 'static>(&self) -> ApiResult<T> {
        Ok(offload::read(&self.body, |body| admin::from_json(body)).await?)
    }

    pub fn vhost(&self, name: &str) -> ApiResult<VirtualHost> {
        let broker = self.broker.namespace(name)?;
        broker.access().require_entry()?;
        Ok(VirtualHost::new(self.context(), broker))
    }

    /// The one that is named, or else all that the caller may enter.
    pub async fn vhosts(&self, name: Option<&str>) -> ApiResult<Vec<VirtualHost>> {
        if let Some(name) = name {
            return Ok(vec![self.vhost(name)?]);
        }
        let namespaces = self.broker.namespaces().await;
        namespaces.iter().map(|it| self.vhost(it)).collect()
    }
}
