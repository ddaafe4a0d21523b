//! Embeds every file under `kernels/`.

use std::{env, fs, io, path::Path};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=kernels");
    let mut entries = Vec::new();
    list(&env::current_dir()?.join("kernels"), "", &mut entries)?;
    entries.sort();
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("kernels.rs"), format!("&[{}]", entries.join(",\n")))
}

fn list(folder: &Path, prefix: &str, entries: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, name) = (entry.path(), format!("{prefix}{}", entry.file_name().display()));
        if path.is_dir() {
            list(&path, &format!("{name}/"), entries)?;
        } else if path.extension().is_some_and(|extension| extension == "cu" || extension == "cuh") {
            entries.push(format!("({name:?}, include_str!({path:?}))"));
        }
    }
    Ok(())
}
