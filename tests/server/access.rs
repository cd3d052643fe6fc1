//! Users and their rights, the ways round them that must not work, and the defaults of a server
//! with none.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;
use tolva::server::Users;
use tolva::{ErrorKind, Message};

use crate::support::{
    Client, PATIENCE, Process, Ran, RawConnection, Server, assert_mentions, each, eventually,
    serve, tolva,
};

struct Guarded {
    server: Server,
    directory: TempDir,
    root: Client,
}

fn user_command(directory: &TempDir, words: &str) -> Ran {
    tolva(
        directory.path(),
        &Vec::from_iter(["user"].into_iter().chain(words.split(' '))),
    )
}

impl Guarded {
    fn start() -> Self {
        let directory = TempDir::new().unwrap();
        let secret = user_command(&directory, "add root --admin * --publish * --consume *").stdout;
        let server = Server::start_with(&[
            "--users",
            directory.path().join("users.toml").to_str().unwrap(),
        ]);
        Self {
            root: server.with("authorization", format!("Bearer {}", secret.trim())),
            server,
            directory,
        }
    }

    /// Runs `tolva user`, has the server reload, and returns what was printed.
    fn change(&self, words: &str) -> String {
        let ran = user_command(&self.directory, words);
        let reloads = || {
            self.server
                .process
                .log()
                .matches("reloaded the users")
                .count()
        };
        ran.exits(0, &["SIGHUP"]);
        let before = reloads();
        self.server.process.signal(Signal::HUP);
        eventually("the reload", || (reloads() > before).then_some(()));
        ran.stdout.trim().to_owned()
    }

    fn user(&self, words: &str) -> Client {
        self.server.with(
            "authorization",
            format!("Bearer {}", self.change(&format!("add {words}"))),
        )
    }
}

#[test]
fn user_command_writes_a_private_file_and_keeps_its_comments() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("users.toml");
    let run = |words| user_command(&directory, words);
    std::fs::write(
        &file,
        "# ours\r\n[[user]]\r\nname = \"old\" # by hand\r\nsecret = \"s\"\r\n",
    )
    .unwrap();
    let hashed = run("add app --publish jobs --publish a,b").stdout;
    let plain = run("add sqs --consume * --plain --json").json()["secret"]
        .as_str()
        .unwrap()
        .to_owned();
    let text = std::fs::read_to_string(&file).unwrap();
    assert_mentions(&text, &["# ours", "# by hand", &plain]);
    assert!(hashed.trim().len() > 40 && !text.contains(hashed.trim()));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);

    run("add app --admin x").exits(1, &["exists"]);
    run("add idle").exits(2, &["--publish"]);
    run("add idle --admin").exits(2, &["no pattern", "--admin '*'"]);
    run("add a:b --admin x").exits(2, &["colon"]);
    run("rotate nobody").exits(1, &["no user named"]);
    assert_eq!(std::fs::read_to_string(&file).unwrap(), text);
    run("set sqs --admin q --consume").exits(0, &[]);
    run("remove old").exits(0, &[]);
    let users = &run("list --json").json()["users"];
    assert_eq!(
        (each(users, "publish"), each(users, "consume")),
        (
            vec![json!(["jobs", "a,b"]), json!([])],
            vec![json!([]), json!([])]
        )
    );
}

#[test]
fn revoked_user_loses_its_connections_and_others_keep_theirs() {
    let mut guarded = Guarded::start();
    let queue = guarded.root.queue(json!({}));
    let [leaver, stayer] = ["leaver", "stayer"]
        .map(|name| guarded.change(&format!("add {name} --consume jobs --publish jobs")));
    let mut open = |name, secret| {
        guarded
            .server
            .native()
            .credentials(name, secret)
            .connect()
            .unwrap()
            .open_queue("jobs")
            .unwrap()
    };
    let leaving = open("leaver", &leaver);
    let staying = open("stayer", &stayer);
    staying
        .producer()
        .publish(Message::new("a private body"))
        .unwrap();
    let held = staying.consumer().unwrap().recv().unwrap();
    let mut poll = RawConnection::open(&guarded.server);
    let head = format!("HTTP/1.1\r\nauthorization: Bearer {leaver}\r\n");
    poll.write(format!(
        "GET /v1/queues {head}\r\nPOST /v1/queues/jobs/lease {head}content-length: 16\r\n\r\n{{\"waitMs\":60000}}"
    ));
    poll.response().ok();

    guarded.change("remove leaver");
    poll.await_close();
    assert_eq!(
        leaving
            .consumer()
            .and_then(|it| it.recv_timeout(PATIENCE))
            .unwrap_err()
            .kind(),
        ErrorKind::Unauthenticated
    );
    assert_eq!(queue.stat("inFlight"), 1);
    held.ack().unwrap().wait().unwrap();

    std::fs::write(
        guarded.directory.path().join("users.toml"),
        format!("[[user]]\nsecret = {stayer}"),
    )
    .unwrap();
    guarded.server.process.signal(Signal::HUP);
    let log = eventually("the refusal", || {
        Some(guarded.server.process.log()).filter(|log| log.contains("kept the old users"))
    });
    staying.producer().publish(Message::null()).unwrap();
    assert!(
        [&leaver, &stayer, "a private body"]
            .iter()
            .all(|private| !log.contains(*private)),
        "{log}"
    );
}

#[test]
fn reloading_a_file_with_no_users_keeps_the_old_ones() {
    let mut guarded = Guarded::start();
    let secret = guarded.change("add shop --admin jobs");
    let connected = guarded
        .server
        .native()
        .credentials("shop", &secret)
        .patience(Duration::ZERO)
        .connect()
        .unwrap();
    let refusals = || {
        guarded
            .server
            .process
            .log()
            .matches("it contains no users")
            .count()
    };
    for (before, text) in ["", "\u{feff}\r\n", "# [[user]]\n", "user = []"]
        .into_iter()
        .enumerate()
    {
        std::fs::write(guarded.directory.path().join("users.toml"), text).unwrap();
        guarded.server.process.signal(Signal::HUP);
        eventually("the refusal", || (refusals() > before).then_some(()));
        guarded.root.get("/v1/queues").ok();
        connected.queues("", 1).unwrap();
        assert_eq!(guarded.server.get("/v1/queues").status, 401);
    }
}

#[test]
fn server_does_not_start_with_an_empty_users_file_and_the_last_user_stays() {
    let directory = TempDir::new().unwrap();
    std::fs::write(directory.path().join("users.toml"), "").unwrap();
    let mut process = Process::spawn(serve(directory.path()).args([
        "--http",
        "127.0.0.1:0",
        "--users",
        "users.toml",
    ]));
    assert_eq!(process.exit_code(), Some(2));
    assert_mentions(
        &process.log(),
        &["users.toml", "it contains no users", "tolva user add"],
    );

    user_command(&directory, "add only --admin *").exits(0, &[]);
    user_command(&directory, "remove only").exits(1, &["last user", "rotate"]);
    user_command(&directory, "list").exits(0, &["only"]);
}

#[test]
fn embedded_server_refuses_an_empty_set_of_users() {
    let broker = tolva::Broker::builder().open().unwrap();
    let users = Users::parse("[[user]]\nname = 'a'\nsecret = 's'").unwrap();
    let server = tolva::server::Server::builder()
        .users(users)
        .start(&broker, Vec::new())
        .unwrap();
    assert_eq!(
        server.set_users(&Users::default()).unwrap_err().kind(),
        ErrorKind::Invalid
    );
}

#[test]
fn users_and_settings_saved_as_utf_16_or_with_a_byte_order_mark_are_read() {
    let encodings: [fn(&str) -> Vec<u8>; 3] = [
        |text| text.into(),
        |text| text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for encode in encodings {
        let directory = TempDir::new().unwrap();
        let save = |name: &str, text: &str| {
            let path = directory.path().join(name);
            std::fs::write(&path, encode(&format!("\u{feff}{text}\r\n"))).unwrap();
            path.to_str().unwrap().to_owned()
        };
        let users = save("users.toml", "[[user]]\r\nname = 'zoë'\r\nsecret = 's'");
        let server = Server::start_with(&[
            "--config",
            &save("tolva.toml", &format!("users = '{users}'")),
        ]);
        assert_eq!(server.get("/v1/queues").status, 401);
        server
            .with("authorization", "Bearer s")
            .get("/v1/queues")
            .ok();

        user_command(&directory, "add app --admin *").exits(0, &[]);
        assert_eq!(
            each(
                &user_command(&directory, "list --json").json()["users"],
                "name"
            ),
            ["app", "zoë"]
        );
    }
}

#[test]
fn no_exchange_dead_letter_target_transaction_or_receipt_reaches_another_users_topic() {
    let guarded = Guarded::start();
    let theirs = guarded.root.create("/v1/queues/theirs", json!({}));
    let user = guarded.user("u --admin m* --publish m* --consume m*");
    let mine = user.create("/v1/queues/mine", json!({}));
    let refused = |method, path, body| {
        user.send(method, path, body)
            .fails(403, "forbidden", &["\"u\""])
    };
    refused("PUT", "/v1/queues/mine", json!({"deadLetter": "theirs"}));
    user.send(
        "PUT",
        "/v1/queues/mine",
        json!({"deadLetter": "my-failures"}),
    )
    .ok();

    let exchange = user.create("/v1/exchanges/my-x", json!({"type": "fanout"}));
    refused(
        "POST",
        "/v1/exchanges/my-x/bindings",
        json!({"queue": "theirs"}),
    );
    refused("PUT", "/v1/exchanges/my-x", json!({"alternate": "their-x"}));
    exchange.post("/bindings", json!({"queue": "mine"})).ok();
    guarded
        .root
        .send(
            "POST",
            "/v1/exchanges/my-x/bindings",
            json!({"queue": "theirs"}),
        )
        .ok();
    let routed = exchange.post("/messages", json!({"body": "x"}));
    assert!(!routed.ok().to_string().contains("theirs"));
    // Its owner has bound it.
    assert_eq!((mine.stat("lag"), theirs.stat("lag")), (1, 1));
    mine.post("/purge", json!({})).ok();
    theirs.post("/purge", json!({})).ok();
    assert!(
        !exchange
            .get("/bindings")
            .ok()
            .to_string()
            .contains("theirs")
    );

    let to = |queue| json!({"queue": queue, "messages": [{"body": "x"}]});
    refused(
        "POST",
        "/v1/transactions",
        json!({"publishes": [to("mine"), to("theirs")]}),
    );
    refused(
        "PUT",
        "/v1/transactions/t",
        json!({"publishes": [to("mine")], "checkBackQueue": "theirs"}),
    );
    assert_eq!((mine.stat("lag"), theirs.stat("lag")), (0, 0));

    theirs.publish_all(&["x"]);
    let receipts = each(&theirs.lease_all()["messages"], "receipt");
    mine.post("/ack", json!({"receipts": receipts}))
        .fails(400, "invalid", &["not issued"]);
    user.send(
        "POST",
        "/v1/transactions",
        json!({"acks": [{"queue": "mine", "receipts": receipts}]}),
    )
    .fails(400, "invalid", &[]);
    assert_eq!(
        (
            theirs.stat("lag"),
            each(&user.get("/v1/queues").ok()["queues"], "name")
        ),
        (1, vec![json!("mine")])
    );
    refused("GET", "/v1/queues/no-such-queue", json!({}));
}

#[test]
fn admin_cannot_read_a_topic_through_its_dead_letters_nor_spell_another_queues() {
    let guarded = Guarded::start();
    let admin = guarded.user("a --admin pay --admin tap --consume tap");
    admin.create("/v1/queues/pay", json!({}));
    admin
        .send("PUT", "/v1/queues/pay", json!({"deadLetter": "tap"}))
        .fails(403, "forbidden", &["consume right on \"pay\""]);
    admin
        .send("PUT", "/v1/topics/pay/groups/roll", json!({}))
        .fails(403, "forbidden", &["pay.roll.dlq"]);
    admin
        .send(
            "PUT",
            "/v1/topics/pay/groups/roll",
            json!({"deadLetter": null}),
        )
        .ok();
}

#[test]
fn admin_cannot_expire_a_queue_into_dead_letters_that_it_may_read() {
    let guarded = Guarded::start();
    let admin = guarded.user("a --admin pay* --consume pay.dlq");
    admin.create("/v1/queues/pay", json!({}));
    let refused = |change| {
        admin
            .send("PUT", "/v1/queues/pay", change)
            .fails(403, "forbidden", &["consume right"])
    };
    refused(json!({"deadLetterExpired": true}));
    guarded
        .root
        .send("PUT", "/v1/queues/pay", json!({"deadLetterExpired": true}))
        .ok();
    refused(json!({"maxAgeMs": 1}));
}

#[test]
fn publisher_neither_makes_queues_for_check_back_nor_sees_keys() {
    let guarded = Guarded::start();
    let orders = guarded.root.create("/v1/queues/orders", json!({}));
    let shop = guarded.user("s --publish orders*");
    let prepare = || {
        shop.send(
            "PUT",
            "/v1/transactions/t",
            json!({"checkBackQueue": "orders-asked"}),
        )
    };
    prepare().fails(403, "forbidden", &["admin right"]);
    guarded.root.create("/v1/queues/orders-asked", json!({}));
    prepare().ok();

    orders
        .post(
            "/messages",
            json!({"messages": vec![json!({"body": "x", "orderingKey": "alice"}); 100]}),
        )
        .ok();
    let names_alice = |stats: serde_json::Value| stats.to_string().contains("alice");
    assert!(names_alice(guarded.root.get("/v1/queues/orders").ok()));
    assert!(!names_alice(shop.get("/v1/queues/orders").ok()));
}

#[test]
fn dead_letters_are_read_and_replayed_with_rights_on_their_queue_alone() {
    let guarded = Guarded::start();
    let user = guarded.user("u --admin jobs --publish jobs --consume jobs");
    let queue = user.queue(json!({}));
    queue.publish_all(&["poison"]);
    queue.settle("/nack", &queue.lease_all(), json!({"permanent": true}));
    queue.await_stat("deadLetters", 1);
    assert_eq!(
        queue.get("/dead-letters").ok()["messages"][0]["body"],
        "poison"
    );
    assert_eq!(
        (
            queue.post("/dead-letters/replay", "").ok()["replayed"].as_u64(),
            user.get("/v1/queues/jobs.dlq").status
        ),
        (Some(1), 403)
    );
}

#[test]
fn scrape_shows_a_user_only_its_own_topics() {
    let mut guarded = Guarded::start();
    let secret = guarded.change("add team --admin * --namespace team");
    let team = guarded
        .server
        .native()
        .credentials("team", &secret)
        .namespace("team")
        .connect()
        .unwrap();
    team.queue("my-secret", Default::default()).unwrap();
    for name in ["mine", "theirs"] {
        guarded
            .root
            .create(&format!("/v1/queues/{name}"), json!({}));
    }
    let prepared = json!({"publishes": [{"queue": "theirs", "messages": [{"body": "x"}]}], "checkBackQueue": "theirs"});
    guarded
        .root
        .send("PUT", "/v1/transactions/t", prepared)
        .ok();
    guarded
        .server
        .with("authorization", "Bearer wrong")
        .get("/metrics")
        .fails(401, "unauthenticated", &[]);

    let own = guarded.user("u --consume m* --namespace=").scrape("");
    let all = guarded.root.scrape("");
    assert_eq!(
        (own.topics(), own.value("tolva_topics")),
        (vec!["mine"], 1.0)
    );
    assert!(
        ["theirs", "my-secret"]
            .iter()
            .all(|name| !own.0.contains(name) && all.0.contains(name))
    );
    assert_eq!(
        [
            all.value("tolva_failed_logins_total"),
            all.value("tolva_prepared_transactions")
        ],
        [1.0; 2]
    );
    assert!(all.value("tolva_connections") >= 2.0);
}

#[test]
fn commands_take_credentials_from_the_url_or_a_variable_and_never_show_them() {
    let mut guarded = Guarded::start();
    let secret = guarded.change("add team --admin * --namespace team --namespace=");
    let http = guarded.server.address();
    let native = guarded.server.process.address("tolva");
    let run = |url: String, words: &[&str]| {
        tolva(
            guarded.directory.path(),
            &[words, &["--url", &url]].concat(),
        )
    };
    run(
        format!("http://team:{secret}@{http}"),
        &["queue", "create", "q"],
    )
    .exits(0, &["created"]);
    run(format!("tolva://{secret}@{native}"), &["send", "q", "x"]).exits(8, &["no publish right"]);
    run(format!("tolva://{native}"), &["queue", "list"]).exits(8, &["requires authentication"]);
    run(
        format!("tolva://{native}"),
        &["queue", "list", "--user", "team"],
    )
    .exits(2, &["TOLVA_SECRET"]);
    let mistyped = run(
        format!("tolva://team:{secret}@{native}:x"),
        &["queue", "list"],
    );
    assert!(
        mistyped.code == Some(2) && !mistyped.stderr.contains(&secret),
        "{mistyped:?}"
    );

    let clients = guarded
        .server
        .native()
        .credentials("team", &secret)
        .patience(Duration::ZERO);
    assert!(!format!("{clients:?}").contains(&secret));
    assert!(
        clients
            .clone()
            .namespace("team")
            .connect()
            .unwrap()
            .queues("", 1)
            .unwrap()
            .is_empty()
    );
    assert_eq!(
        clients.namespace("other").connect().unwrap_err().kind(),
        ErrorKind::Forbidden
    );
}

#[test]
fn server_with_no_users_will_not_listen_beyond_loopback() {
    let directory = TempDir::new().unwrap();
    let mut process = Process::spawn(serve(directory.path()).args(["--http", "0.0.0.0:0"]));
    assert_eq!(process.exit_code(), Some(2));
    assert_mentions(
        &process.log(),
        &["not a loopback address", "--users", "--insecure"],
    );
    assert!(!directory.path().join("tolva-data").exists());
}

#[test]
fn requests_of_a_foreign_page_are_refused() {
    let server = Server::start_with(&["--allow-host", "broker.example"]);
    let own = format!("http://{}", server.address());
    for (header, value, status) in [
        ("origin", &*own, 200),
        ("origin", "https://broker.example", 200),
        ("origin", "https://evil.example", 403),
        ("origin", "http://127.0.0.1:1", 403),
        ("origin", "null", 403),
        ("host", "localhost:7680", 200),
        ("host", "[::1]:7680", 200),
        ("host", "Broker.Example:7680", 200),
        ("host", "evil.example:7680", 403),
        ("host", "localhost.evil.example", 403),
        ("sec-fetch-site", "same-origin", 200),
        ("sec-fetch-site", "cross-site", 403),
    ] {
        assert_eq!(
            server
                .with(header, value)
                .send("PUT", "/v1/queues/q", "")
                .status,
            status,
            "{header}: {value}"
        );
    }
    server
        .with("host", "probe.cluster.example")
        .get("/healthz")
        .ok();
    let guarded = Guarded::start();
    guarded
        .root
        .with("host", "any.example")
        .get("/v1/queues")
        .ok();
    guarded
        .root
        .with("origin", "https://evil.example")
        .get("/v1/queues")
        .fails(403, "forbidden", &["evil.example"]);
    assert!(
        guarded.server.get("/v1/queues").headers["www-authenticate"]
            .to_str()
            .unwrap()
            .starts_with("Basic")
    );
}

#[test]
fn pull_without_the_right_to_consume_says_so() {
    let mut guarded = Guarded::start();
    guarded.root.queue(json!({}));
    let secret = guarded.change("add shop --publish jobs");
    let client = guarded
        .server
        .native()
        .credentials("shop", &secret)
        .connect()
        .unwrap();
    let consumer = client.open_queue("jobs").unwrap().consumer().unwrap();
    assert_eq!(
        consumer.try_recv().unwrap_err().kind(),
        tolva::ErrorKind::Forbidden
    );
}

#[test]
fn transaction_id_belongs_to_its_user_and_an_admin_can_decide_one_in_doubt() {
    let mut guarded = Guarded::start();
    let jobs = guarded.root.queue(json!({}));
    let [alice, bob] = ["alice", "bob"].map(|name| guarded.user(&format!("{name} --publish *")));
    let publishes = json!([{"queue": "jobs", "messages": [{"body": "x"}]}]);
    alice
        .send(
            "POST",
            "/v1/transactions",
            json!({"transactionId": "order-17"}),
        )
        .ok();
    let run = || {
        bob.send(
            "POST",
            "/v1/transactions",
            json!({"transactionId": "order-17", "publishes": publishes}),
        )
        .ok()
    };
    assert_eq!([&run()["duplicate"], &run()["duplicate"]], [false, true]);
    assert_eq!(jobs.stat("lag"), 1);

    // Neither a rollback that comes first nor one that comes later touches another user's
    // transaction.
    alice
        .send("POST", "/v1/transactions/late/rollback", "")
        .ok();
    for (user, id) in [
        (&bob, "late"),
        (&bob, "both"),
        (&alice, "both"),
        (&bob, "one"),
    ] {
        user.send(
            "PUT",
            &format!("/v1/transactions/{id}"),
            json!({"publishes": publishes}),
        )
        .ok();
    }
    alice
        .get("/v1/transactions/one")
        .fails(404, "notFound", &[]);
    alice.send("POST", "/v1/transactions/one/rollback", "").ok();
    guarded.server.crash_and_restart();

    let root = &guarded.root;
    assert_eq!(
        each(
            &alice.get("/v1/transactions").ok()["transactions"],
            "transactionId"
        ),
        ["both"]
    );
    let first_page = root.get("/v1/transactions?limit=1").ok();
    assert_eq!(
        (
            each(&first_page["transactions"], "user"),
            &first_page["next"]
        ),
        (vec![json!("alice"), json!("bob")], &json!("both"))
    );
    for is_repeat in [false, true] {
        let decided = root.send("POST", "/v1/transactions/one/commit", "").ok();
        assert_eq!(
            (&decided["user"], &decided["duplicate"]),
            (&json!("bob"), &json!(is_repeat))
        );
    }
    root.send("POST", "/v1/transactions/both/commit", "")
        .fails(409, "conflict", &["alice", "bob"]);
    root.send(
        "POST",
        "/v1/transactions/both/rollback",
        json!({"user": "alice"}),
    )
    .ok();
    assert_eq!(
        alice.get("/v1/transactions/both").ok()["state"],
        "rolledBack"
    );
    assert_eq!(bob.get("/v1/transactions/both").ok()["state"], "prepared");
    root.get("/v1/transactions/order-17")
        .fails(404, "notFound", &[]);
    assert_eq!(jobs.stat("lag"), 2);

    // An admin who comes too late is told so.
    bob.send("POST", "/v1/transactions/late/commit", "").ok();
    root.send("POST", "/v1/transactions/late/rollback", "")
        .fails(409, "conflict", &[]);
    assert_eq!(
        root.get("/v1/transactions/late?user=bob").ok()["state"],
        "committed"
    );
}

#[test]
fn slash_among_a_users_namespaces_is_the_default_one() {
    let guarded = Guarded::start();
    guarded.user("app --admin * --namespace /").queue(json!({}));
    guarded.root.get("/v1/queues/jobs").ok();
}
