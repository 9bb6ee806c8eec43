//! The core knows nothing of what providers mean. The Python client's tests run the example provider.

use std::fs;

use walkdir::WalkDir;

use crate::harness::*;

const CORE: [&str; 9] =
    ["registry", "config", "quota", "store", "hostdesk", "supervisor", "platform", "manifest", "package"];
const BUSINESS_WORDS: &str = "book books booked booking bookings booker calendar calendars caldav appointment meeting \
    reschedule attendee mail mails smtp outbox inference summarize summarise wiki applicant";

/// What in `text` belongs to a built-in or a provider. Words end at case changes too, as in `MailSender`.
fn business_in(text: &str, ids: &[String]) -> Vec<String> {
    let mut spaced = String::new();
    for (before, letter) in [' '].into_iter().chain(text.chars()).zip(text.chars()) {
        if !letter.is_alphabetic() || before.is_lowercase() && letter.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(letter.to_lowercase().filter(|letter| letter.is_alphabetic()));
    }
    let words = spaced.split_whitespace().filter(|word| BUSINESS_WORDS.split_whitespace().any(|each| each == *word));
    words.chain(ids.iter().map(String::as_str).filter(|id| text.contains(id))).map(Into::into).collect()
}

#[test]
fn no_core_service_names_a_builtin_or_its_business() {
    let manifests =
        fs::read_dir(repository("capabilities")).unwrap().map(|entry| entry.unwrap().path().join("manifest.yaml"));
    let manifests: Vec<_> = manifests.filter_map(|path| fs::read_to_string(path).ok()).collect();
    let ids = manifests.iter().map(|text| text.lines().find_map(|line| line.strip_prefix("id: ")).unwrap());
    // An id that is a plain word, such as `jobs`, counts only as a string.
    let ids = ids.map(|id| if id.contains(['.', '_', '-']) { id.to_owned() } else { format!("\"{id}\"") });
    let ids: Vec<_> = ids.chain(capmesh_providers::OPS.iter().map(ToString::to_string)).collect();
    let planted = business_in(r#"struct MailSender; // email max_bookings "ask_visitor" corpus_search"#, &ids);
    assert_eq!(planted, ["mail", "bookings", "ask_visitor", "corpus_search"]);

    let mut found = Vec::new();
    for service in CORE {
        let folders = ["services", "libs", "migrations", "proto/capmesh"].map(|top| repository(top).join(service));
        assert!(folders[..2].iter().any(|folder| folder.exists()), "{service}");
        let folders = folders.into_iter().filter(|folder| folder.exists());
        for file in folders.flat_map(WalkDir::new).map(Result::unwrap).filter(|entry| entry.file_type().is_file()) {
            for (number, line) in (1..).zip(String::from_utf8_lossy(&fs::read(file.path()).unwrap()).lines()) {
                found.extend(
                    business_in(line, &ids).iter().map(|word| format!("{}:{number}: {word}", file.path().display())),
                );
            }
        }
    }
    assert!(found.is_empty(), "the core must not know what a capability means:\n{}", found.join("\n"));
}
