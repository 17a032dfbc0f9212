//! Leader election on a Lease. Every write names the version it read, so one candidate wins.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, ResourceExt};

const TERM_SECONDS: i32 = 15;
const PERIOD: Duration = Duration::from_secs(1);

pub struct Candidate {
    leases: Api<Lease>,
    /// As last read or written.
    lease: Lease,
    identity: String,
}

impl Candidate {
    pub fn new(leases: Api<Lease>, name: &str, identity: &str) -> Self {
        let mut lease = Lease::default();
        lease.metadata.name = Some(name.to_owned());
        Self {
            leases,
            lease,
            identity: identity.to_owned(),
        }
    }

    /// Returns once this candidate leads.
    pub async fn acquire(&mut self) -> kube::Result<()> {
        loop {
            if let Some(current) = self.leases.get_opt(&self.lease.name_any()).await? {
                self.lease = current;
            }
            if !self.is_held() {
                match self.write(Some(self.identity.clone())).await {
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    outcome => return outcome,
                }
            }
            tokio::time::sleep(PERIOD).await;
        }
    }

    /// Renews the lease until that fails.
    pub async fn hold(&mut self) -> kube::Result<()> {
        loop {
            tokio::time::sleep(PERIOD).await;
            self.write(Some(self.identity.clone())).await?;
        }
    }

    /// Lets the next candidate lead without waiting for the term to end.
    pub async fn release(mut self) -> kube::Result<()> {
        // A renewal may have been cut short after the server took it.
        self.lease = self.leases.get(&self.lease.name_any()).await?;
        match self.holder() == Some(&self.identity) {
            true => self.write(None).await,
            false => Ok(()),
        }
    }

    fn holder(&self) -> Option<&String> {
        self.lease.spec.as_ref()?.holder_identity.as_ref()
    }

    fn is_held(&self) -> bool {
        let renewed = self
            .lease
            .spec
            .as_ref()
            .and_then(|spec| spec.renew_time.as_ref());
        let is_recent = |time: &MicroTime| {
            Timestamp::now().duration_since(time.0).as_secs() < TERM_SECONDS.into()
        };
        self.holder().is_some() && renewed.is_some_and(is_recent)
    }

    async fn write(&mut self, holder: Option<String>) -> kube::Result<()> {
        self.lease.spec = Some(LeaseSpec {
            holder_identity: holder,
            lease_duration_seconds: Some(TERM_SECONDS),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let (name, options) = (self.lease.name_any(), PostParams::default());
        self.lease = match self.lease.resource_version() {
            Some(_) => self.leases.replace(&name, &options, &self.lease).await?,
            None => self.leases.create(&options, &self.lease).await?,
        };
        Ok(())
    }
}
