//! Exporting and applying definitions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::model::error::Result;
use crate::model::rights::Right;
use crate::server::admin::call::Call;
use crate::server::admin::definitions::{self, Change, Definitions, Exported, Plan};
use crate::server::memory::Pool;
use crate::server::{amqp, offload};

const MAX_LISTED_CHANGES: usize = 10_000;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct ExportRequest {
    /// If true, exports every namespace that the caller can access.
    all_namespaces: bool,
    /// If true, omits the settings that have their default values.
    omit_defaults: bool,
}

pub async fn export(call: &Call<'_>, request: ExportRequest) -> Result<Exported> {
    let file =
        definitions::export(call.broker, request.all_namespaces, request.omit_defaults).await?;
    call.shown_bytes.set(file.bytes());
    Ok(file)
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("examples" = [{"definitions": {"queues": [{"name": "jobs"}]}, "dryRun": true}]))]
pub struct ApplyRequest {
    /// The definitions as a JSON object, or as a string that contains the JSON. A RabbitMQ export
    /// is also accepted.
    definitions: Box<RawValue>,
    /// If true, reports the changes without making them.
    #[serde(default)]
    dry_run: bool,
    /// If true, also deletes the resources that the file does not define. This applies to the
    /// request's namespace and to every namespace that the file names.
    #[serde(default)]
    delete: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Applied {
    /// The first 10,000 changes.
    changes: Vec<Change>,
    total: usize,
    /// The parts of a RabbitMQ export that are not imported, each with the reason.
    skipped: Vec<String>,
}

pub async fn apply(call: &Call<'_>, request: ApplyRequest) -> Result<Applied> {
    call.broker.access().require_somewhere(Right::Admin)?;
    let mut charge = call.supervisor.account.charge(Pool::Work);
    charge
        .grow(call.context, Definitions::parsed_bytes(call.body.len()))
        .await?;
    let json = request.definitions;
    let parse = move |_: &_| match serde_json::from_str::<String>(json.get()) {
        Ok(text) => Definitions::parse(&text),
        Err(_) => Definitions::parse(json.get()),
    };
    let file = offload::read(&call.body, parse).await?;
    let Plan {
        mut changes,
        skipped,
        steps,
    } = Plan::new(call.broker, &file, request.delete).await?;
    if !request.dry_run {
        steps.run().await?;
        amqp::watch_expiring_queues(call.context);
    }
    let total = changes.len();
    changes.truncate(MAX_LISTED_CHANGES);
    Ok(Applied {
        changes,
        total,
        skipped,
    })
}
