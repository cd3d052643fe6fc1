//! Declaring and deleting exchanges, and binding to them.

use super::VirtualHost;
use super::arguments::{Argument, Labels, TRANSIENT, check_labels_fit};
use super::queues::{check_unreserved, strip_line_ends};
use crate::broker::Exchange;
use crate::model::exchange::{
    Binding, BindingTarget, ExchangeConfig, ExchangeKind, HeaderMatch, HeaderTest,
};
use crate::model::header::HeaderValue;
use crate::model::rights::Right;
use crate::server::amqp::fault::{Code, Outcome, refused, unless_missing};
use crate::server::amqp::publish::delayed;
use crate::server::amqp::wire::fields::{Table, find};
use crate::server::amqp::wire::method::{Bind, Declared};

pub const INTERNAL: &str = "amqp:internal";
pub const DELAYED: &str = "x-delayed-message";
const HASH_HEADER: &str = "hash-header";
const HASH_PROPERTY: &str = "hash-property";
/// The properties that an exchange can hash, and the headers that hold them.
const HASHED_PROPERTIES: [(&str, &str); 2] = [
    ("correlation_id", "amqp.correlation-id"),
    ("message_id", "amqp.message-id"),
];
/// Every virtual host has these.
pub const PREDECLARED: [&str; 5] = [
    "amq.direct",
    "amq.fanout",
    "amq.headers",
    "amq.match",
    "amq.topic",
];
pub const KINDS: [(&str, ExchangeKind); 5] = [
    ("x-consistent-hash", ExchangeKind::ConsistentHash),
    ("direct", ExchangeKind::Direct),
    ("fanout", ExchangeKind::Fanout),
    ("topic", ExchangeKind::Topic),
    ("headers", ExchangeKind::Headers),
];

fn kind_named(name: &str) -> Option<ExchangeKind> {
    KINDS
        .into_iter()
        .find(|(known, _)| *known == name)
        .map(|(_, kind)| kind)
}

fn name_of(kind: ExchangeKind) -> &'static str {
    let found = KINDS.into_iter().find(|(_, known)| *known == kind);
    found.expect("every kind has a name").0
}

/// Each is made when it is first named, so that they clutter no other namespace.
pub fn predeclared(name: &str) -> Option<ExchangeKind> {
    let kind = name
        .strip_prefix("amq.")
        .filter(|_| PREDECLARED.contains(&name))?;
    kind_named(if kind == "match" { "headers" } else { kind })
}

fn not_default(name: &str) -> Outcome<String> {
    let name = Some(strip_line_ends(name)).filter(|name| !name.is_empty());
    name.ok_or_else(|| {
        Code::AccessRefused.because("operation not permitted on the default exchange")
    })
}

impl VirtualHost {
    pub fn no_exchange(&self, name: &str) -> crate::server::amqp::Fault {
        Code::NotFound.because(format!("no exchange '{name}' in vhost '{}'", self.name()))
    }

    pub async fn open_exchange(&self, name: &str) -> Outcome<Exchange> {
        match (
            unless_missing(self.broker.open_exchange(name))?,
            predeclared(name),
        ) {
            (Some(exchange), _) => Ok(exchange),
            (None, None) => Err(self.no_exchange(name)),
            (None, Some(kind)) => {
                // Creating it also creates its virtual host, which looking must not do.
                let access = self.broker.access();
                (access.require(Right::BindFrom, name))
                    .or_else(|_| access.require(Right::BindTo, name))
                    .or_else(|_| access.require(Right::Admin, name))?;
                self.context
                    .broker
                    .within(self.broker.access().namespace())
                    .exchange_async(name, ExchangeConfig::new(kind))
                    .await?;
                Ok(self.broker.open_exchange(name)?)
            }
        }
    }

    pub async fn declare_exchange(
        &self,
        declared: Declared<'_>,
        kind: &str,
        is_internal: bool,
    ) -> Outcome<()> {
        if declared.is_passive {
            let name = not_default(declared.name)?;
            return match unless_missing(self.broker.open_exchange(&name))? {
                None if predeclared(&name).is_none() => Err(self.no_exchange(&name)),
                _ => Ok(()),
            };
        }
        let wanted = exchange_config(&declared, kind, is_internal, self.broker.epoch().0)?;
        let name = not_default(declared.name)?;
        self.broker.access().require(Right::Declare, &name)?;
        loop {
            let exchange = match unless_missing(self.open_exchange(&name).await)? {
                Some(exchange) => exchange,
                None => {
                    check_unreserved("exchange", &name)?;
                    self.broker.exchange_async(&name, wanted.clone()).await?
                }
            };
            if let Some(current) = unless_missing(exchange.config())? {
                check_labels_fit(
                    format_args!("exchange '{name}'"),
                    &as_labels(wanted),
                    &as_labels(current.clone()),
                )?;
                return if kind == DELAYED {
                    self.mark_as_delayed(&exchange, current).await
                } else {
                    Ok(())
                };
            }
        }
    }

    /// An exchange that was made another way, or stored in format 1, gets its mark when an admin
    /// declares it.
    async fn mark_as_delayed(
        &self,
        exchange: &Exchange,
        mut config: ExchangeConfig,
    ) -> Outcome<()> {
        if config.labels.contains_key(delayed::LABEL)
            || self
                .broker
                .access()
                .require(Right::Admin, exchange.name())
                .is_err()
        {
            return Ok(());
        }
        config
            .labels
            .insert(delayed::LABEL.to_owned(), "true".to_owned());
        Ok(exchange.configure_async(config).await?)
    }

    pub async fn delete_exchange(&self, name: &str, if_unused: bool) -> Outcome<()> {
        let name = not_default(name)?;
        check_unreserved("exchange", &name)?;
        self.broker.access().require(Right::Declare, &name)?;
        let Some(exchange) = unless_missing(self.broker.open_exchange(&name))? else {
            return Ok(());
        };
        if if_unused && exchange.binding_count().is_ok_and(|count| count > 0) {
            return refused(format!("exchange '{name}' is in use"));
        }
        unless_missing(exchange.delete_async().await).map(drop)
    }

    /// Undoing a binding that is not there is not an error, even if its ends are not there either.
    pub async fn bind(&self, bind: Bind<'_>) -> Outcome<()> {
        let change = async {
            let source = not_default(bind.source)?;
            let destination = if bind.is_to_queue {
                strip_line_ends(bind.destination)
            } else {
                not_default(bind.destination)?
            };
            let exchange = self.open_exchange(&source).await?;
            let target = match bind.is_to_queue {
                true => self
                    .open_queue(&destination)
                    .map(|_| BindingTarget::Topic(destination))?,
                false => self
                    .open_exchange(&destination)
                    .await
                    .map(|_| BindingTarget::Exchange(destination))?,
            };
            let kind = exchange.config()?.kind;
            let binding = binding_for(kind, target, bind.routing_key, &bind.arguments)?;
            if bind.is_undone {
                exchange.unbind_async(binding).await?
            } else {
                exchange.bind_async(binding).await?
            };
            Ok(())
        };
        if bind.is_undone {
            unless_missing(change.await).map(drop)
        } else {
            change.await
        }
    }
}

/// The settings that a declare asks for, during the `start` of the broker with that number.
pub fn exchange_config(
    declared: &Declared<'_>,
    kind: &str,
    is_internal: bool,
    start: u32,
) -> Outcome<ExchangeConfig> {
    let arguments = &declared.arguments;
    let routes_as = match kind {
        DELAYED => find(arguments, "x-delayed-type").and_then(HeaderValue::as_str),
        _ => Some(kind),
    };
    let Some(mut config) = routes_as.and_then(kind_named).map(ExchangeConfig::new) else {
        let kinds = "direct, fanout, topic, headers or x-consistent-hash";
        return refused(match kind {
            DELAYED => format!("invalid arg 'x-delayed-type': it must be {kinds}"),
            _ => format!("unknown exchange type '{kind}'; use {DELAYED}, {kinds}"),
        });
    };
    let is_hashed = config.kind == ExchangeKind::ConsistentHash;
    for header in arguments {
        let argument = Argument(header);
        match &*header.0 {
            // The default exchange is never an alternate.
            "alternate-exchange" => {
                config.alternate = Some(argument.text()?.to_owned()).filter(|it| !it.is_empty())
            }
            HASH_HEADER | HASH_PROPERTY if is_hashed && config.hash_header.is_some() => {
                return refused("hash-header and hash-property cannot be used together");
            }
            HASH_HEADER if is_hashed => config.hash_header = Some(argument.text()?.to_owned()),
            HASH_PROPERTY if is_hashed => {
                let property = argument.text()?;
                match HASHED_PROPERTIES.iter().find(|(it, _)| *it == property) {
                    Some((_, header)) => config.hash_header = Some(header.to_string()),
                    None => return argument.wrong("correlation_id or message_id"),
                }
            }
            _ => {}
        }
    }
    config.auto_delete = declared.is_auto_delete;
    let labels = [
        (INTERNAL, is_internal.then(|| "true".to_owned())),
        (TRANSIENT, (!declared.is_durable).then(|| start.to_string())),
        (delayed::LABEL, (kind == DELAYED).then(|| "true".to_owned())),
    ];
    let labels = labels
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)));
    config.labels.extend(labels);
    Ok(config)
}

/// The reverse of [`exchange_config`]: the type and the arguments of a declare.
pub fn type_and_arguments(config: &ExchangeConfig) -> (&'static str, Table) {
    let is_delayed = config.labels.contains_key(delayed::LABEL);
    let kind = name_of(config.kind);
    let hashed = config.hash_header.as_deref().map(|header| {
        match HASHED_PROPERTIES.iter().find(|(_, it)| *it == header) {
            Some((property, _)) => (HASH_PROPERTY, *property),
            None => (HASH_HEADER, header),
        }
    });
    let arguments = [
        config
            .alternate
            .as_deref()
            .map(|it| ("alternate-exchange", it)),
        hashed,
        is_delayed.then_some(("x-delayed-type", kind)),
    ];
    let arguments = arguments.into_iter().flatten();
    let arguments = arguments.map(|(name, value)| (name.to_owned(), value.into()));
    (if is_delayed { DELAYED } else { kind }, arguments.collect())
}

/// The settings that a later declare must repeat.
fn as_labels(config: ExchangeConfig) -> Labels {
    let mut labels = config.labels;
    labels.remove(delayed::LABEL);
    let settings = [
        ("type", Some(name_of(config.kind).to_owned())),
        ("alternate-exchange", config.alternate),
        ("auto_delete", Some(config.auto_delete.to_string())),
    ];
    labels.extend(
        settings
            .into_iter()
            .filter_map(|(name, value)| Some((format!("amqp:{name}"), value?))),
    );
    labels
}

/// Only a headers exchange has a use for the `arguments`.
pub fn binding_for(
    kind: ExchangeKind,
    target: BindingTarget,
    key: &str,
    arguments: &Table,
) -> Outcome<Binding> {
    let mut binding = Binding::new(target).key(key);
    if kind == ExchangeKind::Headers {
        ask_for_headers(&mut binding, arguments)?;
    }
    Ok(binding)
}

/// The reverse of [`binding_for`].
pub fn binding_arguments(binding: &Binding) -> Table {
    let value = |test: &HeaderTest| match test {
        HeaderTest::Present => HeaderValue::Null,
        HeaderTest::Bool(value) => (*value).into(),
        HeaderTest::Int(value) => (*value).into(),
        HeaderTest::Text(text) => text.as_str().into(),
    };
    let mut table =
        Table::from_iter((binding.headers.iter()).map(|(name, test)| (name.clone(), value(test))));
    let has_x = binding.headers.keys().any(|name| name.starts_with("x-"));
    let mode = match (binding.header_match, has_x) {
        (HeaderMatch::All, false) if table.is_empty() => return table,
        (HeaderMatch::All, false) => "all",
        (HeaderMatch::All, true) => "all-with-x",
        (HeaderMatch::Any, false) => "any",
        (HeaderMatch::Any, true) => "any-with-x",
    };
    table.push(("x-match".to_owned(), mode.into()));
    table
}

fn ask_for_headers(binding: &mut Binding, arguments: &Table) -> Outcome<()> {
    let mode = find(arguments, "x-match")
        .map_or(Some("all"), HeaderValue::as_str)
        .unwrap_or_default();
    binding.header_match = match mode {
        "all" | "all-with-x" => HeaderMatch::All,
        "any" | "any-with-x" => HeaderMatch::Any,
        _ => {
            return refused("invalid arg 'x-match': it must be all, any, all-with-x or any-with-x");
        }
    };
    let counts =
        |name: &str| name != "x-match" && (mode.ends_with("-x") || !name.starts_with("x-"));
    for header @ (name, value) in arguments.iter().filter(|(name, _)| counts(name)) {
        let test = match value {
            HeaderValue::Null => HeaderTest::Present,
            HeaderValue::Bool(value) => HeaderTest::Bool(*value),
            HeaderValue::Int(value) => HeaderTest::Int(*value),
            HeaderValue::Text(text) => HeaderTest::Text(text.clone()),
            _ => {
                return Argument(header)
                    .wrong("a string, a whole number, a boolean or void, to be matched");
            }
        };
        binding.headers.insert(name.clone(), test);
    }
    Ok(())
}
