//! A network that behaves as TCP does: a connection keeps its order, and holds its frames for as long
//! as the path is cut. Beyond TCP, it may repeat a frame.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use event_listener::Event;
use futures_util::future::{LocalBoxFuture, select};

use crate::cluster::peer::{CallError, Connection, Detached, Listener, Network};
use crate::runtime::Host;
use crate::sim::executor::Sim;

pub struct Net {
    sim: Sim,
    pub max_delay_us: Cell<u64>,
    pub repeats_frames: Cell<bool>,
    cut: RefCell<BTreeSet<Path>>,
    healed: Event,
    backlogs: RefCell<BTreeMap<usize, flume::Sender<Rc<End>>>>,
    pipes: RefCell<Vec<Weak<Pipe>>>,
}

thread_local! {
    /// While it is set, it gets a copy of every frame.
    pub static CAPTURE: RefCell<Option<Vec<Vec<u8>>>> = const { RefCell::new(None) };
}

/// From one machine to another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Path {
    pub from: usize,
    pub to: usize,
}

/// One direction of a connection.
struct Pipe {
    path: Path,
    /// Each with its time of arrival.
    frames: RefCell<VecDeque<(Duration, Vec<u8>)>>,
    has_greeted: Cell<bool>,
    is_closed: Cell<bool>,
    changed: Event,
}

struct End {
    net: Rc<Net>,
    outgoing: Rc<Pipe>,
    incoming: Rc<Pipe>,
}

struct SimConnection(Rc<End>);

struct SimListener(flume::Receiver<Rc<End>>);

/// One machine's access to the network.
struct Interface {
    net: Parked,
    machine: usize,
}

/// Stands for a value that is not `Send`, where the broker needs one that is. All shards run on the
/// simulator's thread.
struct Parked(u64);

thread_local!(static PARKED: RefCell<BTreeMap<u64, Rc<dyn Any>>> = RefCell::default());

impl Parked {
    fn new(value: Rc<dyn Any>) -> Self {
        PARKED.with_borrow_mut(|parked| {
            let key = parked.last_key_value().map_or(0, |(key, _)| key + 1);
            parked.insert(key, value);
            Self(key)
        })
    }

    fn get<T: 'static>(&self) -> Rc<T> {
        let value = PARKED.with_borrow(|parked| parked[&self.0].clone());
        value.downcast().expect("it has the type that was parked")
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        drop(PARKED.try_with(|parked| parked.borrow_mut().remove(&self.0)));
    }
}

pub fn address_of(machine: usize) -> String {
    format!("node-{machine}")
}

impl Net {
    pub fn new(sim: &Sim) -> Rc<Self> {
        Rc::new(Self {
            sim: sim.clone(),
            max_delay_us: sim.pick(&[50, 500, 2000]).into(),
            repeats_frames: false.into(),
            cut: RefCell::default(),
            healed: Event::new(),
            backlogs: RefCell::default(),
            pipes: RefCell::default(),
        })
    }

    pub fn interface(self: &Rc<Self>, machine: usize) -> Arc<dyn Network> {
        let net = Parked::new(self.clone());
        Arc::new(Interface { net, machine })
    }

    pub fn cut(&self, path: Path) {
        self.cut.borrow_mut().insert(path);
    }

    pub fn heal(&self) {
        self.cut.take();
        self.healed.notify(usize::MAX);
    }

    /// Closes some of the connections, and loses what they hold.
    pub fn reset_some(&self) {
        let pipes = Vec::from_iter(self.pipes.borrow().iter().filter_map(Weak::upgrade));
        for pipe in pipes.iter().filter(|_| self.sim.one_in(4)) {
            pipe.frames.take();
            pipe.close();
        }
    }

    fn is_cut(&self, path: Path) -> bool {
        self.cut.borrow().contains(&path)
    }

    fn pipe(&self, path: Path) -> Rc<Pipe> {
        let pipe = Rc::new(Pipe {
            path,
            frames: RefCell::default(),
            has_greeted: false.into(),
            is_closed: false.into(),
            changed: Event::new(),
        });
        let mut pipes = self.pipes.borrow_mut();
        pipes.retain(|it| it.strong_count() > 0);
        pipes.push(Rc::downgrade(&pipe));
        pipe
    }

    async fn connect(self: Rc<Self>, from: usize, to: usize) -> io::Result<Rc<dyn Connection>> {
        let there = Path { from, to };
        let back = Path { from: to, to: from };
        self.sim.sleep_up_to(2 * self.max_delay_us.get()).await;
        while self.is_cut(there) || self.is_cut(back) {
            self.healed.listen().await;
        }
        let backlog = self.backlogs.borrow().get(&to).cloned();
        let backlog = backlog.filter(|it| !it.is_disconnected());
        let backlog = backlog.ok_or(io::ErrorKind::ConnectionRefused)?;
        let there = self.pipe(there);
        let back = self.pipe(back);
        let end = |outgoing: &Rc<Pipe>, incoming: &Rc<Pipe>| {
            Rc::new(End {
                net: self.clone(),
                outgoing: outgoing.clone(),
                incoming: incoming.clone(),
            })
        };
        backlog.send(end(&back, &there)).ok();
        Ok(Rc::new(SimConnection(end(&there, &back))))
    }
}

impl Pipe {
    fn close(&self) {
        self.is_closed.set(true);
        self.changed.notify(usize::MAX);
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.outgoing.close();
    }
}

impl End {
    fn send(&self, frame: Vec<u8>) {
        CAPTURE.with_borrow_mut(|it| it.iter_mut().for_each(|frames| frames.push(frame.clone())));
        let Net { sim, .. } = &*self.net;
        let delay = Duration::from_micros(sim.rng().u64(..=self.net.max_delay_us.get()));
        let arrival = sim.now() + delay;
        let may_repeat = self.outgoing.has_greeted.replace(true) && self.net.repeats_frames.get();
        let mut frames = self.outgoing.frames.borrow_mut();
        if may_repeat && sim.one_in(4) {
            frames.push_back((arrival, frame.clone()));
        }
        frames.push_back((arrival, frame));
        self.outgoing.changed.notify(usize::MAX);
    }

    async fn receive(&self) -> io::Result<Vec<u8>> {
        let Self { net, incoming, .. } = self;
        loop {
            let arrival = incoming.frames.borrow().front().map(|(at, _)| *at);
            match arrival {
                _ if net.is_cut(incoming.path) => net.healed.listen().await,
                Some(at) if at > net.sim.now() => {
                    select(net.sim.sleep(at - net.sim.now()), incoming.changed.listen()).await;
                }
                Some(_) => return Ok(incoming.frames.borrow_mut().pop_front().unwrap().1),
                None if incoming.is_closed.get() => return Err(io::ErrorKind::UnexpectedEof.into()),
                None => incoming.changed.listen().await,
            }
        }
    }
}

impl Network for Interface {
    fn connect<'a>(
        &'a self,
        _: &'a Rc<dyn Host>,
        address: &'a str,
    ) -> LocalBoxFuture<'a, Result<Rc<dyn Connection>, CallError>> {
        let to = (0..).find(|it| address_of(*it) == address).unwrap();
        Box::pin(async move { Ok(self.net.get::<Net>().connect(self.machine, to).await?) })
    }

    fn listen(&self, _: &Rc<dyn Host>) -> io::Result<Box<dyn Listener>> {
        let (backlog, accepted) = flume::unbounded();
        let net = self.net.get::<Net>();
        net.backlogs.borrow_mut().insert(self.machine, backlog);
        Ok(Box::new(SimListener(accepted)))
    }
}

impl Listener for SimListener {
    fn accept(&self) -> LocalBoxFuture<'_, io::Result<Rc<dyn Connection>>> {
        Box::pin(async {
            let end = self.0.recv_async().await.map_err(io::Error::other)?;
            Ok(Rc::new(SimConnection(end)) as Rc<dyn Connection>)
        })
    }
}

impl Drop for SimListener {
    fn drop(&mut self) {
        self.0.drain().for_each(drop);
    }
}

impl Connection for SimConnection {
    fn authenticate(&self) -> LocalBoxFuture<'_, io::Result<()>> {
        Box::pin(async { Ok(()) })
    }

    fn send(&self, frames: Vec<Vec<u8>>) -> LocalBoxFuture<'_, io::Result<()>> {
        Box::pin(async {
            if self.0.outgoing.is_closed.get() {
                return Err(io::ErrorKind::ConnectionReset.into());
            }
            frames.into_iter().for_each(|frame| self.0.send(frame));
            Ok(())
        })
    }

    fn receive(&self, _: usize) -> LocalBoxFuture<'_, io::Result<Vec<u8>>> {
        Box::pin(self.0.receive())
    }

    fn detach(&self) -> io::Result<Detached> {
        let end = Parked::new(self.0.clone());
        Ok(Box::new(move |_| Ok(Rc::new(Self(end.get())))))
    }
}
