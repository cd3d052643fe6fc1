//! What the caller may do, and where.

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::error::Result;
use crate::model::rights::Right;
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "NamespaceList")]
pub struct Namespaces {
    /// The default namespace has the empty name.
    namespaces: Vec<String>,
}

pub async fn namespaces(call: &Call<'_>, _: NoInput) -> Result<Namespaces> {
    let namespaces = call.broker.namespaces().await;
    Ok(Namespaces {
        namespaces: namespaces.iter().map(|it| it.to_string()).collect(),
    })
}

/// The caller's rights in this namespace. Each right lists the name patterns that it applies to. A
/// pattern between slashes is a regular expression.
#[derive(Serialize, JsonSchema)]
pub struct CallerRights {
    /// The user's name, or `null` on a server that has no users.
    user: Option<String>,
    publish: Vec<String>,
    consume: Vec<String>,
    admin: Vec<String>,
    monitor: Vec<String>,
}

pub async fn rights(call: &Call<'_>, _: NoInput) -> Result<CallerRights> {
    let access = call.broker.access();
    let patterns = |right| access.patterns(right).unwrap_or(vec!["*".to_owned()]);
    Ok(CallerRights {
        user: access.user().map(str::to_owned),
        publish: patterns(Right::Publish),
        consume: patterns(Right::Consume),
        admin: patterns(Right::Admin),
        monitor: patterns(Right::Monitor),
    })
}
