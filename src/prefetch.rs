//! With many routes, a route's memory is out of the processor's cache when its request comes, and again when the
//! response does. Asking for it early lets the waits overlap with each other, and with other work.

use std::ops::Range;

const CACHE_LINE: usize = 64;
/// An `Arc` keeps its two counts before its value. If that changed, only speed would suffer.
const ARC_HEAD: usize = 2 * size_of::<usize>();

pub fn prefetch<T: ?Sized>(value: &T) {
    lines(std::ptr::from_ref(value).cast(), size_of_val(value));
}

/// These bytes of a value in an `Arc`, and its reference count. Each line fetched in vain pushes out another.
pub fn prefetch_shared<T>(value: &T, bytes: Range<usize>) {
    let start = std::ptr::from_ref(value).cast::<u8>();
    line(start.wrapping_sub(ARC_HEAD));
    lines(start.wrapping_add(bytes.start), bytes.len());
}

fn lines(start: *const u8, length: usize) {
    for step in 0..length.div_ceil(CACHE_LINE) {
        line(start.wrapping_add(step * CACHE_LINE));
    }
    line(start.wrapping_add(length.saturating_sub(1)));
}

fn line(byte: *const u8) {
    branches::prefetch_read_data::<u8, 0>(byte);
}
