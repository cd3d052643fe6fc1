//! The metrics of a cluster's node.

use super::text::{Labels, MetricsText};
use crate::cluster::Node;
use crate::model::cluster::Role;

const ROLES: [(Role, &str); 4] = [
    (Role::Primary, "primary"),
    (Role::Standby, "standby"),
    (Role::Learner, "learner"),
    (Role::Unreachable, "unreachable"),
];

pub fn write(text: &mut MetricsText, node: &Node) {
    let report = node.report();
    let is_primary = report.role == Role::Primary;
    text.single(
        "tolva_cluster_is_primary",
        "1 on the primary.",
        u8::from(is_primary),
    );
    text.single(
        "tolva_cluster_has_primary",
        "1 while this node can serve clients, or pass them on.",
        u8::from(node.route().is_ok()),
    );
    if let Some(epoch) = report.epoch {
        let help = "It rises whenever a node takes over.";
        text.single("tolva_cluster_epoch", help, epoch);
    }
    text.describe("tolva_cluster_nodes", "The nodes, as this one sees them.");
    for (role, name) in ROLES {
        let count = report.nodes.iter().filter(|it| it.role == role).count();
        let labels = Labels::default().with("role", name);
        text.sample("tolva_cluster_nodes", &labels, count);
    }
    text.single(
        "tolva_cluster_nodes_with_other_users",
        "The nodes whose users differ from this one's.",
        report.nodes.iter().filter(|it| it.users_differ).count(),
    );
    if is_primary {
        let help = "About how much a node lacks of what the primary has.";
        text.describe("tolva_cluster_lag_bytes", help);
        for member in &report.nodes {
            let labels = Labels::default().with("peer", &member.peer);
            text.sample("tolva_cluster_lag_bytes", &labels, member.lag_bytes);
        }
    }
}
