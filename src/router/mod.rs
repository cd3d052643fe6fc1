//! Exchanges and bindings in memory, and which topics they lead a message to. Nothing here does
//! I/O.
//!
//! A [`Router`] is made of persistent maps. A clone is a snapshot that any thread reads without a
//! lock, and a change copies only the paths that it touches. It changes only by applying a record,
//! the same way live and at a start.

mod hashing;
mod matching;
mod memory;
mod search;
#[cfg(test)]
mod tests;
mod trie;

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;

use rpds::{RedBlackTreeMapSync, RedBlackTreeSetSync};
use serde::{Deserialize, Serialize};

use self::memory::{binding_bytes, exchange_bytes};
pub use self::search::RouteSearch;
use self::trie::Trie;
use crate::model::exchange::{Binding, BindingTarget, ExchangeConfig};
use crate::model::header::Header;
use crate::model::policy::{self, Named};

/// A change to one exchange, as the catalog holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExchangeRecord {
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    pub change: ExchangeChange,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ExchangeChange {
    /// Makes the exchange, or replaces its settings.
    Configure(ExchangeConfig),
    /// Also deletes its bindings, and those that lead to it.
    Delete,
    Bind(Arc<Binding>),
    Unbind(Arc<Binding>),
}

/// The exchanges of every namespace.
#[derive(Clone, Debug, Default)]
pub struct Router {
    namespaces: RedBlackTreeMapSync<Arc<str>, NamespaceState>,
    /// The sum over the namespaces.
    memory_bytes: usize,
}

type Exchanges = RedBlackTreeMapSync<Arc<str>, ExchangeState>;

#[derive(Clone, Debug, Default)]
struct NamespaceState {
    exchanges: Exchanges,
    /// Every binding and its exchange. They are in order of target, which finds those that go with
    /// a deleted one.
    by_target: RedBlackTreeSetSync<(Arc<Binding>, Arc<str>)>,
    memory_bytes: usize,
}

#[derive(Clone, Debug, Default)]
pub struct ExchangeState {
    pub config: ExchangeConfig,
    pub bindings: RedBlackTreeSetSync<Arc<Binding>>,
    trie: Trie,
}

impl ExchangeState {
    /// Its own, or else that of the policy which applies to its `name`.
    pub fn alternate<'a>(&'a self, name: &str, policies: Option<&'a Named>) -> Option<&'a str> {
        self.config.alternate.as_deref().or_else(|| {
            let has_one = |it: &&Named| it.values().any(|it| it.alternate_exchange().is_some());
            let (_, policy) = policy::for_exchange(policies.filter(has_one)?, name)?;
            policy.alternate_exchange()
        })
    }
}

impl Router {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&ExchangeState> {
        self.namespaces.get(namespace)?.exchanges.get(name)
    }

    /// Up to `limit` names that come after `after`, in order.
    pub fn names(
        &self,
        namespace: &str,
        after: &str,
        limit: usize,
        keep: impl Fn(&str) -> bool,
    ) -> Vec<Arc<str>> {
        let Some(state) = self.namespaces.get(namespace) else {
            return Vec::new();
        };
        let rest = state
            .exchanges
            .range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        rest.map(|(name, _)| name.clone())
            .filter(|name| keep(name))
            .take(limit)
            .collect()
    }

    /// Starts a search for the topics that a message reaches. `None` if there is no such exchange.
    pub fn search<'m>(
        &self,
        namespace: &str,
        name: &'m str,
        key: &'m str,
        headers: &'m [Header],
    ) -> Option<RouteSearch<'_, 'm>> {
        RouteSearch::new(
            &self.namespaces.get(namespace)?.exchanges,
            name,
            key,
            headers,
        )
    }

    /// A whole search at once.
    #[cfg(any(test, feature = "internals"))]
    pub fn route(
        &self,
        namespace: &str,
        name: &str,
        key: &str,
        headers: &[Header],
    ) -> Option<Vec<&str>> {
        let mut search = self.search(namespace, name, key, headers)?;
        search.advance(usize::MAX);
        Some(Vec::from_iter(search.into_topics()))
    }

    /// A binding from or to a missing exchange, which only a damaged catalog has, is skipped.
    pub fn apply(&mut self, record: ExchangeRecord) {
        let ExchangeRecord {
            namespace,
            name,
            change,
        } = record;
        self.change(&namespace, |state| match change {
            ExchangeChange::Configure(config) => state.configure(name, config),
            ExchangeChange::Delete => state.delete(&name),
            ExchangeChange::Bind(binding) => state.bind(name, binding),
            ExchangeChange::Unbind(binding) => state.unbind_all(vec![(binding, name)]),
        });
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    /// What `change` would add to that.
    pub fn growth_bytes(&self, namespace: &str, name: &str, change: &ExchangeChange) -> usize {
        let current = self.get(namespace, name).map(|exchange| &exchange.config);
        match change {
            ExchangeChange::Configure(config) => {
                exchange_bytes(config).saturating_sub(current.map_or(0, exchange_bytes))
            }
            ExchangeChange::Bind(binding) => {
                current.map_or(0, |it| binding_bytes(it.kind, binding))
            }
            ExchangeChange::Delete | ExchangeChange::Unbind(_) => 0,
        }
    }

    /// Drops the bindings to a topic that has been deleted.
    pub fn forget_topic(&mut self, namespace: &Arc<str>, name: &str) {
        self.change(namespace, |state| {
            state.forget(BindingTarget::Topic(name.to_owned()))
        });
    }

    /// The bindings that lead to `target`, each with its exchange.
    #[cfg(feature = "server")]
    pub fn leading_to(
        &self,
        namespace: &str,
        target: &BindingTarget,
    ) -> Vec<(Arc<Binding>, Arc<str>)> {
        let state = self.namespaces.get(namespace);
        state.map_or(Vec::new(), |state| state.leading_to(target))
    }

    /// The namespaces that have an exchange.
    #[cfg(feature = "server")]
    pub fn namespaces(&self) -> impl Iterator<Item = &Arc<str>> {
        self.namespaces.keys()
    }

    pub fn exchange_count(&self, namespace: &str) -> usize {
        self.namespaces
            .get(namespace)
            .map_or(0, |state| state.exchanges.size())
    }

    #[cfg(feature = "server")]
    pub fn binding_count(&self, namespace: &str) -> usize {
        self.namespaces
            .get(namespace)
            .map_or(0, |state| state.by_target.size())
    }

    /// Every exchange, with its namespace and name.
    #[cfg(feature = "server")]
    pub fn all(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<str>, &ExchangeState)> {
        self.namespaces.iter().flat_map(|(namespace, state)| {
            state
                .exchanges
                .iter()
                .map(move |(name, it)| (namespace, name, it))
        })
    }

    /// The namespace and name of each topic that a binding leads to.
    pub fn bound_topics(&self) -> BTreeSet<(Arc<str>, Arc<str>)> {
        let bound = self.namespaces.iter().flat_map(|(namespace, state)| {
            state
                .by_target
                .iter()
                .filter_map(|(binding, _)| match &binding.target {
                    BindingTarget::Topic(name) => Some((namespace.clone(), name.as_str().into())),
                    BindingTarget::Exchange(_) => None,
                })
        });
        bound.collect()
    }

    /// The records that make this router out of an empty one.
    pub fn records(&self) -> impl Iterator<Item = ExchangeRecord> {
        self.namespaces.iter().flat_map(|(namespace, state)| {
            let settings = state
                .exchanges
                .iter()
                .map(|(name, it)| (name, ExchangeChange::Configure(it.config.clone())));
            let bindings = state
                .by_target
                .iter()
                .map(|(binding, name)| (name, ExchangeChange::Bind(binding.clone())));
            settings
                .chain(bindings)
                .map(|(name, change)| ExchangeRecord {
                    namespace: namespace.clone(),
                    name: name.clone(),
                    change,
                })
        })
    }

    fn change(&mut self, namespace: &Arc<str>, change: impl FnOnce(&mut NamespaceState)) {
        let mut state = self
            .namespaces
            .get_mut(namespace)
            .map(std::mem::take)
            .unwrap_or_default();
        self.memory_bytes -= state.memory_bytes;
        change(&mut state);
        self.memory_bytes += state.memory_bytes;
        if state.exchanges.is_empty() {
            debug_assert_eq!(state.memory_bytes, 0);
            self.namespaces.remove_mut(namespace);
        } else {
            self.namespaces.insert_mut(namespace.clone(), state);
        }
    }
}

impl NamespaceState {
    fn configure(&mut self, name: Arc<str>, config: ExchangeConfig) {
        self.memory_bytes += exchange_bytes(&config);
        match self.exchanges.get_mut(&name) {
            Some(exchange) if exchange.config.kind == config.kind => {
                self.memory_bytes -= exchange_bytes(&exchange.config);
                exchange.config = config;
            }
            // One of another kind is there only if the record of its deletion is lost.
            _ => {
                self.delete(&name);
                self.exchanges.insert_mut(
                    name,
                    ExchangeState {
                        config,
                        ..ExchangeState::default()
                    },
                );
            }
        }
    }

    fn delete(&mut self, name: &Arc<str>) {
        let Some(exchange) = self.exchanges.get(name) else {
            return;
        };
        for binding in &exchange.bindings {
            self.by_target.remove_mut(&(binding.clone(), name.clone()));
            self.memory_bytes -= binding_bytes(exchange.config.kind, binding);
        }
        self.remove_exchange(name);
        self.forget(BindingTarget::Exchange(name.to_string()));
    }

    fn remove_exchange(&mut self, name: &str) {
        if let Some(exchange) = self.exchanges.get(name) {
            self.memory_bytes -= exchange_bytes(&exchange.config);
        }
        self.exchanges.remove_mut(name);
    }

    fn forget(&mut self, target: BindingTarget) {
        self.unbind_all(self.leading_to(&target));
    }

    fn leading_to(&self, target: &BindingTarget) -> Vec<(Arc<Binding>, Arc<str>)> {
        let from = (Arc::new(Binding::new(target.clone())), Arc::from(""));
        self.by_target
            .range(from..)
            .take_while(|(binding, _)| binding.target == *target)
            .cloned()
            .collect()
    }

    /// Removing a binding can auto-delete an exchange, which removes more bindings. This uses a
    /// work list, because the chain may be too long for recursion.
    fn unbind_all(&mut self, mut pending: Vec<(Arc<Binding>, Arc<str>)>) {
        while let Some((binding, name)) = pending.pop() {
            if self.unbind(name.clone(), binding) {
                self.remove_exchange(&name);
                pending.extend(self.leading_to(&BindingTarget::Exchange(name.to_string())));
            }
        }
    }

    fn bind(&mut self, name: Arc<str>, binding: Arc<Binding>) {
        if matches!(&binding.target, BindingTarget::Exchange(target) if !self.exchanges.contains_key(target.as_str()))
        {
            return;
        }
        if let Some(exchange) = self
            .exchanges
            .get_mut(&name)
            .filter(|it| !it.bindings.contains(&binding))
        {
            matching::paths(exchange.config.kind, &binding)
                .iter()
                .for_each(|it| exchange.trie.add(it, &binding.target));
            self.memory_bytes += binding_bytes(exchange.config.kind, &binding);
            exchange.bindings.insert_mut(binding.clone());
            self.by_target.insert_mut((binding, name));
        }
    }

    /// Returns whether the exchange must now be auto-deleted.
    fn unbind(&mut self, name: Arc<str>, binding: Arc<Binding>) -> bool {
        if let Some(ExchangeState {
            config,
            bindings,
            trie,
        }) = self.exchanges.get_mut(&name)
            && bindings.remove_mut(&binding)
        {
            matching::paths(config.kind, &binding)
                .iter()
                .for_each(|it| trie.remove(it, &binding.target));
            self.memory_bytes -= binding_bytes(config.kind, &binding);
            self.by_target.remove_mut(&(binding, name));
            return config.auto_delete && bindings.is_empty();
        }
        false
    }
}
