//! Links a debug build at a fixed address.
//!
//! A position-independent one has some 450,000 addresses to fill in at each start, and the tests start it thousands of
//! times. A release build keeps its random address.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("PROFILE").is_ok_and(|profile| profile == "debug") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
