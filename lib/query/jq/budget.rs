//! What an expression may spend on one input: stack, time and memory.
//!
//! jaq cannot be stopped from outside, and recurses on the native stack. But it asks its context for the
//! program at every step, so the step is counted there, and one past a limit unwinds up to `within`.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::time::Duration;

use tidepoll_base::error::{Error, Result};

const MAX_TIME: Duration = Duration::from_secs(10);
const MAX_HEAP_BYTES: isize = 256 << 20;
const MAX_STACK_BYTES: usize = 64 << 20;
/// The rest is for dropping a value that is nested as deep as the heap allows. Only what is used is ever resident.
const OWN_STACK_BYTES: usize = 512 << 20;
/// Most expressions end within these, on their thread's stack. The steps bound how deep a value is nested.
const BRIEF_STACK_BYTES: usize = 384 * 1024;
const BRIEF_STEPS: u32 = 4096;
const STEPS_PER_CLOCK: u32 = 256;

#[derive(Clone, Copy)]
struct Budget {
    is_brief: bool,
    stack_start: usize,
    heap_start: isize,
}

thread_local! {
    static BUDGET: Cell<Option<Budget>> = const { Cell::new(None) };
    static STEPS: Cell<u32> = const { Cell::new(0) };
    static FIRST_CLOCK: Cell<Option<Duration>> = const { Cell::new(None) };
    /// What this thread has allocated, less what it has freed.
    static HEAP_BYTES: Cell<isize> = const { Cell::new(0) };
}

enum Stopped {
    NeedsOwnStack,
    PastLimit(Error),
}

/// Runs `work`, and once more from its start if it turns out to need a stack of its own.
pub fn within(mut work: impl FnMut() -> Result<()>) -> Result<()> {
    let mut attempt = |is_brief: bool| {
        let outer =
            BUDGET.replace(Some(Budget { is_brief, stack_start: stack_position(), heap_start: HEAP_BYTES.get() }));
        STEPS.set(0);
        FIRST_CLOCK.set(None);
        let outcome = catch_unwind(AssertUnwindSafe(&mut work));
        BUDGET.set(outer);
        match outcome.map_err(|payload| payload.downcast::<Stopped>().map(|stopped| *stopped)) {
            Ok(outcome) => Some(outcome),
            Err(Ok(Stopped::NeedsOwnStack)) => None,
            Err(Ok(Stopped::PastLimit(error))) => Some(Err(error)),
            Err(Err(panic)) => resume_unwind(panic),
        }
    };
    attempt(true).or_else(|| stacker::grow(OWN_STACK_BYTES, || attempt(false))).unwrap_or_else(|| Err(too_deep()))
}

/// Counts a step of the interpreter, or of an operator that may take long.
#[inline]
pub fn step() {
    let Some(budget) = BUDGET.get() else { return };
    if budget.is_brief
        && (STEPS.get() > BRIEF_STEPS || budget.stack_start.abs_diff(stack_position()) > BRIEF_STACK_BYTES)
    {
        resume_unwind(Box::new(Stopped::NeedsOwnStack));
    }
    if let Err(error) = check() {
        resume_unwind(Box::new(Stopped::PastLimit(error)));
    }
}

/// As `step`, for work that must clean up after itself, and cannot be done again.
#[inline]
pub fn check() -> Result<()> {
    let Some(budget) = BUDGET.get() else { return Ok(()) };
    let steps = STEPS.get().wrapping_add(1);
    STEPS.set(steps);
    if budget.stack_start.abs_diff(stack_position()) > MAX_STACK_BYTES {
        return Err(too_deep());
    }
    if HEAP_BYTES.get().wrapping_sub(budget.heap_start) > MAX_HEAP_BYTES {
        return Err(past_limit(format_args!("needs more than {} MiB of memory", MAX_HEAP_BYTES >> 20)));
    }
    if steps.is_multiple_of(STEPS_PER_CLOCK) { check_time() } else { Ok(()) }
}

/// Counts the thread's own time, so that a busy or suspended machine makes no bad record.
#[cold]
fn check_time() -> Result<()> {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only writes to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    let now = Duration::new(time.tv_sec as u64, time.tv_nsec as u32);
    let first = FIRST_CLOCK.get().unwrap_or(now);
    FIRST_CLOCK.set(Some(first));
    match now.saturating_sub(first) > MAX_TIME {
        true => Err(past_limit(format_args!("takes more than {} s", MAX_TIME.as_secs()))),
        false => Ok(()),
    }
}

#[inline(always)]
fn stack_position() -> usize {
    let here = 0_u8;
    (&raw const here).addr()
}

fn too_deep() -> Error {
    past_limit(format_args!("recurses deeper than {} MiB of stack allow", MAX_STACK_BYTES >> 20))
}

#[cold]
fn past_limit(what: std::fmt::Arguments<'_>) -> Error {
    Error::bad_record(format!("the expression {what}")).with_help("look for a loop or a recursion that does not end")
}

/// The system's allocator, with a count for each thread. Nothing else sees all that jaq allocates.
struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

#[inline]
fn count(bytes: isize) {
    HEAP_BYTES.set(HEAP_BYTES.get().wrapping_add(bytes));
}

// SAFETY: each call is passed on unchanged. The count needs no allocation and has no destructor.
unsafe impl GlobalAlloc for CountingAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc(layout) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        unsafe { System.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn realloc(&self, memory: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        unsafe { System.realloc(memory, layout, size) }
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        unsafe { System.dealloc(memory, layout) }
    }
}
