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
        "1 if this node is the primary, otherwise 0.",
        u8::from(is_primary),
    );
    text.single(
        "tolva_cluster_has_primary",
        "1 if this node can serve clients or forward them to the primary, otherwise 0.",
        u8::from(node.route().is_ok()),
    );
    if let Some(epoch) = report.epoch {
        let help = "The cluster's epoch, which increases whenever a node becomes the primary.";
        text.single("tolva_cluster_epoch", help, epoch);
    }
    text.describe(
        "tolva_cluster_nodes",
        "Number of nodes in each role, as seen by this node.",
    );
    for (role, name) in ROLES {
        let count = report.nodes.iter().filter(|it| it.role == role).count();
        let labels = Labels::default().with("role", name);
        text.sample("tolva_cluster_nodes", &labels, count);
    }
    text.single(
        "tolva_cluster_nodes_with_other_users",
        "Number of nodes whose users differ from this node's users.",
        report.nodes.iter().filter(|it| it.users_differ).count(),
    );
    if is_primary {
        let help = "Approximate number of bytes by which a node is behind the primary.";
        text.describe("tolva_cluster_lag_bytes", help);
        for member in &report.nodes {
            let labels = Labels::default().with("peer", &member.peer);
            text.sample("tolva_cluster_lag_bytes", &labels, member.lag_bytes);
        }
    }
}
