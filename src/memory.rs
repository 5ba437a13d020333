//! Gives freed memory back to the system. glibc keeps it otherwise; with any other allocator this does nothing.

use std::pin::pin;
use std::time::Duration;

use drover_actors::FleetHandle;
use futures_util::StreamExt;
use tokio::sync::Notify;

/// The pauses before each trim: one for a request, and one for work that goes on, as after a start.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(2)];

static USED: Notify = Notify::const_new();

/// Has all threads share one heap, and maps large blocks apart from it. Otherwise each thread's heap stays as
/// large as the longest line that it once held. Call it before any thread is started.
pub fn tune() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    for (option, value) in
        [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 1 << 20), (libc::M_TRIM_THRESHOLD, 2 << 20)]
    {
        // SAFETY: it takes no pointer, and no other thread has been started.
        unsafe { libc::mallopt(option, value) };
    }
}

/// Says that a request has been answered, which may have taken much memory for a moment.
pub fn note_use() {
    USED.notify_one();
}

/// Trims the heap after each change of the fleet and each use, until the fleet has stopped.
pub async fn keep_trimmed(fleet: FleetHandle) {
    let mut changes = pin!(fleet.changes());
    while tokio::select! { change = changes.next() => change.is_some(), () = USED.notified() => true } {
        for pause in PAUSES {
            tokio::time::sleep(pause).await;
            let _ = tokio::task::spawn_blocking(trim).await;
        }
    }
}

/// `free` gives back only the end of the heap. This also gives back the free pages within it.
fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and locks the heap as `free` does.
    unsafe {
        libc::malloc_trim(0)
    };
}
