//! The files that the local model may see: the attachments, and what lies inside the granted folders.
//!
//! Every path is opened relative to its grant by `cap-std`, which lets neither `..` nor a link lead out of it.

#[cfg(test)]
mod tests;
mod walk;
mod write;

use std::borrow::Cow;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use cap_std::fs::Dir;

use crate::turn::Attached;
use crate::{Event, User};

const FILE_BYTES: u64 = 32 << 20;
const PATH_BYTES: usize = 4096;

/// Why a path cannot be used. The models are told, so it names no path and does not tell what exists outside a grant.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("it is outside the granted folders")]
    Outside,
    #[error("there is no such file")]
    Missing,
    #[error("it is not a plain file")]
    NotAFile,
    #[error("it is larger than {} MiB", .0 >> 20)]
    TooLarge(u64),
    #[error("it is not plain UTF-8 text, so it cannot be replaced")]
    NotText,
    #[error("the user did not approve")]
    Unapproved,
    #[error("it changed while the user was asked")]
    Changed,
    #[error("{0}")]
    Unreadable(#[from] calla_gate::Unreadable),
    #[error("{0}")]
    System(io::ErrorKind),
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Missing,
            // cap-std's own refusal.
            io::ErrorKind::PermissionDenied if error.raw_os_error().is_none() => Self::Outside,
            kind => Self::System(kind),
        }
    }
}

pub struct Files<'a> {
    attached: &'a [Attached],
    grants: Vec<Grant>,
    user: &'a dyn User,
}

struct Grant {
    /// Starts the names of its files, where there are several grants.
    label: String,
    root: PathBuf,
    dir: Dir,
    /// calla's own folder, if it lies in this one. It holds the key, the grants and the ledger.
    home: Option<PathBuf>,
}

impl<'a> Files<'a> {
    pub fn open(attached: &'a [Attached], folders: &[PathBuf], home: &Path, user: &'a dyn User) -> Self {
        let (mut grants, home) = (Vec::<Grant>::new(), resolved(home));
        for root in folders {
            let name = root.file_name().map_or("root".into(), |name| name.to_string_lossy());
            let is_taken = grants.iter().any(|grant| grant.label == name);
            let label = if is_taken { format!("{name}-{}", grants.len() + 1) } else { name.into() };
            let root = resolved(root);
            match Dir::open_ambient_dir(&root, cap_std::ambient_authority()) {
                Ok(dir) => grants.push(Grant { label, dir, home: home.starts_with(&root).then(|| home.clone()), root }),
                Err(error) => {
                    user.tell(Event::Notice { text: format!("The granted folder {label} cannot be opened: {error}") })
                }
            }
        }
        Self { attached, grants, user }
    }

    pub fn is_empty(&self) -> bool {
        self.attached.is_empty() && self.grants.is_empty()
    }

    pub fn has_folders(&self) -> bool {
        !self.grants.is_empty()
    }

    pub fn can_write(&self) -> bool {
        self.has_folders() && self.user.can_answer()
    }

    pub fn attachments(&self) -> &[Attached] {
        self.attached
    }

    /// A sentence on how paths are written, or nothing.
    pub fn describe(&self) -> String {
        let labels: Vec<_> = self.grants.iter().map(|grant| &grant.label).collect();
        match labels[..] {
            [] => String::new(),
            [_] => "Paths are relative to the granted folder.".into(),
            _ => format!("Each path starts with the name of a granted folder: {}.", serde_json::json!(labels)),
        }
    }

    /// The text of an attachment or a granted file.
    pub fn read(&self, name: &str) -> Result<Cow<'a, str>, Refusal> {
        if let Some(file) = self.attached.iter().find(|file| file.name == name) {
            return Ok(Cow::Borrowed(&file.text));
        }
        let (grant, path) = self.locate(name)?;
        Ok(calla_gate::extract(&grant.read(&path, FILE_BYTES)?)?.into_owned().into())
    }

    /// The grant that `name` means, and the path within it.
    fn locate(&self, name: &str) -> Result<(&Grant, PathBuf), Refusal> {
        if name.len() > PATH_BYTES || name.contains(char::is_control) || self.grants.is_empty() {
            return Err(Refusal::Missing);
        }
        let path = Path::new(name);
        let in_full = self.grants.iter().find_map(|grant| Some((grant, path.strip_prefix(&grant.root).ok()?)));
        let path = path.strip_prefix(".").unwrap_or(path);
        let found = match &self.grants[..] {
            _ if in_full.is_some() => in_full,
            [only] if only.dir.exists(&only.label) => Some((only, path)),
            [only] => Some((only, path.strip_prefix(&only.label).unwrap_or(path))),
            all => all
                .iter()
                .find_map(|grant| Some((grant, path.strip_prefix(&grant.label).ok()?)))
                .or_else(|| all.iter().find(|grant| grant.dir.exists(path)).map(|grant| (grant, path))),
        };
        let (grant, path) = found.ok_or(Refusal::Missing)?;
        let is_relative = path.components().all(|part| !matches!(part, Component::Prefix(_) | Component::RootDir));
        if !is_relative || grant.hides(path) {
            return Err(Refusal::Outside);
        }
        Ok((grant, Path::new(".").join(path)))
    }
}

impl Grant {
    fn hides(&self, path: &Path) -> bool {
        self.home.as_ref().is_some_and(|home| resolved(&self.root.join(path)).starts_with(home))
    }

    fn read(&self, path: &Path, limit: u64) -> Result<Vec<u8>, Refusal> {
        // Opening a pipe would wait for its writer.
        match self.dir.metadata(path)? {
            metadata if !metadata.is_file() => return Err(Refusal::NotAFile),
            metadata if metadata.len() > limit => return Err(Refusal::TooLarge(limit)),
            _ => {}
        }
        let mut bytes = Vec::new();
        self.dir.open(path)?.take(limit + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > limit { Err(Refusal::TooLarge(limit)) } else { Ok(bytes) }
    }
}

/// `path` with the links resolved in as much of it as exists.
fn resolved(path: &Path) -> PathBuf {
    let known = |start: &Path| {
        Some(start.canonicalize().ok()?.components().chain(path.strip_prefix(start).ok()?.components()).collect())
    };
    path.ancestors().find_map(known).unwrap_or_else(|| path.into())
}
