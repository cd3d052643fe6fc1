//! The confirmation prompt before a destructive action. It appears only on a terminal, and lists
//! everything that would be removed.

use std::io::{self, IsTerminal, Write};

use super::{counted, escaped};
use crate::broker::Preview;
use crate::{Error, ErrorKind, Result};

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask for confirmation. The command only asks when standard input is a terminal
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    pub fn is_needed(&self) -> bool {
        !self.yes && io::stdin().is_terminal()
    }

    pub fn ask(&self, question: &str) -> Result<()> {
        if !self.is_needed() {
            return Ok(());
        }
        write!(io::stderr(), "{}? [y/N] ", escaped(question, &['\n'])).ok();
        match io::stdin()
            .lines()
            .next()
            .and_then(Result::ok)
            .unwrap_or_default()
            .trim()
            .to_lowercase()
            .as_str()
        {
            "y" | "yes" => Ok(()),
            _ => Err(Error::new(
                ErrorKind::Closed,
                "cancelled; nothing was changed",
            )),
        }
    }

    /// Says what would be removed, and then asks. `noun` names the main thing that goes.
    pub fn ask_about(&self, preview: &Preview, noun: Removed, question: &str) -> Result<()> {
        self.ask(&format!(
            "{}\n{question}",
            describe(preview, noun).join("\n")
        ))
    }
}

/// The main thing that an action removes. Its count is shown even if it is 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Removed {
    Messages,
    DeadLetters,
    Bindings,
}

fn describe(preview: &Preview, removed: Removed) -> Vec<String> {
    let counts = [
        (
            preview.messages,
            if removed == Removed::DeadLetters {
                "dead letter"
            } else {
                "message"
            },
            removed != Removed::Bindings,
        ),
        (preview.prepared_messages, "prepared message", false),
        (preview.groups, "group", false),
        (preview.schemas, "schema version", false),
        (preview.bindings, "binding", removed == Removed::Bindings),
        (preview.exchanges, "auto-delete exchange", false),
    ];
    let shown = counts
        .into_iter()
        .filter(|(count, _, is_main)| *count > 0 || *is_main);
    let items = Vec::from_iter(shown.map(|(count, noun, _)| counted(count, noun)));
    let about = if preview.is_estimate { "about " } else { "" };
    let mut lines = Vec::new();
    if preview.messages > 0 || preview.compactable_messages == 0 {
        lines.push(format!("This removes {about}{}.", items.join(", ")));
    }
    for loss in &preview.unsettled {
        lines.push(format!(
            "Group {:?} loses {}.",
            loss.group,
            counted(loss.messages, "unsettled message")
        ));
    }
    if preview.compactable_messages > 0 {
        lines.push(format!(
            "Compaction will go through {}, and keep only the latest one for each key.",
            counted(preview.compactable_messages, "message")
        ));
    }
    if preview.orphaned_dead_letters > 0 {
        let letters = counted(preview.orphaned_dead_letters, "dead letter");
        lines.push(format!(
            "{letters} will stay in the dead-letter queue, but can no longer be replayed."
        ));
    }
    lines
}
