//! Looking across namespaces, as far as the caller's rights go.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::broker::{Broker, INTERNAL_NAMESPACE, Topic};
use crate::shard::yield_if_due;

impl Broker {
    /// The namespaces that the caller may enter, in order. One exists while it has a topic, an
    /// exchange or a policy, and the default one always does.
    pub(crate) async fn namespaces(&self) -> Vec<Arc<str>> {
        let directory = self.catalog().snapshot_owned();
        let default = Arc::from("");
        let in_use = (directory.topic_namespaces())
            .chain(directory.router.namespaces())
            .chain(directory.policies.namespaces());
        let mut namespaces = BTreeSet::new();
        for namespace in in_use.chain([&default]) {
            if **namespace != *INTERNAL_NAMESPACE
                && self.within(namespace).access().require_entry().is_ok()
            {
                namespaces.insert(namespace.clone());
            }
            yield_if_due().await;
        }
        namespaces.into_iter().collect()
    }

    /// Up to `limit` of the topics that come after a namespace and a name, and that `pick` takes. It
    /// stays in that namespace unless `spans_namespaces`.
    pub(crate) async fn search_topics<T>(
        &self,
        after: (&str, &str),
        spans_namespaces: bool,
        limit: usize,
        has_name: impl Fn(&str) -> bool,
        pick: impl Fn(Topic) -> Option<T>,
    ) -> Vec<T> {
        let directory = self.catalog().snapshot_owned();
        let mut picked = Vec::new();
        for ((namespace, name), cell) in directory.all_after((after.0.into(), after.1.into())) {
            if picked.len() == limit || (!spans_namespaces && **namespace != *after.0) {
                break;
            }
            if **namespace != *INTERNAL_NAMESPACE
                && has_name(name)
                && self.access().can_see_in(namespace, name)
            {
                picked.extend(pick(Topic::new(self.within(namespace), cell)));
            }
            yield_if_due().await;
        }
        picked
    }
}
