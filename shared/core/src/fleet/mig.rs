//! How much of a GPU a MIG profile is.

/// Most GPUs with MIG have this many compute slices. Quotas are counted in such sevenths.
pub const SLICES_PER_GPU: u32 = 7;
/// MIG hands out a GPU's memory in eighths.
const MEMORY_SLICES: u32 = 8;
/// The weight of a whole GPU, which sevenths and eighths both divide.
pub(crate) const GPU_WEIGHT: u32 = SLICES_PER_GPU * MEMORY_SLICES;

/// The compute slices of a MIG size or profile: 3 for `3g.40gb`.
pub(crate) fn mig_slices(profile: &str) -> Option<u32> {
    match profile.as_bytes() {
        [digit @ b'1'..=b'7', b'g', ..] => Some(u32::from(digit - b'0')),
        _ => None,
    }
}

/// 40 for `3g.40gb`.
fn gigabytes(profile: &str) -> Option<u32> {
    let (_, memory) = profile.split_once('.')?;
    let (digits, _) = memory.split_once("gb")?;
    digits.parse::<u16>().ok().map(u32::from)
}

/// The compute slices of a GPU whose largest profile is this: 7, 4 or 2.
pub(super) fn slices_per_gpu(largest_profile: Option<&str>) -> u32 {
    largest_profile
        .and_then(mig_slices)
        .unwrap_or(SLICES_PER_GPU)
}

/// What one device weighs when a host's CPU and memory are shared out. `device` is its key in the
/// host's devices.
///
/// A slice weighs its part of the GPU's compute or of its memory, whichever is more. So `1g.20gb`,
/// of which only four fit on an H100, is a quarter and not a seventh.
pub(super) fn weight(device: &str, largest_profile: Option<&str>) -> u32 {
    let Some(slices) = mig_slices(device) else {
        return GPU_WEIGHT;
    };
    let eighths = match (gigabytes(device), largest_profile.and_then(gigabytes)) {
        (Some(own), Some(whole @ 1..)) => (own * MEMORY_SLICES + whole / 2) / whole,
        _ => 0,
    };
    let by_compute = slices * GPU_WEIGHT / slices_per_gpu(largest_profile);
    by_compute.max(eighths * SLICES_PER_GPU)
}
