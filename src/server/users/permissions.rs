//! Reads a user's `[[user.permission]]` tables, which have RabbitMQ's form.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::Value;

use crate::model::error::{Error, Result};
use crate::model::limits::canonical_namespace;
use crate::model::permission::{KeyPermission, Permission, parse_names};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PermissionTable {
    vhost: String,
    #[serde(default)]
    configure: String,
    #[serde(default)]
    write: String,
    #[serde(default)]
    read: String,
    #[serde(default)]
    policymaker: bool,
    #[serde(default)]
    topic: Vec<TopicTable>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TopicTable {
    exchange: String,
    #[serde(default)]
    write: String,
    #[serde(default)]
    read: String,
}

/// By namespace.
pub fn parse(tables: &Value) -> Result<BTreeMap<String, Permission>> {
    let tables: Vec<PermissionTable> = tables.clone().try_into().map_err(|_| {
        Error::invalid(
            "a [[user.permission]] table must have a vhost. It may also have configure, write and \
             read (in quotes), policymaker, and [[user.permission.topic]] tables with exchange, \
             write and read",
        )
    })?;
    let mut permissions = BTreeMap::new();
    for table in tables {
        let mut permission = Permission::new(
            parse_names(&table.configure)?,
            parse_names(&table.write)?,
            parse_names(&table.read)?,
        );
        permission.makes_policies = table.policymaker;
        for topic in table.topic {
            let keys = KeyPermission {
                write: parse_names(&topic.write)?,
                read: parse_names(&topic.read)?,
            };
            permission.routing_keys.insert(topic.exchange, keys);
        }
        let namespace = canonical_namespace(&table.vhost).to_owned();
        if permissions.insert(namespace, permission).is_some() {
            return Err(Error::invalid(format!(
                "it has two permissions for the vhost {:?}",
                table.vhost
            )));
        }
    }
    Ok(permissions)
}
