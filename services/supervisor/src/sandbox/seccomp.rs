//! The system calls that a sandbox may not make: those that servers do not need, and that widen the kernel's surface.

use std::collections::BTreeMap;

use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

#[rustfmt::skip]
const FORBIDDEN: &[libc::c_long] = {
    use libc::*;
    &[
        // Namespaces and mounts.
        SYS_unshare, SYS_setns, SYS_mount, SYS_umount2, SYS_pivot_root, SYS_chroot, SYS_open_tree, SYS_move_mount,
        SYS_fsopen, SYS_fsconfig, SYS_fsmount, SYS_fspick, SYS_mount_setattr, SYS_open_by_handle_at,
        // Other processes' insides.
        SYS_ptrace, SYS_process_vm_readv, SYS_process_vm_writev, SYS_pidfd_getfd, SYS_kcmp,
        // Kernel interfaces with a record of holes.
        SYS_bpf, SYS_perf_event_open, SYS_userfaultfd, SYS_keyctl, SYS_add_key, SYS_request_key, SYS_fanotify_init,
        // The machine itself.
        SYS_init_module, SYS_finit_module, SYS_delete_module, SYS_kexec_load, SYS_reboot, SYS_swapon, SYS_swapoff,
        SYS_acct, SYS_syslog, SYS_quotactl, SYS_settimeofday, SYS_clock_settime,
        // Memory that belongs to no process, which the watch cannot see.
        SYS_shmget, SYS_msgget, SYS_semget,
    ]
};
/// Libraries fall back from these when told that they do not exist. A filter cannot read the flags of `clone3`.
const ABSENT: &[libc::c_long] =
    &[libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];
/// Claims any amount of disk in an instant, between two looks of the watch. libc falls back to writing.
const UNSUPPORTED: &[libc::c_long] = &[libc::SYS_fallocate];
/// Some of the others, such as vsock, are not confined by a network namespace.
const SOCKET_FAMILIES: [libc::c_int; 4] = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
/// On x86-64 this bit selects the x32 table, where the same calls have other numbers.
const X32_BIT: u32 = 0x4000_0000;

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// BPF programs as bwrap reads them, one for each error number.
pub fn filters() -> Result<Vec<Vec<u8>>, BackendError> {
    let always = |calls: &[libc::c_long]| calls.iter().map(|call| (*call, Vec::new())).collect::<Rules>();
    let argument = |index, op, value| SeccompCondition::new(index, SeccompCmpArgLen::Dword, op, value);
    let new_user = libc::CLONE_NEWUSER as u64;
    let other_family = SOCKET_FAMILIES.iter().map(|family| argument(0, SeccompCmpOp::Ne, *family as u64));
    let typing = [libc::TIOCSTI, libc::TIOCLINUX]
        .map(|request| SeccompRule::new(vec![argument(1, SeccompCmpOp::Eq, request as _)?]));

    let mut forbidden = always(FORBIDDEN);
    forbidden.insert(
        libc::SYS_clone,
        vec![SeccompRule::new(vec![argument(0, SeccompCmpOp::MaskedEq(new_user), new_user)?])?],
    );
    forbidden.insert(libc::SYS_socket, vec![SeccompRule::new(other_family.collect::<Result<_, _>>()?)?]);
    forbidden.insert(libc::SYS_ioctl, typing.into_iter().collect::<Result<_, _>>()?);

    let mut programs = vec![without_x32()];
    for (rules, errno) in
        [(forbidden, libc::EPERM), (always(ABSENT), libc::ENOSYS), (always(UNSUPPORTED), libc::EOPNOTSUPP)]
    {
        let refuse = SeccompAction::Errno(errno as u32);
        programs.push(
            SeccompFilter::new(rules, SeccompAction::Allow, refuse, std::env::consts::ARCH.try_into()?)?.try_into()?,
        );
    }
    Ok(programs.iter().map(|program| program.iter().flat_map(encode).collect()).collect())
}

fn without_x32() -> BpfProgram {
    let step = |code: u32, jf, k| sock_filter { code: code as u16, jt: 0, jf, k };
    vec![
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, 1, X32_BIT),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ]
}

fn encode(step: &sock_filter) -> Vec<u8> {
    [&step.code.to_ne_bytes()[..], &[step.jt, step.jf], &step.k.to_ne_bytes()].concat()
}
