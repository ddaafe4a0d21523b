//! The kernels' text: embedded, or from `CALLA_KERNEL_DIR`.

use std::{borrow::Cow, env, fs, io, path::Path};

use calla_backend::{Error, Result};

const EMBEDDED: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

/// Every file under `kernels/`, by its path there.
pub struct Sources(Vec<(&'static str, Cow<'static, str>)>);

/// A file, then each header that it includes. A header's name is its path under `kernels/`.
pub type Module<'a> = Vec<(&'a str, &'a str)>;

impl Sources {
    /// The embedded files, with those that `CALLA_KERNEL_DIR` has in their place.
    pub fn find() -> Result<Self> {
        let folder = env::var_os("CALLA_KERNEL_DIR");
        let text = |name: &str, embedded| match folder.as_ref().map(|at| fs::read_to_string(Path::new(at).join(name))) {
            Some(Ok(text)) => Ok(Cow::Owned(text)),
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => Err(Error::Unavailable {
                cause: format!("cannot read {name} in CALLA_KERNEL_DIR: {error}"),
                remedy: "Unset the variable to use the built-in kernels.".into(),
            }),
            _ => Ok(Cow::Borrowed(embedded)),
        };
        EMBEDDED.iter().map(|&(name, embedded)| Ok((name, text(name, embedded)?))).collect::<Result<_>>().map(Self)
    }

    /// `file` and only the headers that it reaches, so that editing one kernel leaves the others cached.
    pub fn module(&self, file: &str) -> Module<'_> {
        let named = |wanted: &str| self.0.iter().find(|(name, _)| *name == wanted).map(|(name, text)| (*name, &**text));
        let mut module = vec![named(file).unwrap_or_else(|| panic!("no kernel file is named {file}"))];
        let mut scanned = 0;
        while let Some(&(_, text)) = module.get(scanned) {
            let includes = text.lines().filter_map(|line| line.trim().strip_prefix("#include \"")?.split('"').next());
            for header in includes.filter_map(named) {
                if module.iter().all(|(name, _)| *name != header.0) {
                    module.push(header);
                }
            }
            scanned += 1;
        }
        module
    }
}
