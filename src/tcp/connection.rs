//! A connection's path, from top to bottom:
//!
//! ```text
//! admit -> match -> access -> count -> hold -> connect -> relay
//! ```

use std::future::poll_fn;

use super::access::admitted_route;
use super::hold::{self, Caller};
use super::options::Options;
use super::record::{Error, Record};
use super::relay::{Direction, relay};
use crate::clock::Moment;
use crate::net::io::Socket;
use crate::net::listen::{Accepted, ConnectionPermit};
use crate::net::memory::cost;
use crate::wake::IdleCount;

pub struct Proxy {
    options: Options,
}

impl Proxy {
    pub fn new(options: Options) -> Self {
        Self { options }
    }

    /// Serves one connection to the Service port of this name, to its end.
    pub async fn serve(&self, Accepted { mut socket, address, permit }: Accepted, port: &str) {
        let mut record =
            Record { port, client: address, began: Moment::now(), waited: false, from_client: 0, to_client: 0 };
        let result = self.handle(&mut socket, &permit, &mut record).await;
        if result.is_err() {
            // An orderly close would pass for the app's whole answer.
            socket.shared().reset_on_close();
        }
        record.finish(result.err().as_ref());
    }

    async fn handle(
        &self,
        client: &mut Socket,
        permit: &ConnectionPermit,
        record: &mut Record<'_>,
    ) -> Result<(), Error> {
        let (options, memory) = (&self.options, self.options.dialer.capacity.memory);
        if permit.is_surplus() {
            return Err(Error::Overloaded);
        }
        let route = admitted_route(options, record)?;
        let app = route.target.as_ref().ok_or(Error::NoRoute)?;
        let may_wake = !route.policy.iter().flat_map(|policy| &policy.dont_wake).any(|it| it.has_only(record.client));
        let is_awake = app.is_ready();
        let mut in_flight = may_wake.then(|| route.counts.begin(record.began, is_awake, || (record.client, &[])));

        let pass = options.admission.enter(permit.worker(), route.counts.key(), record.began, cost::CONNECTION);
        let (mut up, mut down) = (Direction::new(memory), Direction::new(memory));
        let served = async {
            let caller = Caller { route: &route, app, pass: &pass, may_wake, client, up: &mut up };
            let (backend, lease, mut hold) = Box::pin(hold::until_connected(options, caller, record)).await?;
            let _memory = memory.charge(cost::CONNECTION);
            pass.ticket().note_pod(lease.pod());
            let idle = route
                .idle_rule()
                .and_then(|(app, after)| Some(IdleCount::new(in_flight.take()?, app, record.client, after)));
            let on_reply = || _ = hold.note_reply();
            Ok(relay((client, &mut up), (backend, &mut down), idle, record.waited.then_some(on_reply)).await?)
        };
        let result = tokio::select! {
            biased;
            result = served => result,
            why = poll_fn(|cx| pass.ticket().poll_evicted(cx)) => Err(why.into()),
        };
        (record.from_client, record.to_client) = (up.moved, down.moved);
        result
    }
}
