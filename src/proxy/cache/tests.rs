//! The cache on a paused clock, with the test in the place of the proxy and the backend.
