//! Text that arrives through a pipe.

use std::{
    io::{self, Read},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::{Context, ensure};
use calla_model::decode_text;

use crate::terminal::note;

/// Far more than any context holds.
const LIMIT_MIB: usize = 32;
/// A caller may leave standard input open by accident, and the wait must not look like a hang.
const PATIENCE: Duration = Duration::from_secs(3);

pub fn read_pipe() -> anyhow::Result<String> {
    let (reading, done) = mpsc::channel::<()>();
    thread::spawn(move || {
        if done.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            note!("Waiting for the end of standard input. To run without it, add `< /dev/null`.");
        }
    });
    let text = read(io::stdin());
    drop(reading);
    text
}

/// The same text whatever its byte-order mark, encoding and line ends, with no line end after the last line.
fn read(source: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    source.take((LIMIT_MIB << 20) as u64 + 1).read_to_end(&mut bytes).context("cannot read standard input")?;
    ensure!(bytes.len() <= LIMIT_MIB << 20, "the piped input is over {LIMIT_MIB} MiB\nPipe in a part of it.");
    let text = decode_text(bytes).filter(|text| !text.contains('\0')).context(
        "the piped input is neither UTF-8 nor UTF-16 text\n\
         Convert it first, for example with `iconv -f windows-1252 -t utf-8`.",
    )?;
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").trim_end_matches('\n').to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_the_same_however_it_was_saved() {
        let windows = "\u{feff}café 🙂\r\n  two\r\n";
        let little: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big: Vec<u8> = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        for bytes in [windows.as_bytes(), &little, &little[2..], &big, "café 🙂\r  two".as_bytes()] {
            assert_eq!(read(bytes).unwrap(), "café 🙂\n  two");
        }
    }

    #[test]
    fn other_encodings_and_binary_files_are_refused() {
        for bytes in [&b"caf\xe9"[..], b"\x7fELF\0\0", b"\xff\xfe\0\0a\0\0\0"] {
            assert!(read(bytes).unwrap_err().to_string().contains("neither UTF-8 nor UTF-16"), "{bytes:?}");
        }
    }

    #[test]
    fn endless_input_is_refused() {
        assert!(read(io::repeat(b'y')).unwrap_err().to_string().contains("over 32 MiB"));
    }
}
