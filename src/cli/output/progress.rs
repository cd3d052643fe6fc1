//! Progress bars, for work that is measured in bytes or in messages.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::Progress;

pub fn bar(doing: &'static str) -> impl FnMut(Progress) {
    let bar = with_amounts(doing.to_owned(), "{bytes} of {total_bytes}");
    move |progress| {
        bar.set_length(progress.total_bytes);
        bar.set_position(progress.done_bytes);
    }
}

/// The same for messages. Its position counts even if it is not drawn.
pub fn counter(doing: String, total: Option<u64>) -> ProgressBar {
    let bar = with_amounts(doing, "{human_pos} of {human_len}");
    bar.set_length(total.unwrap_or(0));
    bar
}

/// Draws on standard error, if that is a terminal, and clears the bar when it is dropped.
fn with_amounts(doing: String, amounts: &str) -> ProgressBar {
    let template = format!("{{prefix}} {{bar:40}} {amounts}, {{eta}} left");
    let style = ProgressStyle::with_template(&template).expect("the template is valid");
    ProgressBar::no_length()
        .with_style(style)
        .with_prefix(doing)
        .with_finish(ProgressFinish::AndClear)
}
