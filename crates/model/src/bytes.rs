//! Byte counts as people read them.

use std::fmt;

/// A number of bytes, shown in decimal units as the hub shows them: `19.5 GB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.0 as f64;
        out.pad(&match self.0 {
            ..1_000 => format!("{bytes} B"),
            1_000..999_500 => format!("{:.0} kB", bytes / 1e3),
            999_500..999_500_000 => format!("{:.0} MB", bytes / 1e6),
            _ => format!("{:.1} GB", bytes / 1e9),
        })
    }
}
