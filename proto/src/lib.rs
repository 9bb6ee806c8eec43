//! The generated messages, clients and servers: `capmesh.registry.v1` is [`registry::v1`], and so on.

#[allow(clippy::large_enum_variant)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/packages.rs"));
}

pub use generated::capmesh::*;

/// The encoded `FileDescriptorSet` of every package, for reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
