//! The record of a pulled model's files, and their checksums.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
};

use serde::{Deserialize, Serialize};
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::{StoreError, error::At};

const FILE_NAME: &str = "calla-manifest.json";
const VERSION: u64 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Manifest {
    version: u64,
    repository: String,
    /// The hub's commit.
    revision: String,
    pub files: Vec<Entry>,
}

/// One file of a model.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub name: String,
    pub bytes: u64,
    #[serde(flatten)]
    pub checksum: Checksum,
}

/// In hex. The hub lists a SHA-256 for large files, and only Git's id for the others.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Checksum {
    Sha256(String),
    GitSha1(String),
}

impl Manifest {
    pub fn new(repository: String, revision: String, files: Vec<Entry>) -> Self {
        Self { version: VERSION, repository, revision, files }
    }

    /// `None` if `folder` has none that can be read.
    pub fn read(folder: &Path) -> Result<Option<Self>, StoreError> {
        let path = folder.join(FILE_NAME);
        let json = calla_model::read_text(&path).ok().and_then(|text| serde_json::from_str(&text).ok());
        let json: serde_json::Value = json.unwrap_or_default();
        match json["version"].as_u64() {
            Some(version) if version > VERSION => Err(StoreError::NewerManifest { path, version }),
            _ => Ok(serde_json::from_value(json).ok()),
        }
    }

    pub fn write(&self, folder: &Path) -> Result<(), StoreError> {
        let path = folder.join(FILE_NAME);
        let write = || {
            let mut file = File::create(&path)?;
            file.write_all(&serde_json::to_vec_pretty(self)?)?;
            file.sync_all()
        };
        write().at(&path)
    }
}

impl Entry {
    pub fn hex(&self) -> &str {
        let (Checksum::Sha256(hex) | Checksum::GitSha1(hex)) = &self.checksum;
        hex
    }

    pub fn hasher(&self) -> Hasher {
        match self.checksum {
            Checksum::Sha256(_) => Hasher::Sha256(Sha256::new()),
            Checksum::GitSha1(_) => Hasher::Sha1(Sha1::new_with_prefix(format!("blob {}\0", self.bytes))),
        }
    }

    pub fn has_its_size_in(&self, folder: &Path) -> bool {
        fs::metadata(folder.join(&self.name)).is_ok_and(|file| file.is_file() && file.len() == self.bytes)
    }

    /// Reads the whole file, telling `progress` how far it has come.
    pub fn is_intact_in(&self, folder: &Path, progress: &mut dyn FnMut(u64)) -> bool {
        let mut hasher = self.hasher();
        self.has_its_size_in(folder)
            && File::open(folder.join(&self.name)).and_then(|file| hasher.update_from(file, progress)).is_ok()
            && hasher.finish() == self.hex()
    }
}

pub(crate) enum Hasher {
    Sha256(Sha256),
    Sha1(Sha1),
}

impl Hasher {
    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Sha256(hasher) => hasher.update(bytes),
            Self::Sha1(hasher) => hasher.update(bytes),
        }
    }

    /// Takes in all of `reader`, and returns how many bytes that was.
    pub fn update_from(&mut self, mut reader: impl Read, progress: &mut dyn FnMut(u64)) -> io::Result<u64> {
        let (mut buffer, mut done) = (vec![0; 1 << 20], 0);
        while let count @ 1.. = reader.read(&mut buffer)? {
            self.update(&buffer[..count]);
            done += count as u64;
            progress(done);
        }
        Ok(done)
    }

    pub fn finish(self) -> String {
        match self {
            Self::Sha256(hasher) => format!("{:x}", hasher.finalize()),
            Self::Sha1(hasher) => format!("{:x}", hasher.finalize()),
        }
    }
}
