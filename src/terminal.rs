//! Writing to a terminal or a pipe that may close at any time.

use std::io;

/// `eprintln!`, without its panic when standard error is closed.
macro_rules! note {
    ($($arguments:tt)*) => {{
        use std::io::Write as _;
        let _ = writeln!(std::io::stderr(), $($arguments)*);
    }};
}
pub(crate) use note;

/// The user pressed Ctrl-C, which needs no message.
#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Whether the reader of standard output has left, as `head` does. That is no failure.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Makes text from a model or a file safe to show: control characters become visible signs, so that no escape
/// sequence can move the cursor, retitle the window or write to the clipboard.
pub fn printable(text: &str) -> String {
    let visible = |character: char| match character {
        '\n' | '\t' => Some(character),
        '\r' => None,
        '\0'..' ' => char::from_u32(0x2400 + u32::from(character)),
        _ if character.is_control() => Some(char::REPLACEMENT_CHARACTER),
        _ => Some(character),
    };
    text.chars().filter_map(visible).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_are_shown_and_not_obeyed() {
        assert_eq!(printable("a\x1b]52;c;eA==\x07b\u{9b}2J\x7f"), "a␛]52;c;eA==␇b\u{fffd}2J\u{fffd}");
        assert_eq!(printable("é\tone\r\ntwo 🙂"), "é\tone\ntwo 🙂");
    }
}
