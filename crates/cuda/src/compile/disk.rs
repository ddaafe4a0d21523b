//! Compiled kernels, kept between runs. An entry is a SHA-256 of the cubin and then the cubin; a bad one is a miss.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process,
    sync::atomic::{AtomicUsize, Ordering},
};

use calla_backend::Result;
use sha2::{Digest, Sha256};

use super::{Nvrtc, sources::Module};

/// Names the entries' format.
const FOLDER: &str = "kernels-v1";

/// The cubin of `module`, from the cache if it is there.
pub fn cubin(nvrtc: &Nvrtc, module: &Module<'_>, options: &[String]) -> Result<Vec<u8>> {
    let mut key = Sha256::new_with_prefix(nvrtc.identity());
    for part in options.iter().map(String::as_str).chain(module.iter().flat_map(|&(name, text)| [name, text])) {
        key.update([0]);
        key.update(part);
    }
    let path = folder().map(|folder| folder.join(format!("{:x}", key.finalize())));
    if let Some(cubin) = path.as_deref().and_then(read) {
        return Ok(cubin);
    }
    let (cubin, _) = nvrtc.compile(module, options)?;
    // A cache that cannot be written costs only time.
    let _ = path.map(|path| write(&path, &cubin));
    Ok(cubin)
}

fn folder() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("calla").join(FOLDER))
}

fn read(path: &Path) -> Option<Vec<u8>> {
    let entry = fs::read(path).ok()?;
    let (digest, cubin) = entry.split_first_chunk::<32>()?;
    (Sha256::digest(cubin)[..] == digest[..]).then(|| cubin.to_vec())
}

fn write(path: &Path, cubin: &[u8]) -> io::Result<()> {
    static WRITES: AtomicUsize = AtomicUsize::new(0);
    let partial = path.with_extension(format!("{}-{}", process::id(), WRITES.fetch_add(1, Ordering::Relaxed)));
    fs::create_dir_all(path.parent().expect("entries are in a folder"))?;
    fs::write(&partial, [&Sha256::digest(cubin)[..], cubin].concat())
        .and_then(|()| fs::rename(&partial, path))
        .inspect_err(|_| _ = fs::remove_file(&partial))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_entry_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new folder").join("entry");
        write(&path, b"machine code").unwrap();
        assert_eq!(read(&path).as_deref(), Some(&b"machine code"[..]));

        let whole = fs::read(&path).unwrap();
        for at in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[at] ^= 1;
            for damaged in [&flipped[..], &whole[..at]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(read(&path), None, "damage at byte {at}");
            }
        }
    }
}
