//! The subcommands that `tolva queue` and `tolva topic` have in common.

use serde::Serialize;

use super::resource::{self, Resource};
use crate::Result;
use crate::cli::config::flags::patch;
use crate::cli::config::units;
use crate::cli::output::consent::{Consent, Removed};
use crate::cli::output::table::Column;
use crate::cli::remote::Remote;
use crate::client::Client;

/// What differs between a queue and a topic.
pub trait TopicKind {
    type Flags: clap::Args + Serialize;

    /// What the help calls the name argument.
    const VALUE_NAME: &str;
    /// The list's route, under `/v1`.
    const COLLECTION: &str;
    const COLUMNS: &[Column];
    const HELP: Help;

    fn resource<'a>(remote: &'a Remote, client: &'a Client, name: &str) -> Resource<'a>;
}

/// The help of the subcommands whose wording depends on the kind.
pub struct Help {
    pub create: &'static str,
    pub list: &'static str,
    pub show: &'static str,
    pub purge: &'static str,
    pub delete: &'static str,
}

#[derive(clap::Subcommand)]
pub enum CommonAction<K: TopicKind> {
    #[command(about = K::HELP.create)]
    Create {
        #[arg(value_name = K::VALUE_NAME)]
        name: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        settings: K::Flags,
    },
    #[command(about = K::HELP.list, alias = "ls")]
    List(Search),
    #[command(about = K::HELP.show)]
    Show {
        #[arg(value_name = K::VALUE_NAME)]
        name: String,
    },
    /// Change one or more settings
    #[command(aliases = ["change", "update"])]
    Set {
        #[arg(value_name = K::VALUE_NAME)]
        name: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        settings: K::Flags,
    },
    #[command(about = K::HELP.purge)]
    Purge {
        #[arg(value_name = K::VALUE_NAME)]
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
    #[command(about = K::HELP.delete, alias = "rm")]
    Delete {
        #[arg(value_name = K::VALUE_NAME)]
        name: String,
        #[command(flatten)]
        consent: Consent,
    },
}

impl<K: TopicKind> CommonAction<K> {
    pub fn run(&self, remote: &Remote, client: &Client) -> Result<()> {
        let named = |name| K::resource(remote, client, name);
        match self {
            Self::Create {
                name,
                consent,
                settings,
            } => named(name)
                .confirm_settings(consent, &patch(settings))?
                .create(patch(settings)),
            Self::List(search) => search.run::<K>(remote, client),
            Self::Show { name } => named(name).show(),
            Self::Set {
                name,
                consent,
                settings,
            } => named(name)
                .confirm_settings(consent, &patch(settings))?
                .set(patch(settings)),
            Self::Purge { name, consent } => named(name).purge(consent),
            Self::Delete { name, consent } => named(name).delete(consent, Removed::Messages),
        }
    }
}

#[derive(clap::Args)]
pub struct Search {
    /// Show only names that contain this text
    #[arg(default_value = "", hide_default_value = true)]
    search: String,

    /// The sort order. Every order except name puts the largest value first
    #[arg(long, default_value = "name")]
    sort: Sort,

    /// The maximum number of results [default: all when sorted by name, otherwise 100]
    #[arg(short = 'n', long, value_parser = units::count::<usize>)]
    count: Option<usize>,

    /// Include all namespaces
    #[arg(short = 'A', long)]
    all_namespaces: bool,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize)]
#[serde(rename_all = "camelCase")]
enum Sort {
    Name,
    Depth,
    Age,
    DeadLetters,
}

impl Search {
    fn run<K: TopicKind>(&self, remote: &Remote, client: &Client) -> Result<()> {
        let query = serde_json::json!({"search": self.search, "sort": self.sort, "allNamespaces": self.all_namespaces});
        let most = self.count.unwrap_or(match self.sort {
            Sort::Name => usize::MAX,
            _ => 100,
        });
        let found = resource::fetch_pages(client, "/v1", K::COLLECTION, &query, most)?;
        let namespace = self.all_namespaces.then_some(resource::NAMESPACE_COLUMN);
        let columns = [namespace.as_slice(), K::COLUMNS].concat();
        resource::report_list(remote, K::COLLECTION, &columns, found)
    }
}
