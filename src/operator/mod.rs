//! ScaledObjects, conditions and leader election.
