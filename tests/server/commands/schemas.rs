//! `tolva schema`.

use super::Shell;

#[test]
fn schema_is_added_enforced_shown_and_deleted() {
    let shell = Shell::new();
    shell.run("schema list jobs").exits(0, &["has no schema"]);
    shell.write("job.json", r#"{"required": ["id"]}"#);
    shell
        .run("schema add jobs job.json")
        .exits(0, &["schema version 1"]);
    shell
        .run("send jobs {}")
        .exits(2, &["at /id: this property is required"]);

    let stricter = r#"{"required": ["id", "name"]}"#;
    shell
        .pipe(stricter, "schema add jobs -")
        .exits(2, &["use --format"]);
    shell
        .pipe(stricter, "schema add jobs - --format jsonSchema")
        .exits(1, &["not backward compatible", "at /name"]);
    shell
        .pipe(stricter, "schema add jobs - --format jsonSchema -c forward")
        .exits(0, &["version 2"]);
    shell
        .run(r#"send jobs {"id":1} --schema-version 1"#)
        .exits(0, &[]);
    assert_eq!(shell.run("recv jobs --json").json()["schemaVersion"], 1);

    shell
        .run("schema list jobs")
        .exits(0, &["1  jsonSchema  backward", "2  jsonSchema  forward"]);
    assert_eq!(shell.output("schema show jobs").trim_end(), stricter);
    shell.run("schema delete jobs").exits(2, &["VERSION"]);
    shell
        .run("schema delete jobs 1")
        .exits(0, &["deleted schema version 1"]);
    shell
        .run("schema show jobs 1")
        .exits(3, &["the newest version is 2"]);
    shell
        .run("schema delete jobs --all")
        .exits(0, &["deleted every"]);
    shell.run("send jobs anything").exits(0, &[]);
}

#[test]
fn protobuf_change_that_alters_meaning_is_refused() {
    let shell = Shell::new();
    let add = |members: &str, values: &str| {
        let text = format!(
            "message Job {{ optional State state = 1; {members} }} enum State {{ NEW = 0; {values} }}"
        );
        shell.pipe(&text, "schema add jobs - --format protobuf")
    };
    let values = "PAID = 1; LOST = 2;";
    add("optional int32 tries = 2 [default = 3];", values).exits(0, &["version 1"]);
    add(
        "optional int32 tries = 2 [default = 3];",
        "LOST = 1; PAID = 2;",
    )
    .exits(1, &["at /state", "LOST is 1 in the reader"]);
    add("optional int32 tries = 2 [default = 5];", values).exits(1, &["at /tries", "default is 3"]);
    add("reserved 2;", values).exits(0, &["version 2"]);
    add("optional string note = 2;", values).exits(1, &["at /note", "reserves the number 2"]);
}

#[test]
fn file_is_read_however_it_was_saved() {
    let shell = Shell::new();
    let text = "// é\r\nmessage Job { required int32 id = 1; }\r\n";
    let marked = format!("\u{feff}{text}");
    for file in [
        text.into(),
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        shell.write("job.proto", file);
        shell
            .run("schema add jobs job.proto")
            .exits(0, &["version 1"]);
    }
    shell.write("job.proto", b"// \xe9");
    shell
        .run("schema add jobs job.proto")
        .exits(2, &["save it as UTF-8"]);
    shell.write(
        "job.json",
        r#"{"type": "record", "name": "Job", "fields": []}"#,
    );
    shell
        .run("schema add jobs job.json")
        .exits(2, &["use --format avro"]);
}

#[test]
fn imports_are_gathered_from_the_tree_and_from_included_folders() {
    let shell = Shell::new();
    shell.write(
        "api/shop/job.proto",
        "import 'shop/line.proto'; import 'options.proto'; message Job { required Line line = 1; }",
    );
    shell.write(
        "api/shop/line.proto",
        "import 'money.proto'; message Line { optional Money sum = 1; }",
    );
    shell.write("vendor/money.proto", "message Money {} // In cents.");
    shell.run("schema add jobs api/shop/job.proto").exits(
        2,
        &["in shop/line.proto", "never fetches files: money.proto"],
    );
    for _ in 0..2 {
        shell
            .run("schema add jobs api/shop/job.proto -I vendor")
            .exits(
                0,
                &["version 1", "with shop/line.proto", "with money.proto"],
            );
    }
    shell
        .run("schema show jobs --reference money.proto")
        .exits(0, &["In cents."]);
    shell
        .run("schema show jobs --reference options.proto")
        .exits(3, &["shop/line.proto"]);
    shell
        .run("schema add jobs api/shop/job.proto -I gone")
        .exits(2, &["not a directory"]);
}

#[test]
fn json_files_are_found_by_path_by_id_or_by_flag() {
    let shell = Shell::new();
    shell.write(
        "v1/job.json",
        r#"{"properties": {"a": {"$ref": "../shared/a"}, "c": {"$ref": "urn:example:c"}}}"#,
    );
    shell.write("shared/a.json", r#"{"items": {"$ref": "https://a.example/b"}, "not": {"$ref": "../v1/job.json#/properties/c"}}"#);
    shell.write(
        "vendor/deep/any.json",
        r#"{"$id": "https://a.example/b", "type": "integer"}"#,
    );
    shell.write("c.txt", r#"{"type": "null"}"#);
    shell
        .run("schema add jobs v1/job.json -I vendor")
        .exits(2, &["a reference named \"urn:example:c\""]);
    shell
        .run("schema add jobs v1/job.json -I vendor -r urn:example:c=c.txt")
        .exits(0, &["version 1"]);
    shell.run(r#"send jobs {"a":[1],"c":null}"#).exits(0, &[]);
    shell
        .run(r#"send jobs {"a":[true]}"#)
        .exits(2, &["at /a/0"]);
    shell.run(r#"send jobs {"c":1}"#).exits(2, &["at /c"]);
}

#[test]
fn avro_type_is_found_in_the_file_that_defines_it() {
    let shell = Shell::new();
    let fixed = |name, size| format!(r#"{{"type": "fixed", "name": "{name}", "size": {size}}}"#);
    shell.write(
        "job.avsc",
        r#"{"type": "record", "name": "a.Job", "fields": [{"name": "id", "type": "Id"}]}"#,
    );
    shell.write("Id.avsc", fixed("b.Id", 1));
    shell.write("new.avsc", fixed("a.Id", 2));
    shell.write("old.avsc", fixed("a.Id", 3));
    shell
        .run("schema add jobs job.avsc")
        .exits(2, &["new.avsc and", "old.avsc define a.Id", "--reference"]);
    shell.write("old.avsc", "");
    shell
        .run("schema add jobs job.avsc")
        .exits(0, &["with a.Id"]);
    shell.run("send jobs ab").exits(0, &[]);
    shell.run("send jobs a").exits(2, &["at /id"]);
}

#[test]
fn comments_are_dropped_only_to_get_under_the_limit() {
    let shell = Shell::new();
    shell.write(
        "job.proto",
        "import 'n.proto'; message Job { optional N n = 1; } // Kept.",
    );
    shell.write(
        "n.proto",
        format!("message N {{}} // {}", "x".repeat(300_000)),
    );
    shell
        .run("schema add jobs job.proto")
        .exits(0, &["version 1"]);
    shell.run("schema show jobs").exits(0, &["// Kept."]);
    assert_eq!(
        shell.output("schema show jobs -r n.proto").trim_end(),
        "message N {}"
    );
    shell.write("n.proto", format!("message N {{}} {}", ";".repeat(300_000)));
    shell
        .run("schema add jobs job.proto")
        .exits(2, &["with its references", "the limit is 256 KiB"]);
}
