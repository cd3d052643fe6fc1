//! Authorization tests. Every route, native operation and SQS action is tried with no login, by
//! users who lack the right, and by a user who has it. [`faults`] has the tests that break the
//! server from inside, and [`restarts`] those that start it again on the same socket.

mod actions;
pub mod faults;
mod operations;
mod restarts;
mod routes;

use std::net::SocketAddr;

use super::{FrontEnd, Listener, Server, Users};
use crate::model::rights::Right;
use crate::{
    Binding, Broker, CheckBack, ExchangeConfig, ExchangeKind, Message, QueueConfig, Receipt,
    Schema, Transaction,
};

/// The name of every resource under test. A reply to an unauthorized user may contain it only if
/// the request did.
const NAME: &str = "guarded";

/// The authorization that a route or an operation requires.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Needs {
    Nothing,
    /// Any login. The reply shows only what that user may see.
    Login,
    AnyRight,
    All(&'static [Right]),
    OneOf(&'static [Right]),
    /// `admin`, or `consume` together with `publish`.
    Binding,
    /// The rights that the fixture's transaction needs. For any other user, the same id names a
    /// different transaction.
    Transaction,
}

const PUBLISH: Needs = Needs::All(&[Right::Publish]);
const CONSUME: Needs = Needs::All(&[Right::Consume]);
const ADMIN: Needs = Needs::All(&[Right::Admin]);
const WATCH: Needs = Needs::OneOf(&[Right::Monitor, Right::Admin]);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Expected {
    Unauthenticated,
    Forbidden,
    /// The reply is the same as for an unused id.
    Hidden,
    Served,
}

/// Credentials, and the result that they must get.
type TestCase = (Option<(String, String)>, Expected);

/// Each user is named for its rights, and its name is its secret.
fn user_with(rights: &[Right]) -> String {
    Right::ALL
        .map(|right| {
            if rights.contains(&right) {
                right.to_string()
            } else {
                String::new()
            }
        })
        .join("-")
}

fn users() -> Users {
    let user = |name: &str, rights: &[Right], pattern: &str| {
        let grants = String::from_iter(
            rights
                .iter()
                .map(|right| format!("{right} = ['{pattern}']\n")),
        );
        format!("[[user]]\nname = '{name}'\nsecret = '{name}'\n{grants}")
    };
    let subsets = (0..1 << Right::ALL.len()).map(|bits| {
        Vec::from_iter(
            (0..Right::ALL.len())
                .filter(|at| bits >> at & 1 == 1)
                .map(|at| Right::ALL[at]),
        )
    });
    let file = String::from_iter(subsets.map(|rights| user(&user_with(&rights), &rights, "*")));
    Users::parse(&(file + &user("stranger", &Right::ALL, "other*"))).unwrap()
}

impl Needs {
    /// The cases that succeed come last, because they may delete the resource.
    fn test_cases(self) -> Vec<TestCase> {
        let login = |name: String| Some((name.clone(), name));
        let unknown = if self == Self::Nothing {
            Expected::Served
        } else {
            Expected::Unauthenticated
        };
        let mut test_cases = vec![
            (None, unknown),
            (Some((user_with(&Right::ALL), "wrong".to_owned())), unknown),
        ];
        if self == Self::Transaction {
            test_cases.extend(
                ["stranger".to_owned(), user_with(&[Right::Consume])]
                    .map(|name| (login(name), Expected::Hidden)),
            );
            test_cases.push((login(user_with(&[Right::Publish])), Expected::Served));
            return test_cases;
        }
        let is_open = matches!(self, Self::Nothing | Self::Login);
        test_cases.push((
            login("stranger".to_owned()),
            if is_open {
                Expected::Served
            } else {
                Expected::Forbidden
            },
        ));
        match self {
            Self::All(needed) => {
                let all_but = |lacking: &Right| {
                    Vec::from_iter(Right::ALL.into_iter().filter(|right| right != lacking))
                };
                test_cases.extend(
                    needed
                        .iter()
                        .map(|lacking| (login(user_with(&all_but(lacking))), Expected::Forbidden)),
                );
                test_cases.push((login(user_with(needed)), Expected::Served));
            }
            Self::Binding => {
                let case = |rights: &[Right], expected| (login(user_with(rights)), expected);
                test_cases.extend([
                    case(&[Right::Publish, Right::Monitor], Expected::Forbidden),
                    case(&[Right::Consume, Right::Monitor], Expected::Forbidden),
                    case(&[Right::Publish, Right::Consume], Expected::Served),
                    case(&[Right::Admin], Expected::Served),
                ]);
            }
            Self::OneOf(enough) => {
                let others =
                    Vec::from_iter(Right::ALL.into_iter().filter(|it| !enough.contains(it)));
                test_cases.push((login(user_with(&others)), Expected::Forbidden));
                test_cases.extend(
                    enough
                        .iter()
                        .map(|it| (login(user_with(&[*it])), Expected::Served)),
                );
            }
            _ => test_cases
                .extend(Right::ALL.map(|right| (login(user_with(&[right])), Expected::Served))),
        }
        test_cases
    }
}

struct Fixture {
    broker: Broker,
    http: SocketAddr,
    native: SocketAddr,
    sqs: SocketAddr,
    _server: Server,
    _data: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let data = tempfile::tempdir().unwrap();
        let broker = Broker::builder()
            .data_dir(data.path())
            .journal_bytes(256 << 10)
            .open()
            .unwrap();
        let listeners = [FrontEnd::Http, FrontEnd::Native, FrontEnd::Sqs]
            .map(|it| Listener::bind(it, "127.0.0.1:0").unwrap());
        let [http, native, sqs] = listeners
            .each_ref()
            .map(|listener| listener.address().unwrap());
        Self {
            _server: Server::builder()
                .users(users())
                .start(&broker, listeners.into())
                .unwrap(),
            broker,
            http,
            native,
            sqs,
            _data: data,
        }
    }

    /// Recreates the resources: a queue with one leased and one waiting message, an exchange, and a
    /// transaction with this `id`.
    fn reset(&self, id: &str) -> Receipt {
        self.broker
            .open_topic(NAME)
            .iter()
            .for_each(|topic| topic.delete().unwrap());
        let queue = self.broker.queue(NAME, QueueConfig::default()).unwrap();
        queue.topic().add_schema(Schema::json_schema("{}")).unwrap();
        let exchange = self
            .broker
            .exchange(NAME, ExchangeConfig::new(ExchangeKind::Fanout))
            .unwrap();
        exchange.bind(Binding::topic(NAME)).unwrap();
        (0..2).for_each(|_| _ = queue.producer().publish(Message::new("{}")).unwrap());
        self.broker
            .prepare(
                Transaction::new().id(id).publish(NAME, Message::new("{}")),
                CheckBack::default(),
            )
            .unwrap();
        queue.consumer().unwrap().recv().unwrap().into_receipt()
    }
}
