//! What the caller may do, and where.

use schemars::JsonSchema;
use serde::Serialize;

use crate::model::error::Result;
use crate::model::rights::Right;
use crate::server::admin::call::Call;
use crate::server::admin::input::NoInput;

#[derive(Serialize, JsonSchema)]
pub struct Namespaces {
    /// The default one is the empty name.
    namespaces: Vec<String>,
}

pub async fn namespaces(call: &Call<'_>, _: NoInput) -> Result<Namespaces> {
    let namespaces = call.broker.namespaces().await;
    Ok(Namespaces {
        namespaces: namespaces.iter().map(|it| it.to_string()).collect(),
    })
}

/// Each right has the patterns of the names for which it holds in this namespace. One between slashes is
/// a regular expression.
#[derive(Serialize, JsonSchema)]
pub struct CallerRights {
    /// It is `null` on a server with no users.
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
