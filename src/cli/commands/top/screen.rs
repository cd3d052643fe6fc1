//! The whole terminal, used for a live view and then restored.

use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};

use crate::Result;
use crate::cli::commands::serve::stop_signals;
use crate::cli::output::{escaped, write};

/// The alternate screen, with no cursor and no wrapping.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const HOME: &str = "\x1b[H";
const CLEAR_LINE: &str = "\x1b[2K";
const CLEAR_BELOW: &str = "\x1b[J";
const BOLD: &str = "\x1b[1m";
const PLAIN: &str = "\x1b[0m";

pub struct Screen {
    /// The terminal settings to restore, if the input is a terminal.
    keyboard: Option<Termios>,
    quit: flume::Receiver<()>,
}

impl Screen {
    pub fn enter() -> Result<Self> {
        let (by_signal, quit) = flume::bounded(1);
        let mut signals = stop_signals()?;
        let by_key = by_signal.clone();
        let keyboard = tcgetattr(io::stdin()).ok();
        thread::spawn(move || signals.forever().next().map(|_| by_signal.send(())));
        if let Some(mut unbuffered) = keyboard.clone() {
            unbuffered.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            tcsetattr(io::stdin(), OptionalActions::Now, &unbuffered).ok();
            let keys = || io::stdin().lock().bytes().map_while(Result::ok);
            thread::spawn(move || {
                keys()
                    .find(|key| key.eq_ignore_ascii_case(&b'q'))
                    .map(|_| by_key.send(()))
            });
        }
        let screen = Self { keyboard, quit };
        write(ENTER.as_bytes()).map(|_| screen)
    }

    /// Shows as much of `table` as fits, for `span`. Returns false once the user has quit.
    pub fn show(&self, title: &str, table: &str, span: Duration) -> Result<bool> {
        let height = tcgetwinsize(io::stdout()).map_or(0, |size| size.ws_row.into());
        let room = if height == 0 {
            usize::MAX
        } else {
            height.max(5) - 4
        };
        let (heading, rows) = table.split_once('\n').unwrap_or((table, ""));
        let mut lines = vec![
            escaped(title, &[]),
            String::new(),
            format!("{BOLD}{heading}{PLAIN}"),
        ];
        lines.extend(rows.lines().take(room).map(str::to_owned));
        lines.push(match rows.lines().count().saturating_sub(room) {
            0 => "q to quit".to_owned(),
            hidden => format!("and {hidden} more; q to quit"),
        });
        let frame = format!(
            "{HOME}{CLEAR_LINE}{}{CLEAR_BELOW}",
            lines.join(&format!("\n{CLEAR_LINE}"))
        );
        Ok(write(frame.as_bytes())? && self.quit.recv_timeout(span).is_err())
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        write(LEAVE.as_bytes()).ok();
        self.keyboard
            .as_ref()
            .and_then(|keyboard| tcsetattr(io::stdin(), OptionalActions::Now, keyboard).ok());
    }
}
