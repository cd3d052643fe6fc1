//! Shows the outbox pattern with an idempotent consumer. A shop commits each order together with
//! its event, and `tolva relay` publishes the events. The billing consumer applies each event
//! exactly once, even though it crashes between its commit and its ack.
//!
//! The example starts its own broker. It creates its own database schema, and drops that schema
//! afterwards. The `tolva` binary must be on the `PATH`, or the `TOLVA` variable must contain its
//! path. Run the example with:
//!
//! ```sh
//! DATABASE_URL=postgres://me@localhost/scratch cargo run --example outbox
//! ```

use std::env;
use std::process::Command;

use postgres::{Client, NoTls};
use tolva::server::{FrontEnd, Listener, Server};
use tolva::{Backoff, Broker, Delivery, Queue, QueueConfig};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const TABLES: &str = "
    CREATE TABLE orders (customer text, cents bigint);
    CREATE TABLE balances (customer text PRIMARY KEY, cents bigint);
    CREATE TABLE inbox (dedupe_key bytea PRIMARY KEY)";

/// Commits the order and its event in one transaction, so that both are stored or neither is.
fn place_order(database: &mut Client, customer: &str, cents: i64) -> Result<()> {
    let mut transaction = database.transaction()?;
    transaction.execute("INSERT INTO orders VALUES ($1, $2)", &[&customer, &cents])?;
    let event = "INSERT INTO outbox (topic, ordering_key, body) VALUES ('orders', $1, $2)";
    transaction.execute(event, &[&customer, &cents.to_string()])?;
    if cents > 10_000 {
        println!("{customer}'s order of {cents} is over the limit, and is rolled back");
        return Ok(transaction.rollback()?);
    }
    Ok(transaction.commit()?)
}

/// Commits the charge together with the event's dedupe key. If the event is delivered again, this
/// function finds the key and does nothing.
fn bill(database: &mut Client, event: &Delivery) -> Result<()> {
    let customer = str::from_utf8(event.ordering_key().ok_or("the event has no key")?)?;
    let cents: i64 = str::from_utf8(event.body())?.parse()?;
    let mut transaction = database.transaction()?;
    if transaction.execute(
        "INSERT INTO inbox VALUES ($1) ON CONFLICT DO NOTHING",
        &[&event.dedupe_key()],
    )? == 0
    {
        println!("{customer} has been billed for this {cents} already");
        return Ok(());
    }
    let add = "INSERT INTO balances VALUES ($1, $2) ON CONFLICT (customer) DO UPDATE SET cents = balances.cents + $2";
    transaction.execute(add, &[&customer, &cents])?;
    println!("billed {customer} {cents}");
    Ok(transaction.commit()?)
}

fn trade(database: &mut Client, orders: &Queue) -> Result<()> {
    for (customer, cents) in [("ada", 1200), ("bo", 99_000), ("bo", 500), ("ada", 300)] {
        place_order(database, customer, cents)?;
    }
    let consumer = orders.consumer()?;
    let next = || consumer.recv_timeout(std::time::Duration::from_secs(30));
    // Billing crashes between its commit and its ack, so this event is redelivered.
    bill(database, &next()?.ok_or("no event came")?)?;
    for _ in 0..3 {
        let event = next()?.ok_or("no event came")?;
        bill(database, &event)?;
        event.ack()?.wait()?;
    }
    let total = |table| format!("(SELECT sum(cents)::bigint FROM {table})");
    let totals = database.query_one(
        &format!("SELECT {}, {}", total("orders"), total("balances")),
        &[],
    )?;
    let (ordered, billed): (i64, i64) = (totals.get(0), totals.get(1));
    println!("ordered {ordered}, billed {billed}");
    if ordered == billed {
        Ok(())
    } else {
        Err("the books do not balance".into())
    }
}

fn main() -> Result<()> {
    let url = env::var("DATABASE_URL")
        .map_err(|_| "set DATABASE_URL to a database that may be written to")?;
    let broker = Broker::builder().open()?;
    let listener = Listener::bind(FrontEnd::Native, "127.0.0.1:0")?;
    let broker_url = listener.url();
    let schema = format!("tolva_example_{}", std::process::id());
    let _server = Server::start(&broker, vec![listener])?;
    let orders = broker.queue("orders", QueueConfig::default().backoff(Backoff::none()))?;

    let relay = || {
        let mut command = Command::new(env::var_os("TOLVA").unwrap_or("tolva".into()));
        command.args([
            "relay",
            "--table",
            &format!("{schema}.outbox"),
            "--url",
            &broker_url,
        ]);
        command
    };
    let ddl = String::from_utf8(relay().arg("--ddl").output()?.stdout)?;
    let mut database = Client::connect(&url, NoTls)?;
    database.batch_execute(&format!(
        "CREATE SCHEMA {schema}; SET search_path = {schema}; {TABLES}; {ddl}"
    ))?;

    let mut relay = relay().env("TOLVA_DATABASE_URL", &url).spawn()?;
    let outcome = trade(&mut database, &orders);
    relay.kill()?;
    relay.wait()?;
    database.batch_execute(&format!("DROP SCHEMA {schema} CASCADE"))?;
    outcome
}
