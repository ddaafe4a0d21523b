//! Thin owners of the CUDA driver's objects. Every call into the driver is under this module.
#![allow(unsafe_code)]

mod launch;
mod memory;
mod stream;
mod timing;

use std::{ffi::CStr, mem::MaybeUninit, ptr, sync::Arc};

use calla_backend::{Bytes, Error, Result};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
pub use launch::{Arg, Function, Graph};
pub use memory::{Arena, Buffer, Pinned, Ptr};
pub use stream::{Event, Stream};
pub use timing::{Cost, Timings};

use crate::card::Card;

/// The driver version, as `1000 * major + 10 * minor`, that brought `cuLaunchKernelEx`'s attributes.
const OLDEST_DRIVER: i32 = 12_000;
const OLDEST_CAPABILITY: u32 = 80;

/// The primary context of the first visible GPU.
pub struct Context {
    device: sys::CUdevice,
    handle: Handle<sys::CUctx_st>,
    /// The card's marketing name.
    pub name: String,
    /// The newest CUDA major version that the driver runs.
    pub driver_major: i32,
    /// The card's limits.
    pub card: Card,
}

impl Context {
    /// Loads the driver, or says what is missing.
    pub fn open() -> Result<Arc<Self>> {
        let unavailable = |cause: String, remedy: &str| Error::Unavailable { cause, remedy: remedy.to_owned() };
        let install = "If this machine has an NVIDIA GPU, install its driver, of series 525 or later.";
        // SAFETY: loading the driver's library runs only its own initialisers.
        if !unsafe { sys::is_culib_present() } {
            return Err(unavailable("no NVIDIA driver was found".into(), install));
        }
        // SAFETY: each call writes one value through the pointer that `output` gives it.
        let (version, device) = unsafe {
            let version = output("reading the driver's version", |out| sys::cuDriverGetVersion(out))?;
            if version < OLDEST_DRIVER {
                return Err(unavailable("the NVIDIA driver is older than CUDA 12".into(), install));
            }
            if let Some(cause) = describe(sys::cuInit(0)) {
                let remedy = "Check that `nvidia-smi` shows the card, and that CUDA_VISIBLE_DEVICES does not hide it.";
                return Err(unavailable(format!("the NVIDIA driver found no usable GPU: {cause}"), remedy));
            }
            (version, output("finding the GPU", |out| sys::cuDeviceGet(out, 0))?)
        };
        let (name, card) = identify(device)?;
        if card.capability < OLDEST_CAPABILITY {
            let cause = format!("{name} is sm_{}, and the CUDA kernels need sm_80 or later", card.capability);
            return Err(unavailable(cause, "Use `--device cpu`."));
        }
        // SAFETY: the call writes one handle.
        let handle = unsafe { output("starting the GPU", |out| sys::cuDevicePrimaryCtxRetain(out, device))? };
        Ok(Arc::new(Self { device, handle: Handle(handle), name, driver_major: version / 1000, card }))
    }

    /// Makes this the calling thread's context, which every other call needs.
    pub fn enter(&self) -> Result<()> {
        // SAFETY: the context lives as long as `self`.
        check("entering the context", unsafe { sys::cuCtxSetCurrent(self.handle.0) })
    }

    /// The device memory that no process uses.
    pub fn free_memory(&self) -> Result<Bytes> {
        self.enter()?;
        let mut total = 0;
        // SAFETY: the call writes two sizes.
        let free = unsafe { output("reading the free memory", |out| sys::cuMemGetInfo_v2(out, &mut total))? };
        Ok(Bytes(free as u64))
    }

    /// Runs a destructor of the driver's. If the device has failed there is nothing left to free.
    fn release(&self, destroy: impl FnOnce() -> CUresult) {
        if self.enter().is_ok() {
            let _ = destroy();
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every object of the context holds an `Arc` of it, so none is left.
        let _ = unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
    }
}

fn identify(device: sys::CUdevice) -> Result<(String, Card)> {
    // SAFETY: the call writes one integer.
    let attribute = |which| unsafe { output("querying the GPU", |out| sys::cuDeviceGetAttribute(out, which, device)) };
    let capability = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
        + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let card = Card::new(
        capability as u32,
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
        attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
    );
    let mut name = [0u8; 256];
    // SAFETY: the call writes at most the length given, which leaves the last zero in place.
    check("naming the GPU", unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device) })?;
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned();
    Ok((name, card.with_environment()))
}

/// An opaque object of the driver's.
struct Handle<T>(*mut T);

// SAFETY: the driver's handles may be used from any thread that has entered their context.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: the driver does its own locking.
unsafe impl<T> Sync for Handle<T> {}

/// The driver's words for a failure.
fn describe(result: CUresult) -> Option<String> {
    (result != CUresult::CUDA_SUCCESS).then(|| {
        let mut text = ptr::null();
        // SAFETY: on success the call points `text` at a static C string.
        unsafe {
            match sys::cuGetErrorString(result, &mut text) {
                CUresult::CUDA_SUCCESS => CStr::from_ptr(text).to_string_lossy().into_owned(),
                _ => format!("error {}", result as u32),
            }
        }
    })
}

fn check(doing: &str, result: CUresult) -> Result<()> {
    describe(result).map_or(Ok(()), |cause| Err(Error::Failed(format!("{cause} while {doing}"))))
}

/// The value that a driver call gives through a pointer.
///
/// # Safety
/// `call` must write a whole `T` when it succeeds.
unsafe fn output<T>(doing: &str, call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = MaybeUninit::uninit();
    check(doing, call(value.as_mut_ptr()))?;
    // SAFETY: the caller's promise.
    Ok(unsafe { value.assume_init() })
}
