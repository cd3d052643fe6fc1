//! Progress bars, for work that is measured in bytes or in messages.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::Progress;

/// Draws on standard error, if that is a terminal, and clears the bar when it is dropped.
pub fn bar(doing: &'static str) -> impl FnMut(Progress) {
    let template = "{prefix} {bar:40} {bytes} of {total_bytes}, {eta} left";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    let bar = ProgressBar::no_length()
        .with_style(style)
        .with_prefix(doing)
        .with_finish(ProgressFinish::AndClear);
    move |progress| {
        bar.set_length(progress.total_bytes);
        bar.set_position(progress.done_bytes);
    }
}

/// The same for messages. Its position counts even if it is not drawn.
pub fn counter(doing: String, total: Option<u64>) -> ProgressBar {
    let template = "{prefix} {bar:40} {human_pos} of {human_len}, {eta} left";
    let style = ProgressStyle::with_template(template).expect("the template is valid");
    ProgressBar::new(total.unwrap_or(0))
        .with_style(style)
        .with_prefix(doing)
        .with_finish(ProgressFinish::AndClear)
}
