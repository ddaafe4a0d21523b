//! Loading kernels and launching them, alone or as a graph.

use std::{
    ffi::{CString, c_void},
    mem, ptr,
    sync::Arc,
};

use calla_backend::Result;
use cudarc::driver::sys::{self, CUfunction_attribute as Attribute};

use super::{Context, Cost, Handle, Ptr, Stream, check, output};
use crate::compile::Kernel;

const MOST_ARGUMENTS: usize = 24;

/// A value whose bytes are a kernel's parameter. A struct must be `repr(C)` and match its twin in the kernel.
pub trait Arg {}

impl Arg for Ptr {}
impl Arg for i32 {}
impl Arg for u32 {}
impl Arg for u64 {}
impl Arg for f32 {}

/// A compiled kernel, loaded on the device.
pub struct Function {
    context: Arc<Context>,
    module: Handle<sys::CUmod_st>,
    handle: Handle<sys::CUfunc_st>,
}

impl Function {
    /// Loads `entry` from a cubin, and lets it have `shared_bytes` of dynamic shared memory.
    pub fn load(context: &Arc<Context>, cubin: &[u8], entry: &str, shared_bytes: usize) -> Result<Self> {
        let doing = format!("loading the kernel {entry}");
        let name = CString::new(entry).expect("kernel names have no zero byte");
        // SAFETY: `cubin` is NVRTC's whole output, and the call writes one handle.
        let module = unsafe { output(&doing, |out| sys::cuModuleLoadData(out, cubin.as_ptr().cast()))? };
        let mut loaded = Self { context: Arc::clone(context), module: Handle(module), handle: Handle(ptr::null_mut()) };
        // SAFETY: the module is alive, and the call writes one handle.
        check(&doing, unsafe { sys::cuModuleGetFunction(&mut loaded.handle.0, module, name.as_ptr()) })?;
        // Kernels can share a processor only if they agree on its split between shared memory and L1.
        for (attribute, value) in [
            (Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes as i32),
            (Attribute::CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, 100),
        ] {
            // SAFETY: the function is alive.
            check(&doing, unsafe { sys::cuFuncSetAttribute(loaded.handle.0, attribute, value) })?;
        }
        Ok(loaded)
    }
}

impl Drop for Function {
    fn drop(&mut self) {
        // SAFETY: the module is ours, and its owner drops the stream and the graphs that use it first.
        self.context.release(|| unsafe { sys::cuModuleUnload(self.module.0) });
    }
}

impl Stream {
    /// Queues a kernel over `grid` blocks.
    pub fn launch(&self, kernel: &Kernel, grid: [usize; 3], args: &[&dyn Arg], cost: Cost) -> Result<()> {
        self.timed(kernel.label(), cost, || self.launch_untimed(kernel, grid, args, false))
    }

    /// The same for a kernel that calls `await_previous_kernel`, which starts early on a card that can.
    pub fn launch_overlapping(&self, kernel: &Kernel, grid: [usize; 3], args: &[&dyn Arg], cost: Cost) -> Result<()> {
        let overlap = self.context.card.overlaps_kernels();
        self.timed(kernel.label(), cost, || self.launch_untimed(kernel, grid, args, overlap))
    }

    /// Queues a kernel outside the profile. With `overlap` it may start before the one before it has ended, so
    /// it must call `await_previous_kernel`.
    pub fn launch_untimed(&self, kernel: &Kernel, grid: [usize; 3], args: &[&dyn Arg], overlap: bool) -> Result<()> {
        let mut pointers = [ptr::null_mut::<c_void>(); MOST_ARGUMENTS];
        for (pointer, &arg) in pointers[..args.len()].iter_mut().zip(args) {
            *pointer = ptr::from_ref(arg).cast_mut().cast();
        }
        let mut attribute = sys::CUlaunchAttribute {
            id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
            pad: [0; 4],
            // SAFETY: the union is plain data.
            value: unsafe { mem::zeroed() },
        };
        attribute.value.programmaticStreamSerializationAllowed = 1;
        let config = sys::CUlaunchConfig {
            gridDimX: grid[0] as u32,
            gridDimY: grid[1] as u32,
            gridDimZ: grid[2] as u32,
            blockDimX: kernel.threads() as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: kernel.shared_bytes() as u32,
            hStream: self.handle.0,
            attrs: &mut attribute,
            numAttrs: u32::from(overlap),
        };
        let function = kernel.function().handle.0;
        // SAFETY: the driver copies each argument before it returns. That they match the kernel's parameters is
        // the launcher's duty, and the conformance suite runs every launcher.
        let result = unsafe { sys::cuLaunchKernelEx(&config, function, pointers.as_mut_ptr(), ptr::null_mut()) };
        check(kernel.label(), result)
    }

    /// Records what `queue` launches on this stream, without running it.
    pub fn capture(&self, queue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let (doing, stream) = ("building a graph", self.handle.0);
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is alive, each call writes one handle, and the template outlives its instantiation.
        let handle = unsafe {
            check(doing, sys::cuStreamBeginCapture_v2(stream, mode))?;
            let queued = queue();
            let template = match output(doing, |out| sys::cuStreamEndCapture(stream, out)) {
                Ok(template) => template,
                Err(error) => return queued.and(Err(error)),
            };
            let handle = queued.and_then(|()| output(doing, |out| sys::cuGraphInstantiateWithFlags(out, template, 0)));
            let _ = sys::cuGraphDestroy(template);
            handle?
        };
        Ok(Graph { context: Arc::clone(&self.context), handle: Handle(handle) })
    }

    /// Queues all of a graph's kernels.
    pub fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: both handles are alive.
        check("launching a graph", unsafe { sys::cuGraphLaunch(graph.handle.0, self.handle.0) })
    }
}

/// Launches that were recorded once, to be queued with one call.
pub struct Graph {
    context: Arc<Context>,
    handle: Handle<sys::CUgraphExec_st>,
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is ours; the driver defers the work if it is still running.
        self.context.release(|| unsafe { sys::cuGraphExecDestroy(self.handle.0) });
    }
}
