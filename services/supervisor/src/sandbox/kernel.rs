//! The system calls that have no safe wrapper. All of the supervisor's `unsafe` is here.
//!
//! Code that runs between a fork and an exec must not allocate or lock: other threads may have held those locks.
#![allow(unsafe_code)]

use std::{
    ffi::{CStr, CString},
    fs::File,
    io,
    net::{IpAddr, SocketAddr, TcpListener},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd, OwnedFd, RawFd},
        unix::ffi::OsStrExt,
    },
    path::{Path, PathBuf},
    ptr::{null, null_mut},
};

use nix::{
    errno::Errno,
    sys::{
        socket::{Backlog, listen},
        wait::{WaitStatus, waitpid},
    },
    unistd::Pid,
};
use socket2::SockAddr;
use tokio::{io::unix::AsyncFd, process::Command};

/// Covered by a tmpfs that only bwrap's own mount namespace has.
const STAGE: &CStr = c"/tmp";
/// Makes a child the kernel's first choice when the machine runs out of memory.
const OOM_SCORE: &[u8] = b"1000";
const LOOPBACK_INDEX: libc::c_int = 1;

fn check<T: PartialEq + From<i8>>(result: T) -> io::Result<T> {
    if result == T::from(-1) { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn c_path(path: &Path) -> io::Result<CString> {
    Ok(CString::new(path.as_os_str().as_bytes())?)
}

/// How many bytes a socket has received that nobody has read yet.
pub fn unread_bytes(socket: &impl AsFd) -> io::Result<usize> {
    let mut bytes: libc::c_int = 0;
    // SAFETY: FIONREAD writes one int.
    check(unsafe { libc::ioctl(socket.as_fd().as_raw_fd(), libc::FIONREAD, &raw mut bytes) })?;
    Ok(bytes as usize)
}

pub fn pollable(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an owned descriptor stays open, and the same, until it is dropped.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

/// Whether systemd has marked a cgroup as delegated.
pub fn is_delegated(cgroup: &Path) -> bool {
    let Ok(path) = c_path(cgroup) else { return false };
    // SAFETY: with a size of 0, nothing is written.
    let has = |name: &CStr| unsafe { libc::getxattr(path.as_ptr(), name.as_ptr(), null_mut(), 0) } > 0;
    has(c"user.delegate") || has(c"trusted.delegate")
}

/// What root does before it becomes the children's user and runs bwrap.
///
/// That user may be unable to reach a mount's source, say below a home of mode 0700. So root mounts each source at
/// a place that it can reach, in a mount namespace that nothing else sees.
pub struct Descent {
    uid: u32,
    staged: Vec<Staged>,
}

struct Staged {
    source: CString,
    place: CString,
    is_dir: bool,
    tree: RawFd,
}

impl Descent {
    pub fn to(uid: u32) -> Self {
        Self { uid, staged: Vec::new() }
    }

    /// The path at which bwrap finds `source`.
    pub fn stage(&mut self, source: &Path) -> io::Result<PathBuf> {
        let place = PathBuf::from(format!("{}/{}", STAGE.to_string_lossy(), self.staged.len()));
        self.staged.push(Staged { source: c_path(source)?, place: c_path(&place)?, is_dir: source.is_dir(), tree: -1 });
        Ok(place)
    }

    /// # Safety
    /// Only in a forked process, which it changes for good.
    unsafe fn run(&mut self) -> io::Result<()> {
        // SAFETY: every pointer is null or a string that outlives the call.
        unsafe {
            check(libc::unshare(libc::CLONE_NEWNS))?;
            check(libc::mount(null(), c"/".as_ptr(), null(), libc::MS_REC | libc::MS_SLAVE, null()))?;
            // Sources may lie below the stage, so all are taken before it covers them.
            for each in &mut self.staged {
                let flags = libc::OPEN_TREE_CLONE | libc::OPEN_TREE_CLOEXEC | libc::AT_RECURSIVE as libc::c_uint;
                each.tree =
                    check(libc::syscall(libc::SYS_open_tree, libc::AT_FDCWD, each.source.as_ptr(), flags))? as RawFd;
            }
            check(libc::mount(c"tmpfs".as_ptr(), STAGE.as_ptr(), c"tmpfs".as_ptr(), 0, c"mode=755".as_ptr().cast()))?;
            for each in &self.staged {
                let place = each.place.as_ptr();
                check(if each.is_dir { libc::mkdir(place, 0o755) } else { libc::mknod(place, libc::S_IFREG, 0) })?;
                let from_descriptor = libc::MOVE_MOUNT_F_EMPTY_PATH;
                check(libc::syscall(
                    libc::SYS_move_mount,
                    each.tree,
                    c"".as_ptr(),
                    libc::AT_FDCWD,
                    place,
                    from_descriptor,
                ))?;
            }
            check(libc::setgroups(0, null()))?;
            check(libc::setgid(self.uid))?;
            check(libc::setuid(self.uid))?;
        }
        Ok(())
    }
}

/// Makes `command` inherit the descriptors in `kept` and no others, and adds `niceness` to its own.
pub fn prepare(command: &mut Command, kept: Vec<RawFd>, niceness: libc::c_int, mut descent: Option<Descent>) {
    // SAFETY: the closure makes only system calls, on memory that was allocated before the fork.
    unsafe {
        command.pre_exec(move || {
            // For those that this process was itself started with. Kernels before 5.11 refuse it.
            libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC);
            for descriptor in &kept {
                check(libc::fcntl(*descriptor, libc::F_SETFD, 0))?;
            }
            let score = libc::open(c"/proc/self/oom_score_adj".as_ptr(), libc::O_WRONLY | libc::O_CLOEXEC);
            libc::write(score, OOM_SCORE.as_ptr().cast(), OOM_SCORE.len());
            // A write past the size limit then fails, and does not kill.
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            libc::umask(0o022);
            libc::nice(niceness);
            descent.as_mut().map_or(Ok(()), |descent| descent.run())
        });
    }
}

/// The first process of a sandbox. When it ends, the kernel ends all the others.
pub struct Init {
    pub pid: i32,
    handle: AsyncFd<OwnedFd>,
}

impl Init {
    pub fn open(pid: i32) -> io::Result<Self> {
        // SAFETY: the call returns a new descriptor.
        let handle = unsafe { OwnedFd::from_raw_fd(check(libc::syscall(libc::SYS_pidfd_open, pid, 0))? as RawFd) };
        Ok(Self { pid, handle: pollable(handle)? })
    }

    pub fn kill(&self) {
        // SAFETY: no memory is passed.
        unsafe { libc::syscall(libc::SYS_pidfd_send_signal, self.handle.as_raw_fd(), libc::SIGKILL, null::<u8>(), 0) };
    }

    /// Resolves when every process of the sandbox has ended.
    pub async fn ended(&self) {
        let _ = self.handle.readable().await;
        // Where capmesh is a container's first process it has inherited this one, and must reap it.
        // SAFETY: the kernel accepts a null pointer for the status.
        unsafe { libc::waitid(libc::P_PIDFD, self.handle.as_raw_fd() as _, null_mut(), libc::WEXITED | libc::WNOHANG) };
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Sets a waiting sandbox's resource limits, and returns a listener in its network for each address. Blocks.
///
/// The process limit must be set from here: set before the user namespace exists, it would count all of the user's
/// sandboxes together. Only a process with one thread can join a user namespace, so a helper is forked for it.
pub fn outfit(pid: i32, limits: &[(libc::c_int, u64)], addresses: &[SocketAddr]) -> io::Result<Vec<TcpListener>> {
    let namespace = |kind: &str| File::open(format!("/proc/{pid}/ns/{kind}"));
    // SAFETY: the call returns a new descriptor.
    let users =
        unsafe { OwnedFd::from_raw_fd(check(libc::ioctl(namespace("pid")?.as_raw_fd(), libc::NS_GET_USERNS))?) };
    let network = namespace("net")?;
    // The helper shares this process's descriptors, and puts its sockets in the places of these.
    let sockets = addresses.iter().map(|_| Ok(network.try_clone()?.into())).collect::<io::Result<Vec<OwnedFd>>>()?;

    // SAFETY: the helper has its own copy of memory, makes only system calls, and never returns.
    let helper = unsafe {
        let helper = check(libc::syscall(libc::SYS_clone, libc::CLONE_FILES | libc::SIGCHLD, 0, 0, 0, 0))?;
        if helper == 0 {
            let work = || {
                check(libc::setns(users.as_raw_fd(), libc::CLONE_NEWUSER))?;
                for (resource, most) in limits {
                    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
                    check(libc::prlimit(pid, *resource as _, null(), &raw mut limit))?;
                    let most = limit.rlim_max.min(*most);
                    check(libc::prlimit(
                        pid,
                        *resource as _,
                        &libc::rlimit { rlim_cur: most, rlim_max: most },
                        null_mut(),
                    ))?;
                }
                if !addresses.is_empty() {
                    check(libc::setns(network.as_raw_fd(), libc::CLONE_NEWNET))?;
                }
                for (number, (address, socket)) in (0..).zip(addresses.iter().zip(&sockets)) {
                    bind_in_sandbox(socket.as_raw_fd(), *address, number)?;
                }
                io::Result::Ok(())
            };
            libc::_exit(work().map_or_else(|error| error.raw_os_error().unwrap_or(libc::EIO), |()| 0));
        }
        Pid::from_raw(helper as i32)
    };
    loop {
        match waitpid(helper, None) {
            Err(Errno::EINTR) => {}
            Ok(WaitStatus::Exited(_, 0)) => break,
            Ok(WaitStatus::Exited(_, errno)) => return Err(io::Error::from_raw_os_error(errno)),
            other => return Err(io::Error::other(format!("the helper ended with {other:?}"))),
        }
    }
    sockets.into_iter().map(|socket| Ok(listen(&socket, Backlog::new(128)?).map(|()| socket.into())?)).collect()
}

/// Replaces the descriptor `place` with a bound socket, and gives the loopback its address. Does not allocate.
///
/// # Safety
/// Only in a sandbox's network namespace, and with a `place` that the caller owns.
unsafe fn bind_in_sandbox(place: RawFd, address: SocketAddr, number: u8) -> io::Result<()> {
    let raw = SockAddr::from(address);
    // SAFETY: each pointer is to a value of the type and length that the call expects, which outlives it.
    unsafe {
        let made =
            check(libc::socket(raw.family().into(), libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK, 0))?;
        let moved = check(libc::dup3(made, place, libc::O_CLOEXEC));
        libc::close(made);
        moved?;
        // The loopback may not be up yet.
        let on: libc::c_int = 1;
        check(libc::setsockopt(place, libc::SOL_IP, libc::IP_FREEBIND, (&raw const on).cast(), size_of_val(&on) as _))?;
        check(libc::bind(place, raw.as_ptr().cast(), raw.len()))?;
        let added = match address.ip() {
            own if own.is_loopback() => 0,
            IpAddr::V4(_) => {
                // Each further address needs a name of its own.
                let mut request: libc::ifreq = std::mem::zeroed();
                let name = [b'l', b'o', b':', b'a' + number / 16, b'a' + number % 16];
                request.ifr_name[..name.len()].copy_from_slice(&name.map(|letter| letter as _));
                request.ifr_ifru.ifru_addr = *raw.as_ptr().cast();
                libc::ioctl(place, libc::SIOCSIFADDR as _, &raw const request)
            }
            IpAddr::V6(ip) => {
                let ifr6_addr = libc::in6_addr { s6_addr: ip.octets() };
                let request = libc::in6_ifreq { ifr6_addr, ifr6_prefixlen: 128, ifr6_ifindex: LOOPBACK_INDEX };
                libc::ioctl(place, libc::SIOCSIFADDR as _, &raw const request)
            }
        };
        // Another port of the same host has added it.
        check(added)
            .map(drop)
            .or_else(|error| if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })
    }
}
