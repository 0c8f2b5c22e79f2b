//! With many routes, a route's memory is out of the processor's cache when its request comes. Asking for it
//! early lets the waits overlap with each other, and with other work.

use std::sync::Arc;

const CACHE_LINE: usize = 64;
/// An `Arc` keeps its two counts before its value. If that changed, only speed would suffer.
const ARC_HEAD: usize = 2 * size_of::<usize>();

pub fn prefetch<T: ?Sized>(value: &T) {
    lines(std::ptr::from_ref(value).cast(), size_of_val(value));
}

/// The value and its reference count.
pub fn prefetch_shared<T>(shared: &Arc<T>) {
    lines(Arc::as_ptr(shared).cast::<u8>().wrapping_sub(ARC_HEAD), ARC_HEAD + size_of::<T>());
}

fn lines(start: *const u8, length: usize) {
    for offset in (0..length).step_by(CACHE_LINE).chain([length.saturating_sub(1)]) {
        branches::prefetch_read_data::<u8, 0>(start.wrapping_add(offset));
    }
}
