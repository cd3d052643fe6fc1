//! What the Raft groups replicate: the catalog, and the partitions of each stripe.

mod catalog;
mod stripe;
mod transfer;

pub use self::catalog::CatalogReplica;
pub use self::stripe::StripeReplica;
pub use self::transfer::{Manifest, Sender, Wanted, answer_offer};
use super::node::Node;

/// On a primary, for an entry of a later epoch. The node's state has changes that this entry does
/// not follow from, so it stays unapplied until the node has recovered from its disk.
async fn refuse_foreign_entry<T>(node: &Node) -> T {
    node.step_down("another node has taken over");
    std::future::pending().await
}
