//! Bringing a catalog of format 1 up to date. A start does this in memory, and commits it with its
//! new generation.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::Catalog;
use crate::model::limits::DEFAULT_NAMESPACE_ALIAS;
use crate::router::{ExchangeRecord, Router};

/// Where the namespace `/` goes if it cannot join the default one. A number is added if this is
/// taken too.
const FALLBACK_NAMESPACE: &str = "/old";

impl Catalog {
    /// Format 1 had a namespace `/` apart from the default one, which that name now means. Its
    /// topics and exchanges join the default namespace, unless a name is in both. Then they all go
    /// to an unused namespace, so that their bindings and dead-letter queues still lead where they
    /// did. Returns the namespace that they are in now.
    pub fn migrate_slash_namespace(&mut self) -> Arc<str> {
        let moving = self.names_in(DEFAULT_NAMESPACE_ALIAS);
        if moving.is_empty() {
            return "".into();
        }
        let target = if moving.is_disjoint(&self.names_in("")) {
            "".into()
        } else {
            self.unused_namespace()
        };
        let rename = |namespace: &mut Arc<str>| {
            if **namespace == *DEFAULT_NAMESPACE_ALIAS {
                *namespace = target.clone();
            }
        };
        self.topics
            .values_mut()
            .for_each(|(topic, _)| rename(&mut topic.namespace));
        let mut router = Router::default();
        for mut record in self.router.records() {
            rename(&mut record.namespace);
            router.apply(record);
        }
        self.router = router;
        if target.is_empty() {
            tracing::info!(
                "the topics and exchanges of the namespace \"/\" have been merged into the default \
                 namespace"
            );
        } else {
            tracing::warn!(
                namespace = &*target,
                "\"/\" is now an alias for the default namespace. Some names exist in both, so the \
                 topics and exchanges that were stored under \"/\" have been moved to another \
                 namespace"
            );
        }
        target
    }

    fn names_in(&self, namespace: &str) -> BTreeSet<Name> {
        let topics = self
            .topics
            .values()
            .map(|(topic, _)| topic)
            .filter(|topic| *topic.namespace == *namespace);
        let exchanges = self
            .router
            .records()
            .filter(|record| *record.namespace == *namespace);
        let exchanges = exchanges.map(|ExchangeRecord { name, .. }| Name::Exchange(name));
        topics
            .map(|topic| Name::Topic(topic.name.clone()))
            .chain(exchanges)
            .collect()
    }

    fn unused_namespace(&self) -> Arc<str> {
        let numbered = (2_u64..).map(|number| format!("{FALLBACK_NAMESPACE}-{number}"));
        let mut candidates = [FALLBACK_NAMESPACE.to_owned()].into_iter().chain(numbered);
        candidates
            .find(|namespace| self.names_in(namespace).is_empty())
            .expect("the numbers do not run out")
            .into()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Name {
    Topic(Arc<str>),
    Exchange(Arc<str>),
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::exchange::{Binding, ExchangeConfig, ExchangeKind};
    use crate::router::ExchangeChange;

    /// Each queue is bound to an exchange of its own name.
    fn catalog_of(queues: &[(&str, &str)]) -> Catalog {
        let mut catalog = Catalog::default();
        for (id, (namespace, name)) in (1..).zip(queues) {
            let topic =
                json!({"topic": {"id": id, "namespace": namespace, "name": name, "config": {}}});
            catalog.apply(serde_json::from_value(topic).unwrap());
            let configure = ExchangeChange::Configure(ExchangeConfig::new(ExchangeKind::Fanout));
            for change in [
                configure,
                ExchangeChange::Bind(Binding::topic(*name).into()),
            ] {
                catalog.router.apply(ExchangeRecord {
                    namespace: (*namespace).into(),
                    name: (*name).into(),
                    change,
                });
            }
        }
        catalog
    }

    #[track_caller]
    fn assert_migrates(before: &[(&str, &str)], after: &[(&str, &str)]) {
        let mut catalog = catalog_of(before);
        catalog.migrate_slash_namespace();
        assert_eq!(
            Vec::from_iter(catalog.records()),
            Vec::from_iter(catalog_of(after).records())
        );
    }

    #[test]
    fn slash_namespace_joins_the_default_one() {
        assert_migrates(
            &[("", "a"), ("/", "b"), ("x", "b")],
            &[("", "a"), ("", "b"), ("x", "b")],
        );
    }

    #[test]
    fn slash_namespace_moves_whole_if_a_name_is_in_both() {
        assert_migrates(
            &[("", "a"), ("/", "a"), ("/", "b")],
            &[("", "a"), ("/old", "a"), ("/old", "b")],
        );
        assert_migrates(
            &[("", "a"), ("/", "a"), ("/old", "c")],
            &[("", "a"), ("/old-2", "a"), ("/old", "c")],
        );
    }
}
