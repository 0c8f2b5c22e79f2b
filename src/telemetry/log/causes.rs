//! An error as one line of text.

use std::error::Error;

/// A parser's message may quote the whole of what it refused.
const LONGEST_CAUSE: usize = 500;

/// An error with those of its causes that it does not already spell out.
pub fn causes(error: &dyn Error) -> String {
    clipped_causes(error, LONGEST_CAUSE)
}

/// [`causes`], with at most `longest` characters of each.
pub fn clipped_causes(error: &dyn Error, longest: usize) -> String {
    let mut text = String::new();
    for cause in std::iter::successors(Some(error), |&cause| cause.source()) {
        let cause: String = cause.to_string().chars().take(longest).collect();
        if text.is_empty() {
            text = cause;
        } else if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Chain(String, #[source] Option<Box<Chain>>);

    #[test]
    fn causes_are_told_once_and_briefly() {
        let wrap = |source, text: &str| Some(Box::new(Chain(text.into(), source)));
        let error = [&"é".repeat(900), "refused", "dial: refused"].into_iter().fold(None, wrap).unwrap();
        assert_eq!(causes(&error), format!("dial: refused: {}", "é".repeat(500)));
    }
}
