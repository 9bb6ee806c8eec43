//! Input schemas in the dialects of model vendors.
