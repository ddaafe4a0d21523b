//! Files as text. A file's content says what it is, never its name.

mod docx;
mod office;
mod pdf;
mod plain;
mod xlsx;

use std::borrow::Cow;

/// The largest file that is read.
pub const MAX_FILE_BYTES: u64 = 256 << 20;
/// The most that is unpacked from a document, and the most text that it may give.
const MAX_UNPACKED_BYTES: usize = 256 << 20;
/// A small document may unpack to this much, and a larger one to [`MAX_RATIO`] times its size.
const ALWAYS_UNPACKED_BYTES: usize = 16 << 20;
const MAX_RATIO: usize = 200;

/// Why a file cannot be checked, and so may not leave.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    /// Over [`MAX_FILE_BYTES`].
    #[error("it is over 256 MiB\nUse a part of it.")]
    TooLarge,
    /// A bomb, or too large a document.
    #[error("it unpacks to over 256 MiB, or to over 200 times its size\nSave the part that matters as text or CSV.")]
    Expands,
    /// Some other format, or text in a mix of encodings.
    #[error("it is not text in one encoding, PDF, DOCX or XLSX\nSave it as one of those.")]
    Unknown,
    /// It needs a password, or is in Office's old format.
    #[error("it is encrypted, or in an old Office format\nSave it as PDF, DOCX or XLSX without a password.")]
    Locked,
    /// A scan.
    #[error("{0} has pictures in place of text\nRun it through text recognition (OCR) first.")]
    Pictures(String),
    /// Another file lies inside.
    #[error("it has another file embedded in it\nRemove that, or export the document as a plain PDF.")]
    Embedded,
    /// It breaks its format's rules, or uses a part of them that cannot be read.
    #[error("it cannot be read in full: {0}\nOpen it and save it again.")]
    Damaged(String),
}

/// The text of a file: plain text in the usual encodings, PDF, DOCX or XLSX. Only this may be sent, never the file.
pub fn extract(bytes: &[u8]) -> Result<Cow<'_, str>, Unreadable> {
    let mut budget = Budget((bytes.len().saturating_mul(MAX_RATIO)).clamp(ALWAYS_UNPACKED_BYTES, MAX_UNPACKED_BYTES));
    match bytes {
        _ if bytes.len() as u64 > MAX_FILE_BYTES => Err(Unreadable::TooLarge),
        _ if pdf::is_pdf(bytes) => pdf::text(bytes, &mut budget).map(Cow::from),
        [b'P', b'K', 3, 4, ..] => office::text(bytes, &mut budget).map(Cow::from),
        [0xd0, 0xcf, 0x11, 0xe0, ..] => Err(Unreadable::Locked),
        // RTF is ASCII, but its markup splits words and its pictures are hexadecimal.
        [b'{', b'\\', b'r', b't', b'f', ..] => Err(Unreadable::Unknown),
        _ => plain::text(bytes),
    }
}

/// The bytes that a document may still unpack to.
struct Budget(usize);

impl Budget {
    fn spend(&mut self, bytes: usize) -> Result<(), Unreadable> {
        self.0 = self.0.checked_sub(bytes).ok_or(Unreadable::Expands)?;
        Ok(())
    }
}

fn damaged(cause: impl ToString) -> Unreadable {
    Unreadable::Damaged(cause.to_string())
}
