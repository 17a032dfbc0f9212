//! Handing out the cluster IPs and node ports of Services.
//!
//! Invariant: no two Services hold the same one. What is in use is read from the Services themselves, and the
//! write commits only if none has changed since.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::{wants_health_port, wants_node_ports};
use crate::meta::{ApiError, FieldError, FieldPath, Lookup, Object};
use crate::registry::Endpoint;
use crate::registry::admission::{Outcome, Phase, Plugin, Provision, Review};
use crate::registry::write::seed::Seeder;
use crate::store::{Guard, Store};

const NODE_PORTS: RangeInclusive<i64> = 30000..=32767;

/// Taking turns only spares writers their retries, so one that is slow, in a webhook say, holds none up for long.
const TURN_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Default, PartialEq)]
struct Claims {
    addresses: HashSet<Ipv4Addr>,
    ports: HashSet<i64>,
}

impl Claims {
    fn add(&mut self, spec: &Value) {
        self.addresses
            .extend(spec.text("clusterIP").parse::<Ipv4Addr>());
        let node_ports = spec.list("ports").iter().map(|port| &port["nodePort"]);
        self.ports.extend(
            node_ports
                .chain([&spec["healthCheckNodePort"]])
                .filter_map(Value::as_i64),
        );
    }

    fn claim_address(&mut self, range: Ipv4Net, spec: &mut Value) -> Result<(), FieldError> {
        let refuse = |address: &str, why: &str| {
            FieldPath::from("spec.clusterIPs").invalid(
                json!([address]),
                format!("failed to allocate IP {address}: {why}"),
            )
        };
        match spec.text("clusterIP") {
            "None" => {}
            "" if spec["type"] == "ExternalName" => {}
            "" => {
                // From the top of the first 256 down, since the addresses that people choose are low.
                let (first, last) = (u32::from(range.network()), u32::from(range.broadcast()));
                let low = first.saturating_add(2)..last.min(first.saturating_add(255));
                let mut addresses = low
                    .rev()
                    .chain(first.saturating_add(256)..last)
                    .map(Ipv4Addr::from);
                let free = addresses.find(|address| self.addresses.insert(*address));
                let free = free.ok_or_else(|| refuse("", "range is full"))?.to_string();
                spec.put("clusterIPs", json!([free]));
                spec.put("clusterIP", free);
            }
            text => match text
                .parse::<Ipv4Addr>()
                .ok()
                .filter(|address| range.contains(address))
            {
                None => {
                    return Err(refuse(
                        text,
                        "the provided network does not match the current range",
                    ));
                }
                Some(address) if self.addresses.insert(address) => {}
                Some(_) => return Err(refuse(text, "provided IP is already allocated")),
            },
        }
        Ok(())
    }

    fn claim_port(&mut self, wanted: Option<i64>, at: FieldPath) -> Result<i64, FieldError> {
        match wanted {
            None => NODE_PORTS
                .rev()
                .find(|port| self.ports.insert(*port))
                .ok_or_else(|| at.invalid(0, "range is full")),
            Some(port) if !NODE_PORTS.contains(&port) => {
                let (low, high) = NODE_PORTS.into_inner();
                Err(at.invalid(port, format!("provided port is not in the valid range. The range of valid ports is {low}-{high}")))
            }
            Some(port) if self.ports.insert(port) => Ok(port),
            Some(port) => Err(at.invalid(port, "provided port is already allocated")),
        }
    }

    /// Ports that are asked for by number go first, so that none is given away to a sibling.
    fn claim_ports(&mut self, spec: &mut Value) -> Result<(), FieldError> {
        let at = |index: usize| FieldPath::from("spec.ports").index(index).child("nodePort");
        let health_at = || FieldPath::from("spec.healthCheckNodePort");
        // One node port may serve several protocols.
        let mut own = HashSet::new();
        for (index, port) in spec.list("ports").iter().enumerate() {
            let Some(number) = port["nodePort"].as_i64() else {
                continue;
            };
            let is_shared = own.iter().any(|(other, _)| *other == number);
            if !own.insert((number, port.text("protocol"))) || !is_shared {
                self.claim_port(Some(number), at(index))?;
            }
        }
        if wants_health_port(spec) {
            let port = self.claim_port(spec["healthCheckNodePort"].as_i64(), health_at())?;
            spec.put("healthCheckNodePort", port);
        }
        if wants_node_ports(spec) {
            let mut last: Option<(Value, i64)> = None;
            for (index, port) in spec
                .list_mut("ports")
                .iter_mut()
                .enumerate()
                .filter(|(_, port)| !port.has("nodePort"))
            {
                let number = match last.filter(|(twin, _)| *twin == port["port"]) {
                    Some((_, number)) => number,
                    None => self.claim_port(None, at(index))?,
                };
                port.put("nodePort", number);
                last = Some((port["port"].clone(), number));
            }
        }
        Ok(())
    }
}

/// Everything in a spec that decides what it holds.
fn needs(spec: &Value) -> [&Value; 6] {
    [
        "type",
        "clusterIP",
        "ports",
        "healthCheckNodePort",
        "externalTrafficPolicy",
        "allocateLoadBalancerNodePorts",
    ]
    .map(|field| &spec[field])
}

pub(crate) struct ServiceAllocator {
    store: Store,
    seeder: Arc<Seeder>,
    range: Ipv4Net,
    /// Held while addresses are handed out to a Service.
    allocation_turn: Arc<tokio::sync::Mutex<()>>,
}

impl Plugin for ServiceAllocator {
    fn name(&self) -> &'static str {
        "ServiceAllocator"
    }

    fn handles(&self, phase: Phase, review: &Review) -> bool {
        phase == Phase::Provision && review.writes_builtin() && review.endpoint.kind == "Service"
    }

    fn provision<'a>(&'a self, review: &'a Review, service: &'a Value) -> Outcome<'a, Provision> {
        Box::pin(self.allocate(review.endpoint, service, review.old))
    }
}

impl ServiceAllocator {
    pub(crate) fn new(store: Store, seeder: Arc<Seeder>, range: Ipv4Net) -> Self {
        Self {
            store,
            seeder,
            range,
            allocation_turn: Arc::default(),
        }
    }

    async fn allocate(
        &self,
        endpoint: &Endpoint,
        service: &Value,
        old: Option<&Value>,
    ) -> Result<Provision, ApiError> {
        if old.is_some_and(|old| needs(&old["spec"]) == needs(&service["spec"])) {
            return Ok(Provision::default());
        }
        self.seeder.seed(&endpoint.resource).await?;
        // Whoever has the turn may be waiting for a webhook.
        let turn = tokio::time::timeout(TURN_PATIENCE, self.allocation_turn.clone().lock_owned());
        let turn = crate::load::wait_for("the turn to allocate", 0, turn)
            .await?
            .ok();
        let key = endpoint.key(service.meta_str("namespace"), service.meta_str("name"));
        let (revision, mut claims) = (self.store.sync().await?, Claims::default());
        let note = |stored: &crate::store::Stored, other: Value| {
            if stored.key != key {
                claims.add(&other["spec"]);
            }
        };
        self.store
            .scan(&endpoint.resource, None, revision, note)
            .await?;
        let mut service = service.clone();
        let spec = &mut service["spec"];
        let claimed = claims
            .claim_address(self.range, spec)
            .and_then(|()| claims.claim_ports(spec));
        claimed.map_err(|cause| endpoint.invalid(&key.name, vec![cause]))?;
        Ok(Provision {
            object: Some(service),
            guard: Some(Guard::Quiet(endpoint.resource.clone(), revision)),
            _turn: turn,
        })
    }
}
