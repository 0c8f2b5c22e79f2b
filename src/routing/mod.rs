//! Routes and the trie that finds them.
