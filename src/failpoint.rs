//! Named steps at which a test can stop a debug build dead. Release builds hold none of this.
//!
//! `TIDEPOLL_FAILPOINT=step` kills the process when it first reaches that step, `step:3` the third
//! time, and `step:panic` panics there once.

#[cfg(debug_assertions)]
pub fn reach(step: &str) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    static ARMED: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("TIDEPOLL_FAILPOINT").ok());
    static VISITS: AtomicU64 = AtomicU64::new(0);

    let Some(armed) = ARMED.as_deref() else { return };
    let (name, action) = armed.split_once(':').unwrap_or((armed, "1"));
    if name != step || VISITS.fetch_add(1, Ordering::SeqCst) + 1 != action.parse().unwrap_or(1) {
        return;
    }
    eprintln!("failpoint {step} reached");
    assert!(action != "panic", "failpoint {step}");
    let _ = rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
}

#[cfg(not(debug_assertions))]
pub fn reach(_step: &str) {}
