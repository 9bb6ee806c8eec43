//! What goes with a definition: icons, cards, headers, and schemas that a strict client must be able to read.

use super::*;
use crate::unruly::{in_both_eras, start};

in_both_eras!(a_server_is_told_that_cards_can_be_shown);

async fn a_server_is_told_that_cards_can_be_shown(era: &str) {
    let keys = json!({"transport": {"env": {"ERA": era}}});
    let mesh = start(curious(Mesh::builder(Shape::Up).gateway(), "c", json!({}), keys)).await;
    let cards = json!({"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}});
    let plain = client(&mesh, "user:ann").await;
    let told = call(&plain, "c_told", json!({})).await["result"]["structuredContent"].take();
    assert_eq!((&told["declared"]["extensions"], &told["now"]["extensions"]), (&cards, &Value::Null));
    let told = call(&plain.initialized(json!({"extensions": cards})).await, "c_told", json!({})).await;
    assert_eq!(told["result"]["structuredContent"]["now"]["extensions"] == cards, era == "new");
}

#[tokio::test]
async fn headers_must_agree_with_the_arguments_that_they_repeat() {
    let marked = |kind: &str, header: &str| json!({"type": kind, "x-mcp-header": header});
    let properties = json!({
        "region": marked("string", "Region"), "dry": marked("boolean", "Dry"),
        "at": {"type": "object", "properties": {"shard": marked("integer", "Shard")}},
        "ratio": marked("number", "Ratio"), "spaced": marked("string", "No Token"), "list": {"items": marked("string", "Item")},
    });
    let lists = json!({"tools": [{"name": "t", "inputSchema": {"type": "object", "properties": properties}}]});
    let mesh = start(curious(Mesh::builder(Shape::Up).gateway(), "c", lists, json!({}))).await;
    let http = client(&mesh, "user:ann").await;
    let listed = http.mcp("/mcp", "tools/list", json!({})).await.text;
    assert_eq!(listed.matches("x-mcp-header").count(), 3, "a client drops a tool that has any of the others");

    let (eu, region) = (json!({"region": "eu"}), "mcp-param-region");
    let cases: [(_, &[_], _); 12] = [
        (eu.clone(), &[(region, "eu"), ("mcp-param-unknown", "x")], true),
        (json!({"region": "Zürich"}), &[(region, "=?base64?WsO8cmljaA==?=")], true),
        (json!({"dry": true, "at": {"shard": 42}}), &[("mcp-param-dry", "true"), ("mcp-param-shard", "42.0")], true),
        (json!({"ratio": 0.5, "spaced": "x", "list": ["x"]}), &[], true),
        (eu.clone(), &[], false),
        (eu.clone(), &[(region, "us")], false),
        (eu.clone(), &[(region, "eu"), (region, "us")], false),
        (eu.clone(), &[(region, "=?base64?ZXU?=")], false),
        (json!({"region": "Zürich"}), &[(region, "Zürich")], false),
        (json!({}), &[(region, "eu")], false),
        (json!({"dry": true}), &[("mcp-param-dry", "True")], false),
        (json!({"at": {"shard": 42}}), &[("mcp-param-shard", "41")], false),
    ];
    for (arguments, headers, passes) in cases {
        let request = stateless(&http, "tools/call", json!({"name": "c_t", "arguments": arguments}), json!({}));
        let answer =
            Answer::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, value.as_bytes())))
                .await;
        match passes {
            true => assert_eq!(answer.json()["result"]["structuredContent"], arguments, "{headers:?}"),
            false => assert_eq!((answer.status, &answer.json()["error"]["code"]), (400, &json!(-32020)), "{headers:?}"),
        }
    }
    assert_eq!(call(&http, "c_t", eu.clone()).await["result"]["structuredContent"], eu, "an older client sends none");
}

#[tokio::test]
async fn a_strict_client_lists_everything_whatever_one_item_holds() {
    let patterns = [
        r"\A\w+\Z",
        r"(?i)abc",
        r"(?i:a)b",
        r"(?P<n>a)",
        r"[\w-.]+",
        r"a\-b",
        r"\_\:",
        r"\p{Alpha2}",
        r"\p{Han}",
        "a{,3}",
        "a++",
        "[[:alpha:]]",
        "a]",
        r"\x{41}",
        r"(?<n>a)|(?<n>b)",
        "(",
        r"\h",
        r"\2",
        "[z-a]",
        r"\ ",
    ];
    let unsound = patterns.map(|pattern| json!({"type": "string", "pattern": pattern})).into_iter().chain([
        json!({"$ref": "#/$defs/missing"}),
        json!({"$ref": "https://example.com/x.json"}),
        json!({"$ref": "#/$defs/a"}),
        json!({"$ref": "#/components/foreign"}),
        json!({"$ref": "#name"}),
        json!({"patternProperties": {r"\A": {}}}),
        json!({"minimum": 0, "exclusiveMinimum": true}),
        json!({"type": "string", "required": true}),
        json!({"type": "int"}),
        json!({"id": "x"}),
        json!({"nullable": true}),
        json!({"enum": []}),
        json!({"anyOf": {}}),
        json!({"format": 1}),
        json!({"not": {"pattern": "("}}),
        json!({"$id": "#/a b"}),
        json!({"formatMinimum": "2020"}),
    ]);
    let wrapped = |property: Value| {
        let mut schema = json!({"type": "object", "properties": {"v": property, "n": {"type": "integer"}}});
        if property["$ref"] == "#/$defs/a" {
            schema["$defs"] = json!({"a": {"$ref": "#/$defs/b"}, "b": {"$ref": "#/$defs/a"}});
        }
        schema["components"] = json!({"foreign": {"pattern": r"\Z"}});
        schema
    };
    let sound =
        wrapped(json!({"oneOf": [{"pattern": r"^(?<a>[\p{L}\-.]+)(?!x)\/\d{2}$", "format": "uri"}, {"$ref": "#"}]}));
    let icon = json!({"src": "https://example.com/i.png", "sizes": ["48x48"]});
    let icons = json!([{"src": "https://example.com/i.png", "sizes": "48x48", "theme": "blue"}, {"src": "javascript:alert(1)"}, 7]);
    let mut tools = vec![json!({"name": "sound", "outputSchema": sound, "icons": icons})];
    tools
        .extend(unsound.enumerate().map(|(at, each)| json!({"name": format!("t{at}"), "outputSchema": wrapped(each)})));
    let lists = json!({
        "tools": tools,
        "resources": [{"name": "no URI"}, {"uri": "made://1", "description": null, "size": "9", "icons": icons}],
        "resourceTemplates": [{"uriTemplate": "made://{n}", "name": "n", "icons": "none"}],
        "prompts": [{"name": "p", "arguments": [{"name": "a", "required": "yes"}, {}], "icons": icons}],
    });
    let mesh = start(curious(Mesh::builder(Shape::Up).gateway(), "c", lists, json!({}))).await;
    let mut strict = std::process::Command::new("node");
    strict.arg(SDKS.join("strict.mjs")).arg(format!("{}/mcp", mesh.url()));
    strict.env("CAPMESH_KEY", mesh.key(KeyKind::Subject, "acme", "user:ann").await);
    let seen = Output::of(strict).await.json();

    let listed = Vec::from_iter(seen["tools"].as_array().unwrap().iter().skip_while(|tool| tool["name"] != "c_sound"));
    assert_eq!((listed.len(), &listed[0]["outputSchema"], &listed[0]["icons"]), (tools.len(), &sound, &json!([icon])));
    for tool in listed {
        assert_eq!(tool["outputSchema"]["properties"]["n"]["type"], "integer", "what is sound stays: {tool}");
    }
    assert_eq!(seen["resources"], json!([{"uri": "made://1", "name": "made://1", "icons": [icon]}]));
    assert_eq!(seen["resourceTemplates"], json!([{"uriTemplate": "made://{n}", "name": "n"}]));
    assert_eq!(seen["prompts"], json!([{"name": "p", "arguments": [{"name": "a"}], "icons": [icon]}]));
}
