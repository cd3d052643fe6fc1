//! Changes to exchanges and bindings. They have no effect on the shards: a new snapshot of the
//! directory is all.

use std::sync::Arc;

use super::{Edit, Request, Writer};
use crate::broker::directory::{Directory, Key};
use crate::broker::{Broker, missing};
use crate::model::error::{Error, ErrorKind, Result};
use crate::model::exchange::{Binding, BindingTarget, ExchangeConfig, ExchangeKind, HeaderMatch};
use crate::model::limits;
use crate::model::rights::Right;
use crate::router::{ExchangeChange, ExchangeRecord};
use crate::storage::CatalogRecord;

pub enum Wiring {
    Exchange(Edit<ExchangeConfig>),
    NoExchange,
    Binding(Binding),
    NoBinding(Binding),
}

pub struct Rewiring {
    key: Key,
    wiring: Wiring,
    reply: flume::Sender<Result<bool>>,
}

impl Broker {
    /// Returns whether anything changed.
    pub(in crate::broker) async fn rewire(&self, exchange: &str, wiring: Wiring) -> Result<bool> {
        self.require(Right::Admin, exchange)?;
        if let Wiring::Binding(Binding {
            target: BindingTarget::Topic(name) | BindingTarget::Exchange(name),
            ..
        }) = &wiring
        {
            self.require(Right::Admin, name)?;
        }
        let key = (self.namespace.clone(), exchange.into());
        self.ask_writer(|reply| Request::Rewire(Rewiring { key, wiring, reply }))
            .await
    }
}

impl Writer {
    /// Each change is planned on top of those before it, in a copy that nobody sees until all of
    /// them are durable.
    pub(super) async fn rewire(&mut self, batch: Vec<Rewiring>) -> Result<()> {
        let mut directory = self.core.directory.load().successor();
        let (mut records, mut answers) = (Vec::new(), Vec::new());
        for Rewiring { key, wiring, reply } in batch {
            let (planned, (namespace, name)) = (plan(&directory, &key, wiring), key);
            answers.push((
                reply,
                planned.as_ref().map(Option::is_some).map_err(Error::clone),
            ));
            if let Ok(Some(change)) = planned {
                let record = ExchangeRecord {
                    namespace,
                    name,
                    change,
                };
                directory.router.apply(record.clone());
                records.push(CatalogRecord::Exchange(record));
            }
        }
        let stored = match self.store(&records).await {
            Err(error) if error.kind() != ErrorKind::DiskFull => return Err(error),
            stored => stored.map(|()| self.core.directory.store(Arc::new(directory))),
        };
        answers
            .into_iter()
            .for_each(|(reply, answer)| drop(reply.send(stored.clone().and(answer))));
        self.compact().await
    }
}

/// `None` if things are as wanted already.
fn plan(
    directory: &Directory,
    (namespace, name): &Key,
    wiring: Wiring,
) -> Result<Option<ExchangeChange>> {
    let current = directory.router.get(namespace, name);
    let existing = || current.ok_or_else(|| missing("exchange", name));
    Ok(match wiring {
        Wiring::Exchange(edit) => {
            let old = current.map(|exchange| &exchange.config);
            let config = edit(old.cloned())?;
            check_config(name, old, &config)?;
            (old != Some(&config)).then_some(ExchangeChange::Configure(config))
        }
        Wiring::NoExchange => existing().map(|_| Some(ExchangeChange::Delete))?,
        Wiring::Binding(binding) => {
            let exchange = existing()?;
            check_binding(name, exchange.config.kind, &binding)?;
            check_target(directory, namespace, &binding.target)?;
            (!exchange.bindings.contains(&binding)).then(|| ExchangeChange::Bind(binding.into()))
        }
        Wiring::NoBinding(binding) => existing()?
            .bindings
            .get(&binding)
            .cloned()
            .map(ExchangeChange::Unbind),
    })
}

fn check_config(name: &str, old: Option<&ExchangeConfig>, new: &ExchangeConfig) -> Result<()> {
    limits::check_name("exchange", name)?;
    limits::check_labels(&new.labels)?;
    new.alternate
        .iter()
        .try_for_each(|alternate| limits::check_name("alternate exchange", alternate))?;
    let Some(old) = old.filter(|old| old.kind != new.kind) else {
        return Ok(());
    };
    let kind = serde_json::json!(old.kind);
    let message =
        format!("exchange {name:?} has type {kind}, which cannot change; make a new one instead");
    Err(Error::new(ErrorKind::Conflict, message))
}

fn check_binding(name: &str, kind: ExchangeKind, binding: &Binding) -> Result<()> {
    if kind == ExchangeKind::Headers
        || (binding.headers.is_empty() && binding.header_match == HeaderMatch::All)
    {
        return binding.check();
    }
    let fix = "leave out headers and match, or use an exchange of type \"headers\"";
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
