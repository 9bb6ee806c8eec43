//! The built-in capabilities.

mod booking;
mod job_loop;
mod others;
mod skill_scripts;
mod skills;
mod tenant_user;
