//! Exact quota.

use capmesh_platform::{Mesh, Routes};

pub fn build(_: &Mesh, _: &mut Routes) {}
