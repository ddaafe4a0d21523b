//! The places where NVRTC may be installed.

use std::{
    env, fs, iter,
    path::{Path, PathBuf},
    process::Command,
};

const PYTHON: &str = if cfg!(windows) { "python" } else { "python3" };

/// Each library to try, with the built-ins beside it: on the loader's path, in the usual folders, and last in
/// Python's packages, since asking Python takes time.
pub fn candidates(driver_major: i32) -> impl Iterator<Item = (PathBuf, Option<PathBuf>)> {
    let names = move || (12..=driver_major).rev().map(library_name);
    let folders = usual_folders().into_iter().chain(iter::once_with(python_folders).flatten());
    let in_folders = folders.flat_map(move |folder| {
        let present = names().map(|name| folder.join(name)).filter(|path| path.is_file());
        present.map(|path| (path, builtins_in(&folder))).collect::<Vec<_>>()
    });
    names().map(|name| (name.into(), None)).chain(in_folders)
}

/// The command that puts NVRTC where [`candidates`] looks. `--target` works where the system's Python is locked.
pub fn install_command(driver_major: i32) -> String {
    let package = if driver_major >= 13 { "nvidia-cuda-nvrtc==13.*" } else { "nvidia-cuda-nvrtc-cu12" };
    let target = own_folder().map(|folder| format!(" --target \"{}\"", folder.display())).unwrap_or_default();
    format!("{PYTHON} -m pip install{target} \"{package}\"")
}

fn library_name(major: i32) -> String {
    if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") }
}

fn own_folder() -> Option<PathBuf> {
    Some(dirs::cache_dir()?.join("calla").join("nvrtc"))
}

fn usual_folders() -> Vec<PathBuf> {
    let beside_binary = env::current_exe().ok().and_then(|binary| Some(binary.parent()?.to_owned()));
    let toolkits = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os).map(PathBuf::from);
    let toolkits = toolkits.chain(["/usr/local/cuda".into(), "/opt/cuda".into()]).filter(|root| root.is_absolute());
    beside_binary
        .into_iter()
        .chain(own_folder().iter().flat_map(|packages| wheel_folders(packages)))
        .chain(toolkits.flat_map(|root| ["lib64", "lib", "bin", "bin/x64"].map(|folder| root.join(folder))))
        .collect()
}

fn python_folders() -> Vec<PathBuf> {
    // `-I` keeps the working folder off Python's path, so that nothing there is imported or loaded.
    let script = "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep='\\n')";
    let listed = Command::new(PYTHON).args(["-I", "-c", script]).output().map(|output| output.stdout);
    let listed = String::from_utf8(listed.unwrap_or_default()).unwrap_or_default();
    listed.lines().map(Path::new).filter(|path| path.is_absolute()).flat_map(wheel_folders).collect()
}

fn wheel_folders(packages: &Path) -> [PathBuf; 4] {
    ["cu13/lib", "cu13/bin/x86_64", "cuda_nvrtc/lib", "cuda_nvrtc/bin"].map(|at| packages.join("nvidia").join(at))
}

fn builtins_in(folder: &Path) -> Option<PathBuf> {
    let is_builtins = |name: &str| name.starts_with("libnvrtc-builtins.so.") || name.starts_with("nvrtc-builtins64_");
    let mut entries = fs::read_dir(folder).ok()?.flatten();
    entries.find(|entry| entry.file_name().to_str().is_some_and(is_builtins)).map(|entry| entry.path())
}
