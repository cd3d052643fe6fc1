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
        .exits(2, &["at /id: it is required"]);

    let stricter = r#"{"required": ["id", "name"]}"#;
    shell
        .pipe(stricter, "schema add jobs -")
        .exits(2, &["give --format"]);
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
        .exits(3, &["its newest is 2"]);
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
    .exits(1, &["at /state", "numbers LOST 1"]);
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
        .exits(2, &["give --format avro"]);
}
