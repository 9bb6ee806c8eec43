//! The ask_visitor built-in.
