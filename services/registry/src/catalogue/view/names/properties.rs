//! What holds for any names. Each case follows from its seed, which a failure names.

use std::collections::{BTreeSet, HashSet};

use capmesh_platform::{ids::TenantId, subject};
use fastrand::Rng;

use super::*;

const CASES: u64 = 3000;

/// Made of few parts, so that names often clash once they are cleaned and cut.
fn any_name(rng: &mut Rng) -> String {
    let long = "n".repeat(31);
    let parts = ["a", "B", "7", "_", "-", ".", " ", ":", "/", "*", "é", "😀", "\n", "\0", &long, &long];
    (0..rng.u8(1..5)).map(|_| rng.choice(parts).unwrap()).collect()
}

#[test]
fn exposed_names_fit_model_apis_differ_and_do_not_depend_on_the_order_of_a_listing() {
    let (mut suffixed, mut refused) = (0, 0);
    for seed in 0..CASES {
        let (mut rng, mut taken, mut seen) = (Rng::with_seed(seed), Taken::default(), HashSet::new());
        for id in ["first", "second", "third"] {
            let wanted: BTreeSet<_> = (0..rng.u8(1..9)).map(|_| any_name(&mut rng)).collect();
            let (raw, wanted) = (rng.bool(), Vec::from_iter(wanted));
            let mut shuffled = wanted.clone();
            rng.shuffle(&mut shuffled);
            let (names, again) = (taken.propose(id, raw, &wanted), taken.propose(id, raw, &shuffled));
            assert_eq!(names.is_ok(), again.is_ok(), "seed {seed}");
            let (Ok(names), Ok(again)) = (names, again) else {
                assert!(raw && id != "first", "seed {seed}: only a raw name that is taken may be refused");
                refused += 1;
                continue;
            };
            let again: HashMap<_, _> = shuffled.iter().zip(&again).collect();
            for (wanted, name) in wanted.iter().zip(&names) {
                let fits = |name: &str| {
                    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
                    (1..=64).contains(&name.len()) && name.bytes().all(allowed)
                };
                assert!(fits(name), "seed {seed}: {name:?}");
                assert!(name == wanted || !fits(wanted) || taken.0.contains_key(wanted), "seed {seed}: {wanted:?}");
                assert!(seen.insert(name.clone()), "seed {seed}: {name} twice");
                assert_eq!(again[wanted], name, "seed {seed}");
                suffixed += usize::from(*name != plain(wanted));
            }
            taken.take(id, &names);
        }
    }
    assert!(suffixed > 500 && refused > 500, "the cases hardly clash: {suffixed}, {refused}");
}

#[test]
fn accepted_ids_tenants_and_subjects_hold_nothing_that_could_split_or_escape() {
    let mut accepted = [0; 3];
    for seed in 0..CASES {
        let mut rng = Rng::with_seed(seed);
        let name = any_name(&mut rng).repeat(rng.usize(..4));
        let is_plain =
            (1..=128).contains(&name.len()) && name.is_ascii() && !name.contains(['/', ':', ' ', '\n', '\0']);
        if capmesh_manifest::is_id(&name) {
            assert!(is_plain && name != "." && name != "..", "seed {seed}: {name:?}");
            accepted[0] += 1;
        }
        if TenantId::parse(&name).is_ok() {
            assert!(is_plain && (name == "*" || !name.contains('*')), "seed {seed}: {name:?}");
            accepted[1] += 1;
        }
        let written = format!("{}:{name}", rng.choice(["code", "user", "api_key", "User", ""]).unwrap());
        if let Ok((kind, id)) = subject::parse(&written) {
            assert_eq!(format!("{}:{id}", kind.as_str()), written, "seed {seed}");
            assert!(!id.is_empty() && written.len() <= 256 && !id.contains(['\n', '\0']), "seed {seed}: {id:?}");
            accepted[2] += 1;
        }
    }
    assert!(accepted.iter().all(|count| *count > 200), "{accepted:?}");
}
