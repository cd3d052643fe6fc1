//! Matching and binding by themselves, with no catalog file and no topics.

use crate::router::{ExchangeChange, ExchangeRecord, Router};
use crate::{Binding, ExchangeConfig, ExchangeKind, Header};

const NAME: &str = "x";

/// One exchange. A clone is a snapshot, as the catalog's writer takes before each change.
#[derive(Clone)]
pub struct BoundExchange(Router);

impl BoundExchange {
    /// An exchange with these bindings.
    pub fn new(kind: ExchangeKind, bindings: impl IntoIterator<Item = Binding>) -> Self {
        let empty =
            Self(Router::default()).with(ExchangeChange::Configure(ExchangeConfig::new(kind)));
        bindings.into_iter().fold(empty, Self::bind)
    }

    /// The exchange with one more binding.
    pub fn bind(self, binding: Binding) -> Self {
        self.with(ExchangeChange::Bind(binding.into()))
    }

    /// How many topics a message reaches.
    pub fn route(&self, key: &str, headers: &[Header]) -> usize {
        self.0
            .route("", NAME, key, headers)
            .map_or(0, |topics| topics.len())
    }

    fn with(mut self, change: ExchangeChange) -> Self {
        self.0.apply(ExchangeRecord {
            namespace: "".into(),
            name: NAME.into(),
            change,
        });
        self
    }
}
