//! Declaring and deleting exchanges, and binding to them.

use super::arguments::{Argument, Labels, TRANSIENT, check_labels_fit};
use super::queues::{check_unreserved, strip_line_ends};
use crate::broker::Exchange;
use crate::model::exchange::{Binding, ExchangeConfig, ExchangeKind, HeaderMatch, HeaderTest};
use crate::model::header::HeaderValue;
use crate::model::rights::Right;
use crate::server::amqp::connection::session::Session;
use crate::server::amqp::fault::{Code, Outcome, refused, unless_missing};
use crate::server::amqp::publish::delayed;
use crate::server::amqp::wire::fields::{Table, find};
use crate::server::amqp::wire::method::{Bind, Declared};

pub const INTERNAL: &str = "amqp:internal";
const DELAYED: &str = "x-delayed-message";
const KINDS: [(&str, ExchangeKind); 4] = [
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

/// Every virtual host has these. Each is made when it is first named, so that they clutter no other
/// namespace.
pub fn predeclared(name: &str) -> Option<ExchangeKind> {
    name.strip_prefix("amq.")
        .and_then(|kind| kind_named(if kind == "match" { "headers" } else { kind }))
}

fn not_default(name: &str) -> Outcome<String> {
    let name = Some(strip_line_ends(name)).filter(|name| !name.is_empty());
    name.ok_or_else(|| {
        Code::AccessRefused.because("operation not permitted on the default exchange")
    })
}

impl Session {
    pub fn no_exchange(&self, name: &str) -> crate::server::amqp::Fault {
        Code::NotFound.because(format!(
            "no exchange '{name}' in vhost '{}'",
            self.virtual_host()
        ))
    }

    async fn open_exchange(&self, name: &str) -> Outcome<Exchange> {
        match (
            unless_missing(self.broker.open_exchange(name))?,
            predeclared(name),
        ) {
            (Some(exchange), _) => Ok(exchange),
            (None, None) => Err(self.no_exchange(name)),
            (None, Some(kind)) => {
                self.context
                    .broker
                    .within(&self.negotiated.namespace)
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
            return self
                .open_exchange(&not_default(declared.name)?)
                .await
                .map(drop);
        }
        let mut wanted = config_for(kind, &declared.arguments)?;
        let name = not_default(declared.name)?;
        wanted.auto_delete = declared.is_auto_delete;
        wanted
            .labels
            .extend(is_internal.then(|| (INTERNAL.to_owned(), "true".to_owned())));
        wanted.labels.extend(
            (!declared.is_durable)
                .then(|| (TRANSIENT.to_owned(), self.broker.epoch().0.to_string())),
        );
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
            let mut binding = match bind.is_to_queue {
                true => self
                    .open_queue(&destination)
                    .map(|_| Binding::topic(destination))?,
                false => self
                    .open_exchange(&destination)
                    .await
                    .map(|_| Binding::exchange(destination))?,
            };
            binding.key = bind.routing_key.to_owned();
            if exchange.config()?.kind == ExchangeKind::Headers {
                ask_for_headers(&mut binding, &bind.arguments)?;
            }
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

fn config_for(kind: &str, arguments: &Table) -> Outcome<ExchangeConfig> {
    let routes_as = if kind == DELAYED {
        find(arguments, "x-delayed-type").and_then(|it| it.as_str())
    } else {
        Some(kind)
    };
    let Some(mut config) = routes_as.and_then(kind_named).map(ExchangeConfig::new) else {
        return match kind {
            DELAYED => {
                refused("invalid arg 'x-delayed-type': it must be direct, fanout, topic or headers")
            }
            _ => refused(format!(
                "unknown exchange type '{kind}'; use direct, fanout, topic, headers or {DELAYED}"
            )),
        };
    };
    for header in arguments {
        match &*header.0 {
            "alternate-exchange" => config.alternate = Some(Argument(header).text()?.to_owned()),
            "x-delayed-type" => {}
            _ => Argument(header).ignore()?,
        }
    }
    Ok(config)
}

/// The settings that a later declare must repeat.
fn as_labels(
    ExchangeConfig {
        kind,
        alternate,
        auto_delete,
        mut labels,
    }: ExchangeConfig,
) -> Labels {
    labels.remove(delayed::LABEL);
    let kind = KINDS
        .into_iter()
        .find(|(_, known)| *known == kind)
        .map(|(name, _)| name.to_owned());
    let settings = [
        ("type", kind),
        ("alternate-exchange", alternate),
        ("auto_delete", Some(auto_delete.to_string())),
    ];
    labels.extend(
        settings
            .into_iter()
            .filter_map(|(name, value)| Some((format!("amqp:{name}"), value?))),
    );
    labels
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
