//! Ranking, through the public API.

use capmesh_search::{Document, Index, Part, Vectors, rank};

fn tool<'a>(name: &'a str, description: &'a str) -> Document<'a> {
    Document { name, description, ..Document::default() }
}

fn vectors<const N: usize>(embeddings: &[[f32; N]]) -> Vectors {
    let mut vectors = Vectors::new(N);
    embeddings.iter().for_each(|embedding| vectors.push(embedding).unwrap());
    vectors
}

fn hits(parts: &[(&Index, Option<&Vectors>)], query: &str, embedding: Option<&[f32]>) -> Vec<(usize, usize)> {
    let parts: Vec<_> = parts.iter().map(|&(index, vectors)| Part { index, vectors }).collect();
    rank(&parts, query, embedding).map(|hit| (hit.part, hit.document)).collect()
}

fn find<'a>(tools: &[Document<'a>], query: &str) -> Vec<&'a str> {
    let index = Index::new(tools.iter().copied());
    hits(&[(&index, None)], query, None).into_iter().map(|(_, document)| tools[document].name).collect()
}

#[test]
fn only_matches_are_given() {
    let tools = [tool("sendMail", "Sends the message"), tool("forecast", "The weather"), tool("x", "Stars on GitHub")];
    assert_eq!(find(&tools, "sending the mails"), ["sendMail"]);
    assert_eq!(find(&tools, "github"), ["x"]);
    assert_eq!(find(&tools, "the"), ["forecast", "sendMail"]);
    for query in ["", " ", "?!", "calendar"] {
        assert!(find(&tools, query).is_empty(), "{query}");
    }
    assert!(find(&[], "mail").is_empty() && hits(&[], "mail", Some(&[1.0])).is_empty());
}

#[test]
fn a_name_counts_most_and_parameters_least() {
    let plain = Document { capability: "a", name: "b", title: "c", description: "d", input_schema: "e" };
    let tools = [
        Document { name: "parameter", input_schema: "invoice", ..plain },
        Document { name: "capability", capability: "invoice", ..plain },
        Document { name: "title", title: "invoice", ..plain },
        Document { name: "description", description: "invoice", ..plain },
        Document { name: "invoice", ..plain },
    ];
    assert_eq!(find(&tools, "invoices"), ["invoice", "capability", "title", "description", "parameter"]);
}

#[test]
fn repeating_a_word_does_not_beat_matching_more_words() {
    let stuffed = "invoice ".repeat(500);
    let tools = [tool("a", &stuffed), tool("b", "Refunds an invoice"), tool("c", "Refunds an order")];
    assert_eq!(find(&tools, "refund invoice")[0], "b");
}

#[test]
fn a_tool_whose_name_is_the_query_is_first() {
    let index = Index::new([tool("file_read", "Read a file"), tool("read_file", "Gives bytes"), tool("_", "")]);
    let vectors = vectors(&[[1.0, 0.0], [-1.0, 0.0], [0.0, 1.0]]);
    for embedding in [None, Some(&[1.0, 0.0][..])] {
        let first = |query| hits(&[(&index, Some(&vectors))], query, embedding)[0].1;
        assert_eq!([first("read file"), first(" read_file\n"), first("_")], [0, 1, 2]);
    }
}

#[test]
fn text_without_spaces_is_found() {
    let tools = [
        tool("zh", "查询城市的天气预报"),
        tool("train", "查询火车票"),
        tool("ja", "ファイルを検索します"),
        tool("th", "ค้นหาร้านอาหารใกล้เคียง"),
        tool("ko", "날씨를 알려줍니다"),
    ];
    for (query, name) in
        [("明天的天气", "zh"), ("票", "train"), ("ファイル検索", "ja"), ("อาหาร", "th"), ("날씨", "ko")]
    {
        assert_eq!(find(&tools, query), [name]);
    }
}

#[test]
fn statistics_are_over_all_parts_and_ties_keep_their_order() {
    let tools = [tool("a", "list"), tool("b", "list"), tool("c", "list"), tool("d", "list"), tool("e", "refund")];
    assert_eq!(find(&tools, "list refund"), ["e", "a", "b", "c", "d"]);
    let [first, empty, second] = [&tools[..3], &[], &tools[3..]].map(|tools| Index::new(tools.iter().copied()));
    let found = hits(&[(&first, None), (&empty, None), (&second, None)], "list refund", None);
    assert_eq!(found, [(2, 1), (0, 0), (0, 1), (0, 2), (2, 0)]);
}

#[test]
fn words_and_embeddings_both_count() {
    let index = Index::new([tool("a", "mail"), tool("b", "forecast"), tool("c", "rain"), tool("d", "rain man")]);
    let vectors = vectors(&[[0.0, 1.0], [1.0, 0.0], [1.0, 0.0], [0.0, 1.0]]);
    let found = |query| hits(&[(&index, Some(&vectors))], query, Some(&[1.0, 0.0]));
    assert_eq!(found("rain"), [(0, 2), (0, 1), (0, 3), (0, 0)]);
    assert_eq!(found("umbrella"), [(0, 1), (0, 2), (0, 0), (0, 3)]);
}

#[test]
fn a_part_without_usable_vectors_competes_by_its_words() {
    let embedded = Index::new([tool("a", "mail"), tool("b", "rain"), tool("c", "notes"), tool("d", "chess")]);
    let known = vectors(&[[0.0, 1.0], [1.0, 0.0], [0.1, 1.0], [0.2, 1.0]]);
    let other = Index::new([tool("e", "maps"), tool("f", "rain")]);
    for unusable in [None, Some(&Vectors::new(2)), Some(&vectors(&[[1.0; 3]; 2]))] {
        let found = hits(&[(&other, unusable), (&embedded, Some(&known))], "rain", Some(&[1.0, 0.0]));
        assert_eq!(found, [(1, 1), (0, 1), (1, 3), (1, 2), (1, 0)]);
    }
}

#[test]
fn too_few_or_too_many_vectors_do_not_shift_other_parts() {
    let index = Index::new([tool("a", ""), tool("b", "")]);
    let (few, many) = (vectors(&[[1.0, 1.0]]), vectors(&[[0.0, 1.0], [1.0, 0.0], [1.0, 0.0]]));
    let found = hits(&[(&index, Some(&many)), (&index, Some(&few)), (&index, None)], "x", Some(&[1.0, 0.0]));
    assert_eq!(found, [(0, 1), (1, 0), (0, 0)]);
}

#[test]
fn a_useless_query_embedding_is_ignored() {
    let (index, vectors) = (Index::new([tool("a", "mail"), tool("b", "rain")]), vectors(&[[1.0, 0.0], [0.0, 1.0]]));
    for embedding in [&[][..], &[0.0, 0.0], &[f32::NAN, 1.0], &[1.0]] {
        assert_eq!(hits(&[(&index, Some(&vectors))], "rain", Some(embedding)), [(0, 1)]);
    }
}

#[test]
fn the_text_for_a_model_is_plain() {
    let full = Document { capability: "mail", input_schema: "to", ..tool("send_mail", " Sends\n  a message.") };
    assert_eq!(full.text(), "mail: send mail: Sends a message.");
    assert_eq!(Document { description: "", ..full }.text(), "mail: send mail: to");
}

#[test]
fn huge_fields_and_queries_are_cut() {
    let words: String = (0..100_000).map(|number| format!("w{number}Q ")).collect();
    for text in [words, ('一'..='龥').collect(), "\u{fdfa}".repeat(100_000), "\u{301}".repeat(100_000)] {
        let text = text + " needle";
        let huge = Document { capability: &text, name: &text, title: &text, description: &text, input_schema: &text };
        assert!(huge.text().len() <= 1000);
        assert!(Index::new([huge]).bytes() < 50_000);
        assert_eq!(find(&[huge, tool("small", "needle")], "needle"), ["small"]);
        assert!(find(&[tool("small", "needle")], &text).is_empty());
    }
}

#[test]
fn a_word_of_any_script_is_found() {
    let characters: Vec<_> = ('\0'..='\u{1ffff}').collect();
    for some in characters.chunks(32) {
        let text = format!("{}ing", String::from_iter(some));
        assert_eq!(find(&[tool("-", &text)], &text), ["-"], "{text:?}");
    }
}
