//! `tolva namespace`: listing namespaces.

use serde_json::Value;

use crate::Result;
use crate::cli::output::escaped;
use crate::cli::remote::Remote;

/// List namespaces (virtual hosts in AMQP).
///
/// To work in a namespace, pass --namespace to any other client command.
#[derive(clap::Args)]
pub struct Namespace {
    #[command(subcommand)]
    action: Action,

    #[command(flatten)]
    remote: Remote,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the non-empty namespaces that you can access
    #[command(alias = "ls")]
    List,
}

impl Namespace {
    pub fn run(self) -> Result<()> {
        let Action::List = self.action;
        let reply = self
            .remote
            .connect()?
            .call("GET", "/v1/namespaces", &Value::Null)?;
        self.remote.report(&reply, || {
            let names = reply["namespaces"].as_array().into_iter().flatten();
            Vec::from_iter(names.map(|name| escaped(shown(name), &[]))).join("\n")
        })
    }
}

/// The default namespace has the empty name.
pub fn shown(name: &Value) -> &str {
    name.as_str()
        .filter(|it| !it.is_empty())
        .unwrap_or("(default)")
}
