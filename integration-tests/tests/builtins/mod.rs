//! The built-in capabilities.

mod booking;
mod claims;
mod directory;
mod job_loop;
mod others;
mod owner;
mod skill_scripts;
mod skills;
mod tenant_user;
