//! NVIDIA's run-time compiler, which is not part of the driver.
#![allow(unsafe_code)]

mod search;

use std::{
    ffi::{CString, c_char, c_int, c_void},
    path::Path,
    ptr,
};

use calla_backend::{Error, Result};
use libloading::Library;

use super::sources::Module;

type Program = *mut c_void;
type Strings = *const *const c_char;
/// A pair of functions that give the size and then the bytes of one of a program's results.
type Getter = (unsafe extern "C" fn(Program, *mut usize) -> c_int, unsafe extern "C" fn(Program, *mut u8) -> c_int);

/// The library, loaded by its full path. cudarc would look for it by name alone.
pub struct Nvrtc {
    version: (c_int, c_int),
    create: unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    log: Getter,
    cubin: Getter,
    _libraries: Vec<Library>,
}

impl Nvrtc {
    /// The first NVRTC that knows a card of this `capability`, and whose output a driver for `driver_major` runs.
    pub fn find(driver_major: i32, capability: u32) -> Result<Self> {
        let oldest = oldest_version(capability);
        let suits = |nvrtc: &Self| nvrtc.version >= oldest && nvrtc.version.0 <= driver_major;
        let mut opened =
            search::candidates(driver_major).filter_map(|(at, builtins)| Self::open(&at, builtins.as_deref()));
        opened.find(suits).ok_or_else(|| Error::Unavailable {
            cause: format!(
                "the GPU needs NVIDIA's run-time compiler, NVRTC {}.{} or later, which was not found",
                oldest.0, oldest.1
            ),
            remedy: format!("Install it with `{}`.", search::install_command(driver_major)),
        })
    }

    fn open(path: &Path, builtins: Option<&Path>) -> Option<Self> {
        // SAFETY: these are NVIDIA's libraries, and the types are those of `nvrtc.h`. The functions are only called
        // while `_libraries` keeps them loaded.
        unsafe {
            // NVRTC opens its built-ins by name, which works from any folder only if they are loaded already.
            let builtins = builtins.and_then(|path| Library::new(path).ok());
            let library = Library::new(path).ok()?;
            let read_version: unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int =
                *library.get("nvrtcVersion").ok()?;
            let mut version = (0, 0);
            read_version(&mut version.0, &mut version.1);
            Some(Self {
                version,
                create: *library.get("nvrtcCreateProgram").ok()?,
                compile: *library.get("nvrtcCompileProgram").ok()?,
                destroy: *library.get("nvrtcDestroyProgram").ok()?,
                log: (*library.get("nvrtcGetProgramLogSize").ok()?, *library.get("nvrtcGetProgramLog").ok()?),
                cubin: (*library.get("nvrtcGetCUBINSize").ok()?, *library.get("nvrtcGetCUBIN").ok()?),
                _libraries: builtins.into_iter().chain([library]).collect(),
            })
        }
    }

    /// Tells this compiler's output from that of other versions.
    pub fn identity(&self) -> String {
        format!("NVRTC {}.{}", self.version.0, self.version.1)
    }

    /// The cubin and the compiler's log. A cubin, because a driver rejects PTX from a newer compiler.
    pub fn compile(&self, module: &Module<'_>, options: &[String]) -> Result<(Vec<u8>, String)> {
        let (_names, names) = c_strings(module.iter().map(|file| file.0));
        let (_texts, texts) = c_strings(module.iter().map(|file| file.1));
        let (_options, option_list) = c_strings(options.iter().map(String::as_str));
        let mut program = ptr::null_mut();
        // SAFETY: the strings outlive the calls, each list has the length given, and `read` sizes its buffer first.
        let (cubin, log) = unsafe {
            let headers = module.len() as c_int - 1;
            if (self.create)(&mut program, texts[0], names[0], headers, texts[1..].as_ptr(), names[1..].as_ptr()) != 0 {
                return Err(Error::Failed(format!("{} could not start", self.identity())));
            }
            let compiled = (self.compile)(program, options.len() as c_int, option_list.as_ptr()) == 0;
            let read = |(size_of, fill): Getter| {
                let mut size = 0;
                (size_of(program, &mut size) == 0).then_some(())?;
                let mut bytes = vec![0; size];
                (fill(program, bytes.as_mut_ptr()) == 0).then_some(bytes)
            };
            let results = (compiled.then(|| read(self.cubin)).flatten(), read(self.log).unwrap_or_default());
            (self.destroy)(&mut program);
            results
        };
        let log = String::from_utf8_lossy(&log).trim_end_matches(['\0', '\n']).to_owned();
        let failed = || Error::Unavailable {
            cause: format!("{} could not compile {} with {}:\n{log}", self.identity(), module[0].0, options.join(" ")),
            remedy: "If the card is newer than this NVRTC, install a newer one. Meanwhile use `--device cpu`.".into(),
        };
        Ok((cubin.ok_or_else(failed)?, log))
    }
}

/// 12.1 brought the saturating conversion to f16, and later versions brought each newer card.
fn oldest_version(capability: u32) -> (c_int, c_int) {
    match capability {
        ..100 => (12, 1),
        100 | 101 | 120 => (12, 8),
        _ => (12, 9),
    }
}

/// The strings, and a list of pointers that is valid while they live.
fn c_strings<'a>(texts: impl Iterator<Item = &'a str>) -> (Vec<CString>, Vec<*const c_char>) {
    let owned: Vec<_> = texts.map(|text| CString::new(text.replace('\0', "")).unwrap_or_default()).collect();
    let pointers = owned.iter().map(|text| text.as_ptr()).collect();
    (owned, pointers)
}
