//! A capability on disk and as an archive.
