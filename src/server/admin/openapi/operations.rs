//! What the OpenAPI document needs beyond a handler's types: an operation id, a summary, and
//! specific errors.

use hyper::Method;
use schemars::json_schema;

use super::JSON;
use super::schemas::Shape;
use crate::model::error::ErrorKind;
use crate::server::admin::handlers::metrics::Scrape;
use crate::server::admin::input::NoInput;
use crate::server::admin::routes::Route;

/// One handler may serve a queue, a topic and a group, so `{}` stands for the [`Subject`] of the
/// route.
pub struct Operation {
    pub id: &'static str,
    pub summary: &'static str,
    /// Errors in addition to those that every route of its kind has.
    pub errors: &'static [ErrorKind],
    pub shape: Shape,
}

macro_rules! operations {
    ($($handler:path => $id:literal, $summary:literal $(, $error:ident)*;)+) => {
        &[$((stringify!($handler), $id, $summary, &[$(ErrorKind::$error),*])),+]
    };
}

pub static OPERATIONS: &[(&str, &str, &str, &[ErrorKind])] = operations! {
    publish::publish => "publishTo{}", "Publish a message or a batch to a {}", Conflict, DiskFull;
    consume::lease => "leaseFrom{}", "Lease messages from a {}, optionally waiting for them";
    consume::ack => "ack{}Messages", "Ack messages that have been processed";
    consume::nack => "nack{}Messages", "Nack messages, so that they are retried or dead-lettered";
    consume::release => "release{}Messages", "Release messages for redelivery without using an attempt";
    consume::extend => "extend{}Leases", "Extend leases";

    inspect::peek => "peek{}", "Browse or search a {}'s messages without leasing them", Full;
    inspect::message => "get{}Message", "Show one message of a {}, with its delivery state", Full;
    manage::cancel => "cancel{}Message", "Remove one message from a {}", Conflict;
    manage::make_due => "make{}MessageDue", "Make a delayed message of a {} available immediately", Conflict;
    export::of_group => "export{}", "Export a page of a {}'s unsettled messages", Full;
    export::of_topic => "export{}", "Export a page of the messages that a {} retains", Full;
    export::import => "importTo{}", "Import exported messages into a {}", Conflict, DiskFull;
    inspect::read => "read{}", "Read a partition by offset or time", Full;
    inspect::dead_letters => "list{}DeadLetters", "List a {}'s dead letters", Conflict, Full;
    inspect::group_offsets => "get{}Offsets", "Show a {}'s committed offset and lag in each partition";
    inspect::topic_offsets => "get{}Offsets", "Show the start and end offsets of each partition";

    consumers::list => "list{}Consumers", "List the native and AMQP consumers of a {}";
    consumers::disconnect => "disconnect{}Consumer", "Close the connection of a {}'s consumer";

    search::list_queues => "listQueues", "List, search and sort queues";
    search::list_topics => "listTopics", "List, search and sort topics, including queues";
    settings::list_groups => "listGroups", "List a topic's groups";
    settings::list_exchanges => "listExchanges", "List exchanges";
    settings::put_queue => "put{}", "Create or change a {}", Conflict, DiskFull;
    settings::put_topic => "put{}", "Create or change a {}", Conflict, DiskFull;
    settings::put_group => "put{}", "Create or change a {}", Conflict, DiskFull;
    settings::put_exchange => "put{}", "Create or change an {}", Conflict, DiskFull;
    settings::get_queue => "get{}", "Show a {}'s settings and stats";
    settings::get_topic => "get{}", "Show a {}'s settings and stats";
    settings::get_group => "get{}", "Show a {}'s settings and stats";
    settings::get_exchange => "get{}", "Show an {}'s settings and stats";

    manage::delete_topic => "delete{}", "Delete a {} and its messages", DiskFull;
    manage::delete_group => "delete{}", "Delete a {}", DiskFull;
    manage::delete_exchange => "delete{}", "Delete an {}", DiskFull;
    manage::purge_topic => "purge{}", "Remove every message of a {}";
    manage::purge_group => "purge{}", "Remove every message of a {}, including leased messages";
    manage::pause => "pause{}", "Pause deliveries from a {}", DiskFull;
    manage::resume => "resume{}", "Resume deliveries from a {}", DiskFull;
    manage::seek => "seek{}", "Move a {} to an offset, a time, the start or the end";
    manage::replay => "replay{}DeadLetters", "Return dead letters to their {}", Conflict;
    manage::discard => "discard{}DeadLetters", "Delete a {}'s dead letters permanently", Conflict;

    preview::delete_topic => "previewDelete{}", "Count what deleting a {} would remove";
    preview::delete_group => "previewDelete{}", "Count what deleting a {} would remove";
    preview::delete_exchange => "previewDelete{}", "Count what deleting an {} would remove";
    preview::purge_topic => "previewPurge{}", "Count what purging a {} would remove";
    preview::purge_group => "previewPurge{}", "Count what purging a {} would remove";
    preview::seek => "previewSeek{}", "Count the messages that a seek would skip";
    preview::discard => "previewDiscard{}DeadLetters", "Count the dead letters that a discard would remove", Conflict;
    preview::put_queue => "previewPut{}", "Estimate the messages that a change of settings would remove";
    preview::put_topic => "previewPut{}", "Estimate the messages that a change of settings would remove";
    preview::put_group => "previewPut{}", "Count the messages that creating a {} would remove";

    transactions::run => "runTransaction", "Ack and publish messages atomically", NotFound, Conflict, DiskFull;
    transactions::list => "listTransactions", "List prepared transactions";
    transactions::prepare => "prepare{}", "Prepare a {}, to be committed or rolled back later", Conflict, DiskFull;
    transactions::get => "get{}", "Show the state of a {}";
    transactions::commit => "commit{}", "Commit a prepared {}", Conflict;
    transactions::rollback => "rollBack{}", "Roll back a prepared {}", Conflict;

    exchanges::publish => "publishTo{}", "Publish through an {}", Conflict, Unroutable, DiskFull;
    exchanges::route => "preview{}Route", "Show the topics that a message would be routed to";
    exchanges::bindings => "listBindings", "List an exchange's bindings";
    exchanges::bind => "addBinding", "Add a binding", DiskFull;
    exchanges::unbind => "removeBinding", "Remove a binding", DiskFull;

    schemas::add => "add{}Schema", "Add a version of a {}'s schema", Conflict, DiskFull;
    schemas::list => "list{}Schemas", "List the versions of a {}'s schema";
    schemas::get => "get{}Schema", "Show one version of a {}'s schema";
    schemas::delete => "delete{}Schema", "Delete one version of a {}'s schema", DiskFull;
    schemas::delete_all => "delete{}Schemas", "Delete every version of a {}'s schema", DiskFull;

    connections::list => "listConnections", "List, search and sort the connections of every protocol";
    connections::close => "closeConnection", "Close a connection", Conflict;

    tasks::start_replay => "start{}Replay", "Start a task that returns dead letters to their {}", Conflict, DiskFull;
    tasks::start_move => "start{}Move", "Start a task that moves a queue's messages", DiskFull;
    tasks::list => "listTasks", "List running and recently ended tasks";
    tasks::get => "getTask", "Show a task's progress";
    tasks::stop => "stopTask", "Stop a task", DiskFull;

    policies::list => "listPolicies", "List policies";
    policies::get => "getPolicy", "Show a policy";
    policies::put => "putPolicy", "Create or replace a policy", Conflict, DiskFull;
    policies::delete => "deletePolicy", "Delete a policy", Conflict, DiskFull;

    definitions::export => "exportDefinitions", "Export queues, topics, exchanges, bindings and policies";
    definitions::apply => "applyDefinitions", "Apply definitions, or show what they would change", NotFound, Conflict, DiskFull;
    caller::namespaces => "listNamespaces", "List the namespaces that the caller can access";
    caller::rights => "getCallerRights", "Show the caller's rights";

    backup::download => "downloadBackup", "Stream a backup of the whole broker", Conflict;
    listeners::list => "listListeners", "List the addresses that the server listens on";
    health::stats => "getServerStats", "Show the broker's memory use and each shard's load";
    metrics::scrape => "getMetrics", "Get metrics in the Prometheus text format";
    cluster::report => "getCluster", "Show the nodes of the cluster, and their roles";
    cluster::hand_over => "handOverPrimary", "Make another node the primary", NotFound, Conflict;
    cluster::remove => "removeNode", "Remove a node from the cluster", NotFound, Conflict;
    health::alive => "checkHealth", "Check that the server is running";
    health::ready => "checkReadiness", "Check that the server is ready for requests", Closed;
    openapi::serve => "getOpenApiDocument", "Get this OpenAPI document";
};

impl Operation {
    pub fn of(route: &Route) -> Option<Self> {
        let &(handler, id, summary, errors) = OPERATIONS
            .iter()
            .find(|(handler, ..)| *handler == route.handler_name)?;
        let (id, summary) = match route.method {
            Method::POST if id == "put{}" => {
                ("create{}", "Create the {}, or fail if it already exists")
            }
            Method::PATCH => ("patch{}", "Change the {}, or fail if it does not exist"),
            _ => (id, summary),
        };
        Some(Self {
            id,
            summary,
            errors,
            shape: (route.shape)().or_else(|| raw_shape(handler))?,
        })
    }
}

fn raw_shape(handler: &str) -> Option<Shape> {
    match handler {
        "backup::download" => Some(Shape::raw::<NoInput>(
            "application/octet-stream",
            |_| json_schema!({"type": "string", "format": "binary"}),
        )),
        "metrics::scrape" => Some(Shape::raw::<Scrape>(
            "text/plain",
            |_| json_schema!({"type": "string"}),
        )),
        "openapi::serve" => Some(Shape::raw::<NoInput>(
            JSON,
            |_| json_schema!({"title": "OpenApiDocument", "type": "object"}),
        )),
        _ => None,
    }
}

/// What a route is about.
#[derive(Clone, Copy)]
pub struct Subject {
    prefix: &'static str,
    pub noun: &'static str,
    pub tag: &'static str,
    pub description: &'static str,
}

impl Subject {
    pub const ALL: [Self; 11] = [
        Self::new(
            "/v1/queues",
            "Queue",
            "queues",
            "A queue is a topic with one consumer group. It keeps each message until the message is acked.",
        ),
        Self::new(
            "/v1/topics",
            "Topic",
            "topics",
            "A topic stores messages in one or more partitions.",
        ),
        Self::new(
            "/v1/topics/{topic}/groups",
            "Group",
            "groups",
            "Each consumer group receives every message of its topic.",
        ),
        Self::new(
            "/v1/exchanges",
            "Exchange",
            "exchanges",
            "An exchange routes messages to topics according to its bindings.",
        ),
        Self::new(
            "/v1/transactions",
            "Transaction",
            "transactions",
            "A transaction applies acks and publishes atomically.",
        ),
        Self::new(
            "/v1/policies",
            "Policy",
            "policies",
            "A policy applies settings to every queue or topic whose name matches a pattern.",
        ),
        Self::new(
            "/v1/definitions",
            "Definitions",
            "definitions",
            "Queues, topics, exchanges, bindings and policies as one JSON file.",
        ),
        Self::new(
            "/v1/tasks",
            "Task",
            "tasks",
            "A task replays or moves messages in the background.",
        ),
        Self::new(
            "/v1/connections",
            "Connection",
            "connections",
            "The client connections of every protocol.",
        ),
        Self::new(
            "/v1/cluster",
            "Cluster",
            "cluster",
            "The nodes of a cluster.",
        ),
        Self::new(
            "/",
            "Server",
            "server",
            "Health, metrics, backups and other routes for the whole server.",
        ),
    ];

    const fn new(
        prefix: &'static str,
        noun: &'static str,
        tag: &'static str,
        description: &'static str,
    ) -> Self {
        Self {
            prefix,
            noun,
            tag,
            description,
        }
    }

    pub fn of(path: &str) -> Self {
        let fitting = Self::ALL
            .into_iter()
            .filter(|subject| path.starts_with(subject.prefix));
        fitting
            .max_by_key(|subject| subject.prefix.len())
            .expect("every path starts with a slash")
    }
}
