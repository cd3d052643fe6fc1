//! `tolva exchange`.

use serde_json::json;

use super::Shell;

#[test]
fn exchange_is_made_bound_used_and_deleted() {
    let shell = Shell::new();
    shell
        .run("exchange bind orders jobs")
        .exits(3, &["`tolva exchange create orders`"]);
    shell
        .run("exchange create orders --type topic")
        .exits(0, &["created exchange \"orders\""]);
    shell
        .run("exchange bind orders jobs *.paid")
        .exits(0, &["added the binding"]);
    assert_eq!(
        shell.output("exchange bindings orders"),
        "TOPIC  EXCHANGE  KEY     HEADERS\njobs   -         *.paid  -\n"
    );
    assert_eq!(shell.output("exchange route orders eu.paid"), "jobs\n");

    shell.run("exchange send orders eu.placed m").exits(
        7,
        &["no route for this message, whose routing key is \"eu.placed\""],
    );
    let sent = shell
        .pipe(
            "whole\nfile",
            "exchange send orders eu.paid --file - --priority 3 --json",
        )
        .json();
    let received = shell.run("recv jobs --json").json();
    let fields = ["id", "body", "priority", "routingKey"].map(|field| received[field].clone());
    assert_eq!(
        json!(fields),
        json!([sent["routed"][0]["id"], "whole\nfile", 3, "eu.paid"])
    );

    shell
        .run("exchange send orders us.paid m")
        .exits(0, &["jobs"]);
    shell
        .run("work jobs --until-idle 200ms -- printenv TOLVA_EXCHANGE TOLVA_ROUTING_KEY")
        .exits(0, &["orders\nus.paid"]);

    shell
        .run("exchange unbind orders jobs *.paid")
        .exits(0, &["removed the binding"]);
    shell
        .run("exchange unbind orders jobs *.paid")
        .exits(0, &["no such binding"]);
    shell
        .run("exchange delete orders")
        .exits(0, &["deleted exchange"]);
    shell
        .run("exchange list")
        .exits(0, &["there are no exchanges"]);
}

#[test]
fn headers_other_exchanges_and_alternates_have_flags() {
    let shell = Shell::new();
    shell.output("exchange create spare --type fanout");
    shell.output("exchange bind spare jobs");
    shell.output("exchange create docs --type headers --alternate spare");
    shell.output("exchange bind docs spare --to-exchange -H fileType=pdf --has urgent --any");
    shell
        .run("exchange bindings docs")
        .exits(0, &[r#"any of {"fileType":"pdf","urgent":null}"#]);
    assert_eq!(shell.output("exchange route docs"), "jobs\n");

    shell.output("exchange set docs --alternate none");
    assert_eq!(
        shell.output("exchange route docs -H fileType=png"),
        "the message is unroutable\n"
    );
    assert_eq!(shell.output("exchange route docs -H urgent=no"), "jobs\n");
    shell
        .run("exchange show docs")
        .exits(0, &["headers", "bindings"]);
}
