use super::operations::OPERATIONS;
use super::*;
use crate::model::limits::{MAX_BATCH_MESSAGES, MAX_WAIT_MS};

#[test]
fn every_route_is_described_under_an_id_of_its_own() {
    let document = document();
    let mut ids = BTreeSet::new();
    // The console's files are not part of the API.
    for Route { method, path, .. } in ROUTES
        .iter()
        .filter(|route| !route.handler_name.starts_with("console::"))
    {
        let id = document["paths"][path][method.as_str().to_lowercase()]["operationId"].as_str();
        let id = id.unwrap_or_else(|| {
            panic!("{method} {path} is not described; add it to openapi/operations.rs")
        });
        assert!(ids.insert(id), "{id} is the id of two routes");
    }
}

#[test]
fn nothing_is_described_that_has_no_route() {
    for (handler, ..) in OPERATIONS {
        assert!(
            ROUTES.iter().any(|route| route.handler_name == *handler),
            "no route leads to {handler}"
        );
    }
}

/// The generator adds a number to a duplicate name, and a new route could change that number.
#[test]
fn no_two_types_share_a_name() {
    for name in document()["components"]["schemas"]
        .as_object()
        .unwrap()
        .keys()
    {
        assert!(
            !name.ends_with(char::is_numeric),
            "{name} needs a #[schemars(rename)]"
        );
    }
}

#[test]
fn limits_and_defaults_are_stated_in_bodies_and_queries() {
    let document = document();
    let schemas = &document["components"]["schemas"];
    let list = &document["paths"]["/v1/queues"]["get"];
    assert_eq!(
        schemas["Lease"]["properties"]["waitMs"]["maximum"],
        MAX_WAIT_MS
    );
    assert_eq!(
        schemas["Settle"]["properties"]["receipts"]["maxItems"],
        MAX_BATCH_MESSAGES
    );
    assert_eq!(
        schemas["QueueConfig"]["properties"]["leaseMs"]["default"],
        30_000
    );
    let limit = list["parameters"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["name"] == "limit")
        .unwrap();
    assert_eq!(
        [&limit["schema"]["default"], &limit["schema"]["maximum"]],
        [100, 1000]
    );
}
