//! What can be wrong with an object.

/// Everything that is wrong with one object. Empty when all is well.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Diagnosis {
    pub problems: Vec<Problem>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Problem {
    pub class: Class,
    /// One CamelCase word, for conditions and metrics.
    pub reason: &'static str,
    /// Never names an object in another namespace.
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// The object is not in force as written.
    Rejected,
    /// It names something that is missing or broken.
    Unresolved,
    /// It names something that could not be looked at.
    Unknown,
    /// It is served, but its ScaledObject does not work.
    Unscaled,
    /// It works, though perhaps not as meant.
    Warning,
}

impl Class {
    pub fn because(self, reason: &'static str, message: impl Into<String>) -> Problem {
        // Messages quote what tenants wrote, and are kept, logged and written to status.
        const LONGEST: usize = 1024;
        let mut message = message.into();
        if message.len() > LONGEST {
            message.truncate(message.floor_char_boundary(LONGEST));
            message.push('…');
        }
        Problem { class: self, reason, message }
    }
}
