//! Settings of the C library's allocator.

/// glibc gives each thread an arena, and each arena keeps its own peak. The pools' threads take
/// turns and rarely run at once, so one arena saves memory and costs no time.
#[cfg(target_env = "gnu")]
#[expect(unsafe_code, reason = "nix and rustix have no mallopt")]
pub fn share_one_arena() {
    // SAFETY: mallopt takes two integers, and locks what it changes.
    unsafe { nix::libc::mallopt(nix::libc::M_ARENA_MAX, 1) };
}

#[cfg(not(target_env = "gnu"))]
pub fn share_one_arena() {}
