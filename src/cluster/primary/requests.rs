//! What an operator asks of the primary: to hand over, and to remove a member.

use std::sync::Arc;

use super::hand_over;
use crate::cluster::node::Node;
use crate::cluster::timing::within;
use crate::cluster::view::View;
use crate::model::cluster::NodeId;
use crate::model::error::{Error, ErrorKind, Result};

/// Starts a handover, after which this node goes on as a standby. `to` is an id or a peer address.
pub fn start_handover(node: &Node, to: Option<&str>) -> Result<()> {
    let mut view = node.view();
    let wanted = to.map(|name| find_member(&view, name)).transpose()?;
    let successors = view.successors();
    if !wanted.map_or(!successors.is_empty(), |it| successors.contains(&it)) {
        let who = to.map_or("no node can".to_owned(), |name| format!("{name} cannot"));
        let message =
            format!("{who} take over; the new primary must be a reachable, healthy standby");
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    view.wanted_successor = wanted;
    drop(view);
    node.run_on(0, |first| {
        let owned = first.clone();
        first.spawn(async move {
            // The reply goes out meanwhile.
            owned.host().sleep(owned.node.timing().retry()).await;
            hand_over(&owned).await;
            owned.node.shared.end_epoch("it was asked to hand over");
        });
    });
    Ok(())
}

/// Returns once no group has the member any more.
pub async fn remove(node: &Arc<Node>, name: &str) -> Result<()> {
    let id = {
        let mut view = node.view();
        let id = find_member(&view, name)?;
        check_removal(&view, node.id, id)?;
        view.removal = Some(id);
        id
    };
    let removed = node.ask(0, async move |first| {
        let node = &first.node;
        let is_removed = node.wait_until(|| node.view().members.get(id).is_none());
        within(first.host(), node.timing().stalled_commit(), is_removed).await
    });
    removed.await?.ok_or_else(|| {
        let message = format!("{name} is still being removed; see `tolva cluster status`");
        Error::new(ErrorKind::OutcomeUnknown, message)
    })
}

fn check_removal(view: &View, own_id: NodeId, id: NodeId) -> Result<()> {
    let refuse = |message: String| Err(Error::new(ErrorKind::Conflict, message));
    if id == own_id {
        return refuse("that node is the primary; run `tolva cluster handover` first".to_owned());
    }
    if (view.removal).is_some_and(|other| other != id && view.members.get(other).is_some()) {
        return refuse(
            "another node is being removed; wait until that removal has finished".to_owned(),
        );
    }
    let voters = view.voters().filter(|it| *it != id).count();
    let in_reach = 1 + view.reachable_voters().filter(|it| it.node != id).count();
    if in_reach <= voters / 2 {
        return refuse(format!(
            "only {in_reach} of the {voters} other voters would be reachable, which is not a \
             majority; restart or remove the unreachable nodes first"
        ));
    }
    Ok(())
}

fn find_member(view: &View, name: &str) -> Result<NodeId> {
    let is_named = |text: &str| text.eq_ignore_ascii_case(name.trim());
    let mut members = view.members.current.iter();
    let member = members.find(|it| is_named(&it.peer) || is_named(&it.id.to_string()));
    member.map(|it| it.id).ok_or_else(|| {
        let message = format!("no node has the id or the peer address {name:.80?}");
        Error::new(ErrorKind::NotFound, message)
    })
}
