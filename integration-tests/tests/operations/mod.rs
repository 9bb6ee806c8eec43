//! Running a mesh: failures, replicas, upgrades and upkeep.

mod backup;
mod chaos;
mod durability;
mod health;
mod poolers;
mod releases;
mod replicas;
mod retention;
mod telemetry;
pub mod tenant_data;
