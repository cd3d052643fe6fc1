//! Checks a change to an exchange or a binding, and works out its record.

use std::sync::Arc;

use super::Edit;
use crate::broker::directory::{Directory, Key};
use crate::broker::missing;
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::exchange::{Binding, BindingTarget, ExchangeConfig, ExchangeKind, HeaderMatch};
use crate::model::limits;
use crate::router::ExchangeChange;

/// What a caller wants an exchange to become.
pub enum ExchangeDeclaration {
    Exchange(Edit<ExchangeConfig>),
    NoExchange,
    Binding(Binding),
    NoBinding(Binding),
}

pub(super) struct ExchangeRequest {
    pub key: Key,
    pub declaration: ExchangeDeclaration,
    pub reply: flume::Sender<Result<bool>>,
}

/// `None` if things are as wanted already.
pub fn plan(
    directory: &Directory,
    key: &Key,
    declaration: ExchangeDeclaration,
) -> Result<Option<ExchangeChange>> {
    let (namespace, name) = key;
    let current = directory.router.get(namespace, name);
    let existing = || current.ok_or_else(|| missing("exchange", name));
    Ok(match declaration {
        ExchangeDeclaration::Exchange(edit) => {
            let old = current.map(|exchange| &exchange.config);
            let config = edit(old.cloned())?;
            check_config(name, old, &config)?;
            (old != Some(&config)).then_some(ExchangeChange::Configure(config))
        }
        ExchangeDeclaration::NoExchange => existing().map(|_| Some(ExchangeChange::Delete))?,
        ExchangeDeclaration::Binding(binding) => {
            let exchange = existing()?;
            check_binding(name, exchange.config.kind, &binding)?;
            check_target(directory, namespace, &binding.target)?;
            (!exchange.bindings.contains(&binding)).then(|| ExchangeChange::Bind(binding.into()))
        }
        ExchangeDeclaration::NoBinding(binding) => existing()?
            .bindings
            .get(&binding)
            .cloned()
            .map(ExchangeChange::Unbind),
    })
}

pub fn check_config(name: &str, old: Option<&ExchangeConfig>, new: &ExchangeConfig) -> Result<()> {
    limits::check_name("exchange", name)?;
    limits::check_labels(&new.labels)?;
    new.alternate
        .iter()
        .try_for_each(|alternate| limits::check_name("alternate exchange", alternate))?;
    if let Some(header) = &new.hash_header {
        limits::check_name("hashHeader", header)?;
        if new.kind != ExchangeKind::ConsistentHash {
            return Err(Error::invalid(
                "hashHeader is only valid for an exchange of type \"consistentHash\"",
            ));
        }
    }
    let Some(old) = old.filter(|old| old.kind != new.kind) else {
        return Ok(());
    };
    let kind = serde_json::json!(old.kind);
    let message = format!(
        "exchange {name:?} has type {kind}, which cannot be changed; create a new exchange instead"
    );
    Err(Error::new(ErrorKind::Conflict, message))
}

pub fn check_binding(name: &str, kind: ExchangeKind, binding: &Binding) -> Result<()> {
    if kind == ExchangeKind::ConsistentHash && binding.weight().is_none() {
        return Err(Error::invalid(format!(
            "the key of a binding to {name:?} is its weight, and must be a whole number of at \
             least 1"
        )));
    }
    if kind == ExchangeKind::Headers
        || (binding.headers.is_empty() && binding.header_match == HeaderMatch::All)
    {
        return binding.check();
    }
    let fix = "omit headers and match, or use an exchange of type \"headers\"";
    Err(Error::invalid(format!(
        "exchange {name:?} does not route by headers; {fix}"
    )))
}

fn check_target(directory: &Directory, namespace: &Arc<str>, target: &BindingTarget) -> Result<()> {
    let cause = match target {
        BindingTarget::Topic(name) if directory.get(namespace, name).is_none() => {
            missing("topic or queue", name)
        }
        BindingTarget::Exchange(name) if directory.router.get(namespace, name).is_none() => {
            missing("exchange", name)
        }
        _ => return Ok(()),
    };
    Err(Error::new(
        ErrorKind::NotFound,
        format!("{cause}; create it before binding to it"),
    ))
}
