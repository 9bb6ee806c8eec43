//! Declared settings.

use capmesh_platform::{Mesh, Routes, cipher::Cipher};

pub fn build(_: &Mesh, _: Cipher, _: &mut Routes) {}
