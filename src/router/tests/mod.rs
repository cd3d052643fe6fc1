//! Routing as tables of cases, and against a naive router.

mod cases;
mod naive;

use super::{ExchangeChange, ExchangeRecord, Router};
use crate::{Binding, ExchangeConfig};

/// Short ways to change the default namespace.
impl Router {
    fn make(&mut self, name: &str, change: ExchangeChange) {
        self.apply(ExchangeRecord {
            namespace: "".into(),
            name: name.into(),
            change,
        });
    }

    fn declare(
        &mut self,
        name: &str,
        config: ExchangeConfig,
        bindings: impl IntoIterator<Item = Binding>,
    ) {
        self.make(name, ExchangeChange::Configure(config));
        bindings
            .into_iter()
            .for_each(|binding| self.make(name, ExchangeChange::Bind(binding.into())));
    }
}
