//! Tells the kernel which threads do bulk work.
//!
//! From Linux 6.12, a thread that wakes takes the core at once from one with a longer time slice. Both keep their share
//! of the processor, so neither can starve. Older kernels ignore the slice.

use std::time::Duration;

const LONG: Duration = Duration::from_millis(20);
/// Stands for the kernel's own choice.
const DEFAULT: Duration = Duration::ZERO;

pub(crate) fn long<T>(work: impl FnOnce() -> T) -> T {
    set(LONG);
    let done = work();
    reset();
    done
}

/// For the start of each thread of the runtime, which may have inherited a long slice.
pub fn reset() {
    set(DEFAULT);
}

#[allow(unsafe_code)]
fn set(slice: Duration) {
    // SAFETY: zeroes are a valid `sched_attr`, and the kernel reads and writes no more than its size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        // Read first, so that the policy and the nice value stay as the operator has set them.
        if libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size_of::<libc::sched_attr>(), 0) == 0 {
            attributes.sched_runtime = slice.as_nanos() as u64;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}
