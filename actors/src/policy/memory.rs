//! How much memory a container should have.

use drover_config::Size;

const MEMORY_STEP: u64 = 256 << 20;

/// The limit to recommend: half as much again as the peak. A peak that was cut off by the limit is doubled.
pub(crate) fn recommended_memory(peak: u64, ran_out: bool) -> Size {
    Size(
        peak.saturating_mul(if ran_out { 4 } else { 3 })
            .div_ceil(2)
            .next_multiple_of(MEMORY_STEP)
            .max(MEMORY_STEP),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_recommendation_leaves_headroom_in_whole_steps() {
        let mebibytes = |peak: u64, ran_out| recommended_memory(peak << 20, ran_out).0 >> 20;
        assert_eq!([0, 170, 171, 1024].map(|peak| mebibytes(peak, false)), [256, 256, 512, 1536]);
        assert_eq!(mebibytes(1024, true), 2048);
    }
}
