//! Hands a target to libFuzzer, which `./dev fuzz` links in.

use std::{
    env,
    ffi::{CString, c_char, c_int},
    fs,
    panic::catch_unwind,
    path::Path,
    process, ptr, slice,
    sync::OnceLock,
};

use nix::sys::signal::{SigSet, Signal};

use crate::Target;

type Callback = extern "C" fn(*const u8, usize) -> c_int;

#[allow(unsafe_code)]
unsafe extern "C" {
    fn LLVMFuzzerRunDriver(argc: *mut c_int, argv: *mut *mut *mut c_char, callback: Callback) -> c_int;
}

static CHECK: OnceLock<fn(&[u8]) -> bool> = OnceLock::new();

/// `dir` keeps the corpus between runs. Its `failures` are part of the corpus, so each fails again until it is mended.
pub(crate) fn run(target: &Target, check: fn(&[u8]) -> bool, dir: &Path) {
    CHECK.set(check).expect("one target for each process");
    env::set_current_dir(dir).expect("the target's folder");
    for folder in ["corpus", "failures"] {
        fs::create_dir_all(folder).expect("a writable folder");
    }
    for (index, seed) in target.seeds.iter().enumerate() {
        fs::write(format!("corpus/seed-{index}"), seed).expect("a writable folder");
    }
    let escaped = |word: &str| word.bytes().map(|byte| format!("\\x{byte:02x}")).collect::<String>();
    let entries: String = target.words.iter().map(|word| format!("\"{}\"\n", escaped(word))).collect();
    fs::write("words", format!("# The target's words.\n{entries}")).expect("a writable folder");

    // libFuzzer heeds its timer only on this thread, so `./dev fuzz` starts the process with the signal blocked.
    SigSet::from(Signal::SIGALRM).thread_unblock().expect("a valid signal");
    let flags = env::var("CAPMESH_FUZZ_FLAGS").unwrap_or_default();
    let arguments = format!("fuzz -dict=words -artifact_prefix=failures/ {flags} corpus failures");
    let arguments = arguments.split_whitespace().map(|word| CString::new(word).expect("no NUL").into_raw());
    let arguments = arguments.chain([ptr::null_mut()]).collect::<Vec<_>>().leak();
    let (mut argc, mut argv) = (arguments.len() as c_int - 1, arguments.as_mut_ptr());
    // SAFETY: `argv` holds `argc` strings and a null pointer, and none of it is ever freed.
    #[allow(unsafe_code)]
    let status = unsafe { LLVMFuzzerRunDriver(&mut argc, &mut argv, one_input) };
    assert_eq!(status, 0, "libFuzzer failed");
}

extern "C" fn one_input(data: *const u8, size: usize) -> c_int {
    // SAFETY: libFuzzer lends `size` bytes until this returns.
    #[allow(unsafe_code)]
    let input = if size == 0 { &[] } else { unsafe { slice::from_raw_parts(data, size) } };
    // libFuzzer saves the input when the process aborts.
    catch_unwind(|| CHECK.get().expect("a running target")(input)).map_or_else(|_| process::abort(), |_| 0)
}
