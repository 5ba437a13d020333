//! How much memory a container should have.

use drover_config::Size;

const MEMORY_STEP: u64 = 256 << 20;

/// Half as much again as the peak. A peak that was cut off by the limit says too little, and is doubled.
pub(crate) fn recommended_memory(peak: u64, ran_out: bool) -> Size {
    Size(
        peak.saturating_mul(if ran_out { 4 } else { 3 })
            .div_ceil(2)
            .next_multiple_of(MEMORY_STEP)
            .max(MEMORY_STEP),
    )
}
